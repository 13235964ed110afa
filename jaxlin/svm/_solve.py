"""The exact SVM fit on checked arguments: compile it, share out its targets, and redo lanes."""

from functools import partial
from typing import Any

from jax import Array

from jaxlin._arrays.namespace import on_host
from jaxlin._arrays.precision import least_gap
from jaxlin._arrays.running import compiled, solver
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import (
    Data,
    by_target,
    shape_lanes,
)
from jaxlin._core.result import Fit
from jaxlin._engine.derivatives import (
    plain_unless_differentiated,
)
from jaxlin._engine.svm import rescue
from jaxlin._engine.svm.derivatives import differentiable_fit
from jaxlin._engine.svm.lanes import Options, Start, Task
from jaxlin._engine.svm.schedule import exact_solver, targets_at_once

MAX_STEPS = 3000
# With this many entries in X, a target takes long enough to repay a call of its own.
THREAD_ENTRIES = 2**14
# A lane that is redone aims for float64's usual tolerance, which also settles `w`.
FINE_TOL = 1e-8


def solve(options: Options, data: Data, C: Any, start: Start | None, *limits: Any) -> Fit:
    """`fit` on checked arguments. Concrete lanes that float32 cannot settle are redone."""
    solve = _compiled if not is_matrix_free(data.X) else _by_xla
    return solve(options, data, C, start, *limits)[0]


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
        fit, doubtful = (fit, fit.converged) if on_host() else rescue.review(options, task, fit)
        # Newton's method needs this many steps only when rounding has stalled it.
        doubtful |= (fit.steps >= MAX_STEPS) & (not is_matrix_free(data.X))
        return fit, doubtful & (tol > 2 * least_gap(tol.dtype))

    at_once = targets_at_once(data.X, len(targets.y), C.size)
    fit, doubtful = targets.map(solve_target, start, at_once=at_once)
    return shape_lanes(fit, data, C), doubtful


_by_xla = compiled(0)(_compiled.__wrapped__)
