"""The SVM's objective, its closed-form derivatives, and accuracy."""

from typing import Any, Literal, get_args

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxlin import losses
from jaxlin._arrays import checks
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import rearrange, solver
from jaxlin._core.data import Data, without_overflow
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._verbs import scoring
from jaxlin._verbs.evaluation import check_call, line_up
from jaxlin._verbs.selection import score_lanes
from jaxlin.penalty import Penalty

Loss = Literal["hinge", "squared_hinge"]


def named_loss(loss: Any) -> losses.PiecewiseQuadratic:
    if not isinstance(loss, str) or loss not in get_args(Loss):
        raise ValueError(f"loss is {loss!r}; pass 'hinge' or 'squared_hinge'.")
    return getattr(losses, loss)


@on_mesh
def objective(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "hinge",
    penalty: Penalty | None = None,
) -> Float[Array, "*lanes"]:
    """`½‖w‖²` plus `C` times the weighted mean loss. `C` is `n` times scikit-learn's."""
    return _derivative(
        0,
        named_loss(loss),
        *check_call(model, X, y, sample_weight, C, labels=True, penalty=penalty),
    )


@on_mesh
def gradient(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "hinge",
    penalty: Penalty | None = None,
) -> Linear:
    """The objective's gradient. A row exactly on the margin adds nothing, as in `jax.grad`."""
    return _derivative(
        1,
        named_loss(loss),
        *check_call(model, X, y, sample_weight, C, labels=True, penalty=penalty),
    )


@on_mesh
def hessian(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "hinge",
    penalty: Penalty | None = None,
) -> Float[Array, "*lanes d+1 d+1"]:
    """The objective's Hessian, with the bias last. The hinge adds nothing to the penalty's."""
    return _derivative(
        2,
        named_loss(loss),
        *check_call(model, X, y, sample_weight, C, labels=True, penalty=penalty),
    )


@solver(0, 1)
def _derivative(
    order: int, loss: losses.PiecewiseQuadratic, model: Linear, data: Data, C: Array
) -> Any:
    at = line_up(model, data, C, labels=True)
    cost = at.strength[..., None] * at.weight / at.weight.sum(axis=-1, keepdims=True)
    by_score = loss.derivatives(without_overflow(at.scores, at.weight), at.y)[order]
    if order == 0:
        return (at.penalty.value(at.model.w) + xp.sum(cost * by_score, axis=-1)) * at.poison
    if order == 1:
        return at.gradient(cost * by_score, 1)
    return at.hessian(cost * by_score if loss.softness else None, 1)


@on_mesh
def score(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> Float[Array, "*lanes"]:
    """Accuracy. For `(n, T)` labels the result has no axis T.

    One-vs-rest labels, with one +1 in each row, are predicted by the largest score. Other
    `(n, T)` labels give the mean of the targets' accuracies.
    """
    model, data, _ = check_call(model, X, y, sample_weight, 1, labels=True)
    return score_lanes(scoring.accuracy, model, data, labels=True, per_target=False)


def one_vs_rest(labels: Int[ArrayLike, " n"], num_classes: int) -> Float[Array, "n num_classes"]:
    """Class indices as ±1 labels, one column for each class. A traced bad index gives NaN."""
    index, classes = checks.numeric("labels", labels), checks.count("num_classes", num_classes, 2)
    if index.ndim != 1:
        raise ValueError(f"labels has shape {index.shape}; pass one class index for each row.")
    if not checks.is_traced(index):
        remedy = f"class indices run from 0 to {classes - 1}. `np.unique` can make them."
        checks.require("labels", index, np.isin(index, np.arange(classes)), remedy)

    def signs(index: Array) -> Array:
        member = index[:, None] == xp.arange(classes, dtype=index.dtype)[None]
        return xp.where(member.any(axis=1, keepdims=True), xp.where(member, 1.0, -1.0), xp.nan)

    return rearrange(signs, checks.cast(index, checks.float_type(index)))
