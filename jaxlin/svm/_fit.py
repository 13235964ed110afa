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

from jaxlin._core import checks
from jaxlin._core.checks import Values
from jaxlin._core.compilation import solver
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
from jaxlin._core.result import Fit, Status, warn_on_failure
from jaxlin._solvers import svm_derivatives
from jaxlin._solvers.derivatives import (
    gated,
    map_lanes,
    plain_unless_differentiated,
    with_derivative_of,
)
from jaxlin._solvers.svm_lanes import Options, Start, Task, prepare
from jaxlin._solvers.svm_schedule import exact_solver, targets_at_once
from jaxlin.svm._objective import Loss, is_squared

MAX_STEPS = 3000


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


@solver(0)
def solve(
    options: Options, data: Data, C: Array, start: Start | None, tol: Array, max_steps: Array
) -> Fit:
    """`fit` on checked arguments."""
    targets = by_target(data, labels=True)

    def solve_target(y: Array, weight: Array, valid: Array, start: Start | None) -> Fit:
        arguments = Task(targets.X, y, weight, valid), C.reshape(-1), start, tol, max_steps
        return plain_unless_differentiated(
            exact_solver(options, sharp=False), partial(_differentiable, options), *arguments
        )

    at_once = targets_at_once(data.X, len(targets.y), C.size)
    return shape_lanes(targets.map(solve_target, start, at_once=at_once), data, C)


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
