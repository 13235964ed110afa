"""The exact, differentiable SVM fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._core import checks, device
from jaxlin._core.checks import Values
from jaxlin._core.compilation import at_top_level, side_by_side, solver, stack
from jaxlin._core.data import (
    Data,
    by_target,
    check_data,
    check_init,
    check_strength,
    shape_lanes,
    split_targets,
    spread,
)
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.precision import least_gap
from jaxlin._core.result import Fit, Status, warn_on_failure
from jaxlin._core.rows import select_lanes
from jaxlin._core.sparse import is_matrix_free
from jaxlin._solvers.derivatives import (
    gated,
    map_lanes,
    plain_unless_differentiated,
    with_derivative_of,
)
from jaxlin._solvers.svm import derivatives as svm_derivatives
from jaxlin._solvers.svm import rescue
from jaxlin._solvers.svm.lanes import Options, Start, Task, prepare
from jaxlin._solvers.svm.schedule import dual_method, exact_solver, targets_at_once
from jaxlin.svm._objective import Loss, is_squared

MAX_STEPS = 3000
# With this many entries in X, a target takes long enough to repay a call of its own.
THREAD_ENTRIES = 2**14
# A lane that is redone aims for float64's usual tolerance, which also settles `w`.
FINE_TOL = 1e-8


@on_mesh
def fit(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    loss: Loss = "hinge",
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
    init: Linear | Fit | None = None,
) -> Fit:
    """The optimum of `svm.objective`, with its duals and a duality gap.

    `C` weighs the mean loss, so it is `n` times scikit-learn's. A 1-D `C` adds a lane axis K, and
    `y` of shape `(n, T)` an axis T after it. `tol` bounds the relative gap, and defaults to 1e-4
    in float32 and 1e-8 in float64. `init` is a model or an earlier result of `fit` or `train`.

    The model, the objective and the duals are differentiable in `X`, `C` and `sample_weight`.
    """
    data = check_data(X, y, sample_weight, labels=True)
    strength = check_strength("C", C, data.X.dtype, zero_allowed=False)
    options = Options(checks.flag("fit_intercept", fit_intercept), is_squared(loss))
    limits = checks.tolerance(tol, data.X.dtype), np.int32(checks.count("max_steps", max_steps))
    result = solve(options, data, strength, _check_start(init, data, strength), *limits)
    warn_on_failure(result.status, result.gap, "svm.fit")
    return result


def _check_start(init: Any, data: Data, strength: Values) -> Start | None:
    if init is None:
        return None
    model = check_init(init, data, strength)
    shares = jnp.zeros(len(data.X), data.X.dtype)
    # Duals of other rows say nothing about these.
    if isinstance(init, Fit) and init.dual is not None and init.dual.shape[-1] == len(data.X):
        shares = (init.dual / init.strength[..., None]).astype(data.X.dtype)
    return Start(model, spread(shares, data, strength))


def solve(options: Options, data: Data, C: Any, start: Start | None, *limits: Any) -> Fit:
    """`fit` on checked arguments. Concrete lanes that float32 cannot settle are redone."""
    if start is None and _suits_threads(data, C, *limits):
        data = replace(data, X=jnp.asarray(data.X))
        alone = side_by_side(lambda one: solve(options, one, C, None, *limits), split_targets(data))
        return stack(alone, C.ndim)
    fit, doubtful = _solve(options, data, C, start, *limits)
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
    concrete = at_top_level() and not any(map(checks.is_traced, jax.tree.leaves((data, others))))
    return concrete and data.X.size >= THREAD_ENTRIES and dual_method(data.X) is None


@solver(0)
def _solve(
    options: Options, data: Data, C: Array, start: Start | None, tol: Array, max_steps: Array
) -> tuple[Fit, Array]:
    """The fit, and which of its `(K, T)` lanes would gain from more precision."""
    targets = by_target(data, labels=True)

    def solve_target(y: Array, weight: Array, valid: Array, start: Start | None) -> Any:
        task = Task(targets.X, y, weight, valid)
        fit = plain_unless_differentiated(
            exact_solver(options, sharp=False),
            partial(_differentiable, options),
            *(task, C.reshape(-1), start, tol, max_steps),
        )
        doubtful = rescue.in_doubt(options, *lax.stop_gradient((task, fit)))
        doubtful = (doubtful & fit.converged) | (fit.status == Status.PRECISION.value)
        # Newton's method needs this many steps only when rounding has stalled it.
        doubtful |= (fit.steps >= MAX_STEPS) & (not is_matrix_free(data.X))
        return fit, doubtful & (tol > 2 * least_gap(tol.dtype))

    at_once = targets_at_once(data.X, len(targets.y), C.size, own_weights=targets.weight.ndim == 2)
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


def _differentiable(options: Options, task: Task, C: Array, *rest: Any) -> Fit:
    fixed: Any = lax.stop_gradient((task, C, *rest))
    fit = exact_solver(options, sharp=True)(*fixed)
    attach: Any = svm_derivatives.attach_squared_hinge
    if not options.squared:
        weight = prepare(*fixed[:2], intercept=options.intercept).weight
        shared = svm_derivatives.shared_kernel(fixed[0].X, weight, intercept=options.intercept)
        attach = partial(svm_derivatives.attach_hinge, shared)
    (X, weight, C), y = gated(task.X, task.weight, C), lax.stop_gradient(task.y)

    def attach_lane(lane: tuple[Fit, Array]) -> Fit:
        fit, C = lane
        values = fit.model, fit.objective, fit.dual
        live = (fit.status != Status.ONE_CLASS.value) & jnp.isfinite(fit.objective)
        costs = jnp.where(live, C, 1) * weight / weight.sum()
        # A lane with no derivative is given a harmless problem: the zero model, inside the margin.
        zero = jnp.zeros((), C.dtype)
        harmless = Linear(zero, zero), 0.0, lax.stop_gradient(costs)
        stand_in = jax.tree.map(partial(jnp.where, live), values, harmless)
        attached = attach(X, y, costs, *stand_in, intercept=options.intercept)
        surrogate = jax.tree.map(lambda leaf: jnp.where(live, leaf, 0), attached)
        model, objective, dual = with_derivative_of(surrogate, values)
        strength = with_derivative_of(C, fit.strength)
        return replace(fit, model=model, objective=objective, dual=dual, strength=strength)

    return map_lanes(attach_lane, (fit, C))
