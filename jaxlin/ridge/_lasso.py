"""Ridge's objective with a penalty that selects, as the engine's problem for the squared error.

`Σ s (y - f)² + alpha · R(w)` is `2 alpha` times the engine's objective at `C = Σ s / (2 alpha)`.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._arrays.control import map_groups, select_lanes, stop_gradient
from jaxlin._arrays.fallback import redo_on_host
from jaxlin._arrays.namespace import answer_type, on_host, rounded, xp
from jaxlin._arrays.precision import divide, epsilon, least_gap
from jaxlin._arrays.running import is_concrete, solver
from jaxlin._core.data import Data, by_target, in_range
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status, void_unless
from jaxlin._engine.problem import Options, Task
from jaxlin._engine.ridge.compression import Compression, compress
from jaxlin._verbs.fit import solve_task
from jaxlin.losses import squared_error
from jaxlin.penalty import ElasticNet


def solve_lasso(intercept: bool, data: Data, alpha: Any, *limits: Any) -> Fit:
    """`limits` are the tolerance and the steps."""
    arguments = data, alpha, *limits
    fit, doubtful = _solve(intercept, *arguments)
    if not is_concrete(arguments):
        return fit
    return redo_on_host(doubtful, lambda *same: _solve(intercept, *same)[0], arguments, fit)


@solver(0)
def _solve(intercept: bool, data: Data, alpha: Array, *limits: Array) -> tuple[Fit, Array]:
    targets = by_target(data, labels=False)
    penalty = ElasticNet.of(data.penalty, data.X.shape[1], alpha.dtype)
    grid = alpha.reshape(len(xp.atleast_1d(alpha)), -1)
    grid = xp.broadcast_to(grid, (len(grid), len(targets.y)))

    def solve_target(y: Array, weight: Array, valid: Array, alpha: Array) -> tuple[Fit, Array]:
        task = Task(targets.X, y, weight, valid, penalty)
        few = compress(task, intercept) if on_host() and len(alpha) > 1 else None
        if few is None:
            return _solve_target(intercept, task, alpha, *limits)
        fit, doubtful = _solve_target(False, few.task, alpha, *limits)
        fit = _expand(few, fit, task, limits[0])
        if (again := fit.status == Status.PRECISION.value).any():
            exact = _solve_target(intercept, task, xp.where(again, alpha, xp.nan), *limits)[0]
            fit = select_lanes(again, exact, fit)
        return fit, doubtful

    fit, doubtful = targets.map(solve_target, grid, at_once=1)
    if data.weight is not None:
        empty = targets.empty[None] & in_range(grid, zero_allowed=True)
        fit = void_unless(~empty, fit, empty)
    lanes = alpha.shape[:1] + data.y.shape[1:]
    return jax.tree.map(lambda leaf: leaf.reshape(lanes + leaf.shape[2:]), (fit, doubtful))


def _solve_target(
    intercept: bool, task: Task, alpha: Array, tol: Array, max_steps: Array
) -> tuple[Fit, Array]:
    options, total, bare = Options(squared_error, intercept), task.weight.sum(), alpha == 0
    penalty: Any = task.penalty
    unit = 2 * xp.where(bare, 1, alpha)

    def solve_some(some: tuple[Array, Array]) -> tuple[Fit, Array]:
        wanted, factor = some
        own = replace(penalty, square=factor * penalty.square, slope=factor * penalty.slope)
        own = task._replace(penalty=own, valid=task.valid & penalty.in_range)
        return solve_task(
            options, own, xp.where(wanted, total / unit, xp.nan), None, tol, max_steps
        )

    if on_host() and not bare.any():
        fit, doubtful = solve_some((~bare, xp.ones(())))
    else:
        # At `alpha = 0` the penalty's factor is alpha itself, which keeps its derivative.
        zero = divide(xp.where(bare, alpha, 0).sum(), bare.sum().astype(alpha.dtype))
        both = map_groups(solve_some, (xp.stack([bare, ~bare]), xp.stack([zero, zero**0])), 1)
        fit, doubtful = select_lanes(
            bare, *(jax.tree.map(lambda x, k=k: x[k], both) for k in (0, 1))
        )
    objective = xp.where(xp.isfinite(unit), unit, 1) * fit.objective
    fit = replace(fit, strength=alpha, objective=objective, dual=None)
    return _with_gap(fit, stop_gradient(fit.gap * objective), task, tol), doubtful


def _with_gap(fit: Fit, distance: Array, task: Task, tol: Array) -> Fit:
    """A perfect fit's gap is relative to the rounding of the zero model's objective."""
    squares = xp.where(task.weight > 0, task.weight * task.y**2, 0).sum()
    floor = epsilon(answer_type(tol.dtype)) * squares
    objective, floor = stop_gradient((fit.objective, floor))
    gap = xp.maximum(divide(distance, xp.maximum(objective, floor)), least_gap(tol.dtype))
    perfect = (objective < floor) & (gap <= tol) & (fit.gap > tol)
    lost = (fit.status == Status.CONVERGED.value) & (gap > tol)
    status = xp.where(lost, Status.PRECISION.value, fit.status)
    status = xp.where(perfect, Status.CONVERGED.value, status).astype(fit.status.dtype)
    return replace(fit, gap=gap, status=status)


def _expand(few: Compression, fit: Fit, task: Task, tol: Array) -> Fit:
    """The fit to all rows, from that to the compressed ones."""
    w = fit.model.w
    bias = few.level - w @ few.mean
    added = task.weight.sum() * (rounded(bias) - bias) ** 2
    distance = fit.gap * fit.objective + added + few.error(w)
    fit = replace(fit, model=Linear(w, bias), objective=np.maximum(fit.objective + added, 0))
    return _with_gap(fit, distance, task, tol)
