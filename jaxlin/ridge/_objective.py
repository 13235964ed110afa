"""The ridge objective, its closed-form derivatives, and R²."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data, without_overflow
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._verbs import scoring
from jaxlin._verbs.evaluation import check_call, line_up
from jaxlin._verbs.selection import score_lanes
from jaxlin.penalty import Penalty


@on_mesh
def objective(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    penalty: Penalty | None = None,
) -> Float[Array, "*lanes"]:
    """The weighted sum of squared errors, plus `alpha R(w)`. `alpha` may be `(K, T)`."""
    checked = check_call(model, X, y, sample_weight, alpha, labels=False, penalty=penalty)
    return _derivative(0, *checked)


@on_mesh
def gradient(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    penalty: Penalty | None = None,
) -> Linear:
    """`2 X̂ᵀ S (X̂ ŵ - y) + alpha (∇R; 0)`, where `X̂ = [X, 1]` and `ŵ = (w; b)`."""
    checked = check_call(model, X, y, sample_weight, alpha, labels=False, penalty=penalty)
    return _derivative(1, *checked)


@on_mesh
def hessian(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    penalty: Penalty | None = None,
) -> Float[Array, "*lanes d+1 d+1"]:
    """`2 X̂ᵀ S X̂ + alpha diag(∇²R, 0)`. `is_unique` says if it is positive definite."""
    checked = check_call(model, X, y, sample_weight, alpha, labels=False, penalty=penalty)
    return _derivative(2, *checked)


@solver(0)
def _derivative(order: int, model: Linear, data: Data, alpha: Array) -> Any:
    at = line_up(model, data, alpha, labels=False)
    residual = without_overflow(at.y - at.scores, at.weight)
    if order == 0:
        return (
            xp.sum(at.weight * residual**2, axis=-1)
            + 2 * at.strength * at.penalty.value(at.model.w)
        ) * at.poison
    if order == 1:
        return at.gradient(-2 * at.weight * residual, 2 * at.strength)
    return at.hessian(2 * at.weight, 2 * at.strength)


@on_mesh
def score(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    *,
    sample_weight: ArrayLike | None = None,
) -> Float[Array, "*lanes"]:
    """R², by lane."""
    model, data, _ = check_call(model, X, y, sample_weight, 0, labels=False)
    return score_lanes(scoring.r2, model, data, labels=False, per_target=True)
