"""Logistic regression's objective and its closed-form derivatives."""

from typing import Any, Literal

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin import losses
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._verbs.classifier import check_name, derivative
from jaxlin.penalty import Penalty

Loss = Literal["logistic", "softmax"]


def named_loss(loss: Any) -> losses.Loss:
    return getattr(losses, check_name(loss, Loss))


@on_mesh
def objective(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "logistic",
    penalty: Penalty | None = None,
) -> Float[Array, "*lanes"]:
    """`½‖w‖²` plus `C` times the weighted mean loss. `C` is `n` times scikit-learn's."""
    return derivative(0, named_loss(loss), model, X, y, C, sample_weight, penalty)


@on_mesh
def gradient(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "logistic",
    penalty: Penalty | None = None,
) -> Linear:
    """The objective's gradient."""
    return derivative(1, named_loss(loss), model, X, y, C, sample_weight, penalty)


@on_mesh
def hessian(
    model: Linear,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "logistic",
    penalty: Penalty | None = None,
) -> Float[Array, "*lanes d+1 d+1"]:
    """The objective's Hessian, with the bias last.

    That of a joint loss is `(T, d+1, T, d+1)` for each strength.
    """
    return derivative(2, named_loss(loss), model, X, y, C, sample_weight, penalty)
