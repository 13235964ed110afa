"""What the classifiers share: losses by name, labels, the objective, and accuracy."""

from typing import Any, get_args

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
from jaxlin._verbs.joint import check_classes, joint_derivative
from jaxlin._verbs.selection import score_lanes


def check_name(loss: Any, names: Any) -> str:
    """`names` is a family's `Literal`."""
    if not isinstance(loss, str) or loss not in get_args(names):
        raise ValueError(f"loss is {loss!r}; pass {' or '.join(map(repr, get_args(names)))}.")
    return loss


def derivative(
    order: int,
    loss: losses.Loss,
    model: Any,
    X: Any,
    y: Any,
    C: Any,
    sample_weight: Any,
    penalty: Any,
) -> Any:
    """The objective for an `order` of 0, its gradient for 1, and its Hessian for 2."""
    checked = check_call(model, X, y, sample_weight, C, labels=True, penalty=penalty)
    check_classes(loss, checked[1])
    return _derivative(order, loss, *checked)


@solver(0, 1)
def _derivative(order: int, loss: losses.Loss, model: Linear, data: Data, C: Array) -> Any:
    at = line_up(model, data, C, labels=True)
    if loss.joint:
        return joint_derivative(order, loss, at, data)
    cost = at.strength[..., None] * at.weight / at.weight.sum(axis=-1, keepdims=True)
    by_score = loss.derivatives(without_overflow(at.scores, at.weight), at.y)[order]
    if order == 0:
        return (at.penalty.value(at.model.w) + xp.sum(cost * by_score, axis=-1)) * at.poison
    if order == 1:
        return at.gradient(cost * by_score, 1)
    straight = isinstance(loss, losses.PiecewiseQuadratic) and not loss.softness
    return at.hessian(None if straight else cost * by_score, 1)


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
