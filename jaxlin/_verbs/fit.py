"""The exact, differentiable fit of any loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.checks import Values
from jaxlin._arrays.fallback import redo_on_host
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import is_concrete, solver
from jaxlin._core.data import (
    Data,
    by_target,
    check_data,
    check_init,
    check_strength,
    shape_lanes,
    spread,
)
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, void_unless, warn_on_failure
from jaxlin._core.scaled import in_scaled_columns
from jaxlin._engine.choice import MAX_STEPS, exact_solver, targets_at_once
from jaxlin._engine.derivatives import plain_unless_differentiated
from jaxlin._engine.optimality import differentiable_fit
from jaxlin._engine.problem import Options, Start, Task
from jaxlin._engine.restated import restate
from jaxlin._verbs.joint import as_one_task, check_classes
from jaxlin.losses import Loss, as_loss
from jaxlin.penalty import ElasticNet, Penalty


@on_mesh
def fit(
    loss: Loss | Callable[[Array, Array], Array],
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
    init: Linear | Fit | None = None,
) -> Fit:
    """The optimum of `½‖w‖² + C · mean loss(f(x), y)`, with its duals and a duality gap.

    `loss` is one of `jaxlin.losses`, your own `losses.Loss`, or a JAX function from `(scores, y)`
    to one loss an example, which must be smooth, convex and never negative. The other arguments
    are those of `svm.fit`.

    The model, the objective and the duals are differentiable in `X`, `C` and `sample_weight`, and
    in a `y` that is not a label.
    """
    options = {"sample_weight": sample_weight, "fit_intercept": fit_intercept, "tol": tol}
    return fit_as(
        "jaxlin.fit",
        as_loss(loss),
        X,
        y,
        C,
        max_steps=max_steps,
        init=init,
        penalty=penalty,
        **options,
    )


def fit_as(caller: str, loss: Loss, X: Any, y: Any, C: Any, **given: Any) -> Fit:
    """`fit`, whose warnings name `caller`."""
    data = check_data(X, y, given["sample_weight"], labels=loss.labels, penalty=given["penalty"])
    dtype = data.X.dtype
    check_classes(loss, data)
    strength = check_strength("C", C, dtype, zero_allowed=False)
    options = Options(loss, checks.flag("fit_intercept", given["fit_intercept"]))
    tol, steps = (
        checks.tolerance(given["tol"], dtype),
        checks.count("max_steps", given["max_steps"]),
    )
    start = check_start(given["init"], data, strength)
    result = solve(options, data, strength, start, tol, np.int32(steps))
    warn_on_failure(result.status, result.gap, caller)
    return result


def check_start(init: Any, data: Data, strength: Values) -> Start | None:
    if init is None:
        return None
    model, rows = check_init(init, data, strength), len(data.X)
    # Duals of other rows say nothing about these.
    known = isinstance(init, Fit) and init.dual is not None and init.dual.shape[-1] == rows
    dual, C = (init.dual, init.strength) if known else (np.zeros(rows), np.ones(()))
    return Start(model, _spread_duals(data.y.shape[1:], strength, dual, C))


@solver(0)
def _spread_duals(targets: tuple[int, ...], strength: Array, dual: Array, C: Array) -> Array:
    return spread(dual / C.reshape(C.shape + (1,) * (dual.ndim - C.ndim)), strength, targets)


def solve(options: Options, data: Data, C: Any, start: Start | None, *limits: Any) -> Fit:
    """`fit` on checked arguments, with no warning. `limits` are the tolerance and the steps."""
    arguments = data, C, start, *limits
    fit, doubtful = _solve(options, *arguments)
    if not is_concrete(arguments):
        return fit
    return redo_on_host(doubtful, lambda *same: _solve(options, *same)[0], arguments, fit)


@solver(0)
def _solve(
    options: Options, data: Data, C: Array, start: Start | None, tol: Array, max_steps: Array
) -> tuple[Fit, Array]:
    """The fit, and which of its lanes the host could do better."""

    def solve_targets(data: Data, start: Start | None) -> tuple[Fit, Array]:
        if options.loss.joint:
            solve = partial(solve_task, options, tol=tol, max_steps=max_steps)
            return as_one_task(solve, data, C, start)
        return _solve_targets(options, data, C, start, tol, max_steps)

    fit, doubtful = in_scaled_columns(solve_targets, data, start)
    scaled = data.penalty is not None and not data.penalty.selects
    return restate(options, data, C, fit, tol) if scaled else fit, doubtful


def _solve_targets(
    options: Options, data: Data, C: Array, start: Start | None, tol: Array, max_steps: Array
) -> tuple[Fit, Array]:
    targets = by_target(data, labels=options.loss.labels)
    penalty = ElasticNet.of(data.penalty, data.X.shape[1], C.dtype) if data.penalty else None

    def solve_target(y: Array, weight: Array, valid: Array, start: Start | None) -> Any:
        task = Task(targets.X, y, weight, valid, penalty)
        return solve_task(options, task, C.reshape(-1), start, tol, max_steps)

    at_once = 1 if penalty else targets_at_once(options, data.X, len(targets.y), C.size)
    fit, doubtful = targets.map(solve_target, start, at_once=at_once)
    if data.weight is not None:
        empty = targets.empty[None] & (C.reshape(-1, 1) > 0) & xp.isfinite(C.reshape(-1, 1))
        fit = void_unless(~empty, fit, empty)
    return shape_lanes((fit, doubtful), data, C)


def solve_task(
    options: Options, task: Task, C: Array, start: Start | None, tol: Array, max_steps: Array
) -> tuple[Fit, Array]:
    """One target's fit, inside a solver."""
    plain, differentiable = exact_solver(options, sharp=False), partial(differentiable_fit, options)
    return plain_unless_differentiated(plain, differentiable, task, C, start, tol, max_steps)
