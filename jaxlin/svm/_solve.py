"""The exact SVM fit on checked arguments: compile it, share out its targets, and redo lanes."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._arrays import checks, device
from jaxlin._arrays.compilation import is_concrete, side_by_side, solver, stack
from jaxlin._arrays.precision import least_gap
from jaxlin._arrays.rows import select_lanes
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import (
    Data,
    by_target,
    shape_lanes,
    split_targets,
)
from jaxlin._core.result import Fit
from jaxlin._engine.derivatives import (
    plain_unless_differentiated,
)
from jaxlin._engine.svm import rescue
from jaxlin._engine.svm.derivatives import differentiable_fit
from jaxlin._engine.svm.lanes import Options, Start, Task
from jaxlin._engine.svm.schedule import dual_method, exact_solver, targets_at_once

MAX_STEPS = 3000
# With this many entries in X, a target takes long enough to repay a call of its own.
THREAD_ENTRIES = 2**14
# A lane that is redone aims for float64's usual tolerance, which also settles `w`.
FINE_TOL = 1e-8


def solve(options: Options, data: Data, C: Any, start: Start | None, *limits: Any) -> Fit:
    """`fit` on checked arguments. Concrete lanes that float32 cannot settle are redone."""
    if start is None and _suits_threads(data, C, *limits):
        data = replace(data, X=jnp.asarray(data.X))
        alone = side_by_side(lambda one: solve(options, one, C, None, *limits), split_targets(data))
        return stack(alone, C.ndim)
    fit, doubtful = _compiled(options, data, C, start, *limits)
    if any(map(checks.is_hidden, jax.tree.leaves(fit))) or not np.asarray(doubtful).any():
        return fit
    if data.X.dtype != np.float32 or jax.default_backend() == "tpu":
        return fit
    with jax.enable_x64(True):
        return _redo(options, data, C, fit, doubtful, *limits)


def _suits_threads(data: Data, *others: Any) -> bool:
    """Whether Newton's method would take many concrete targets in turn on a CPU."""
    if data.y.ndim == 1 or not device.on_cpu() or not isinstance(data.X, Array | np.ndarray):
        return False
    return (
        is_concrete(data, others) and data.X.size >= THREAD_ENTRIES and dual_method(data.X) is None
    )


@solver(0)
def _compiled(
    options: Options, data: Data, C: Array, start: Start | None, tol: Array, max_steps: Array
) -> tuple[Fit, Array]:
    """The fit, and which of its `(K, T)` lanes would gain from more precision."""
    targets = by_target(data, labels=True)

    def solve_target(y: Array, weight: Array, valid: Array, start: Start | None) -> Any:
        task = Task(targets.X, y, weight, valid)
        fit = plain_unless_differentiated(
            exact_solver(options, sharp=False),
            partial(differentiable_fit, options),
            *(task, C.reshape(-1), start, tol, max_steps),
        )
        fit, doubtful = rescue.review(options, task, fit)
        # Newton's method needs this many steps only when rounding has stalled it.
        doubtful |= (fit.steps >= MAX_STEPS) & (not is_matrix_free(data.X))
        return fit, doubtful & (tol > 2 * least_gap(tol.dtype))

    at_once = targets_at_once(data.X, len(targets.y), C.size)
    fit, doubtful = targets.map(solve_target, start, at_once=at_once)
    return shape_lanes(fit, data, C), doubtful


@solver(0)
def _redo(
    options: Options, data: Data, C: Array, old: Fit, doubtful: Array, tol: Array, max_steps: Array
) -> Fit:
    wide = jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype == C.dtype else leaf, data)
    targets, aim = by_target(wide, labels=True), jnp.minimum(tol.astype(float) / 4, FINE_TOL)

    def solve_target(y: Array, weight: Array, valid: Array, wanted: Array) -> Fit:
        task = Task(targets.X, y, weight, valid)
        # A C of NaN takes no steps.
        grid = jnp.where(wanted, C.reshape(-1).astype(float), jnp.nan)
        fit = exact_solver(options, sharp=False)(task, grid, None, aim, max_steps)
        return rescue.narrow(options, task, fit, tol)

    new = shape_lanes(targets.map(solve_target, doubtful, at_once=1), data, C)
    better = doubtful.reshape(old.gap.shape) & (new.converged | (new.gap < old.gap))
    return select_lanes(better, replace(new, steps=old.steps + new.steps), old)
