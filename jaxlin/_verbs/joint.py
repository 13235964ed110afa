"""What the verbs do for a joint loss, whose classes make one problem with a lane for each C."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._arrays import checks
from jaxlin._arrays.control import map_groups
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along, inner
from jaxlin._arrays.sharded import entries
from jaxlin._arrays.sparse import DIRECT_SIDE
from jaxlin._core.data import Data, in_range, without_overflow
from jaxlin._core.result import Fit, void_unless
from jaxlin._engine.joint.hessian import written_out
from jaxlin._engine.joint.problem import find_classes, joint_task
from jaxlin._engine.problem import Task
from jaxlin._verbs.evaluation import Evaluation
from jaxlin.losses import Loss
from jaxlin.losses._joint import ONE_COLUMN_A_CLASS
from jaxlin.penalty import refuse_selection


def check_classes(loss: Loss, data: Data) -> None:
    """Refuse what a joint loss cannot take."""
    if not loss.joint:
        return
    y, weight = data.y, data.weight
    if y.ndim != 2 or y.shape[1] < 2:
        raise ValueError(f"y has shape {y.shape}; {ONE_COLUMN_A_CLASS}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(
            f"sample_weight has shape {weight.shape}; a joint loss takes one weight a row."
        )
    refuse_selection(data.penalty, "A joint loss", "Fit independent columns, with another loss.")
    if not checks.is_hidden(y) and not checks.is_hidden(weight):
        count = (np.asarray(y) > 0).sum(axis=1)
        holds = (count == 1) | (False if weight is None else np.asarray(weight) == 0)
        checks.require("The number of +1s in y", count, holds, ONE_COLUMN_A_CLASS)


def as_one_task(
    solve: Callable[[Task, Array, Any], tuple[Fit, Any]], data: Data, C: Array, start: Any
) -> tuple[Fit, Any]:
    """`solve(task, grid, start)`, with the lane axis that the caller's `C` has."""
    (task, empty), grid = joint_task(data), C.reshape(-1)
    fit, rest = solve(task, grid, start)
    if data.weight is not None:
        empty &= in_range(grid, zero_allowed=False)
        fit = void_unless(~empty, fit, empty)
    return jax.tree.map(lambda leaf: leaf.reshape(C.shape + leaf.shape[1:]), (fit, rest))


def joint_derivative(order: int, loss: Any, at: Evaluation, data: Data) -> Any:
    """The objective for an `order` of 0, its gradient for 1, and its Hessian for 2."""
    task, (*lanes, count, features) = joint_task(data)[0], at.model.w.shape
    classes, share = find_classes(task.y, task.weight), task.weight / task.weight.sum()
    poison = at.poison * xp.where(task.valid, 1, xp.nan).astype(share.dtype)
    at, strength = at._replace(poison=poison), at.strength * poison

    def by_lane(function: Callable[[Array], Array]) -> Array:
        scores = without_overflow(at.scores, at.weight).reshape(-1, count, len(share))
        found = map_groups(lambda lane: function(loss.leads(lane, classes)), scores, 1)
        return found.reshape(*lanes, *found.shape[1:])

    if order == 0:
        means = by_lane(lambda leads: inner(loss.by_row(leads, classes), share))
        return at.penalty.value(at.model.w).sum(axis=-1) + strength[..., 0] * means
    if order == 1:
        slopes = by_lane(lambda leads: loss.slope(leads, classes) * share[None])
        return at.gradient(strength[..., None] * slopes, 1)
    if count * (features + 1) > DIRECT_SIDE:
        raise ValueError(
            f"The Hessian of {count} classes and {features} features is too large to form. "
            "Use `jax.jvp` of the gradient for its products."
        )
    same = xp.eye(count, dtype=share.dtype)
    result = at.hessian(None, 1)[..., None, :] * along(
        same[:, None, :, None], strength[..., None, None, None]
    )
    if loss.margin:
        return result
    rows = xp.pad(entries(at.X), ((0, 0), (0, 1)), constant_values=1)

    def curvature(leads: Array) -> Array:
        q, scale = loss.jacobian(loss.slope(leads, classes), classes)
        return written_out(rows, scale * share, q.T).reshape(count, -1, count, features + 1)

    return result + strength[..., None, None, None] * by_lane(curvature)
