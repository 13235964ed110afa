"""The exact, differentiable ridge fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxlin._arrays import checks
from jaxlin._arrays.control import stop_gradient
from jaxlin._arrays.matrix import as_matrix
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import rearrange, run_on_host, runs_on_host, solver
from jaxlin._arrays.sharded import entries
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import (
    Data,
    Targets,
    by_target,
    check_data,
    check_strength,
    in_range,
    shape_lanes,
)
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Tree
from jaxlin._core.result import Fit, Status, first_status, void_unless, warn_on_failure
from jaxlin._engine import choice
from jaxlin._engine.derivatives import plain_unless_differentiated
from jaxlin._engine.linear.factor import by_lane
from jaxlin._engine.ridge.derivatives import differentiable_solution, is_differentiated
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.task import Task
from jaxlin.penalty import Penalty, refuse_selection
from jaxlin.ridge._lasso import solve_lasso

# Each refinement gains at least two digits, and most fits take two steps.
MAX_STEPS = 20


@on_mesh
def fit(
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Fit:
    """The optimum of `ridge.objective`, with the rank of the centred `X` and a gap.

    A 1-D `alpha` adds a lane axis K, and `y` of shape `(n, T)` an axis T after it; all lanes share
    one factorisation. An `alpha` of shape `(K, T)` gives each target its own. At `alpha = 0` with
    dependent columns, `w` has the least penalty. A `penalty.scale` of 0 leaves a column free.
    `max_steps` is 20 refinements, or 3000 Newton steps for a penalty that selects.

    The model and the objective are differentiable in `X`, `y`, `alpha`, `sample_weight` and
    `penalty`.
    """
    data = check_data(X, y, sample_weight, labels=False, penalty=penalty, zero_scale=True)
    targets = data.y.shape[1:]
    strength = check_strength("alpha", alpha, data.X.dtype, zero_allowed=True, targets=targets)
    limits = checks.tolerance(tol, data.X.dtype), step_limit(data, max_steps)
    result = solve(checks.flag("fit_intercept", fit_intercept), data, strength, *limits)
    warn_on_failure(result.status, result.gap, "ridge.fit")
    return result


def step_limit(data: Data, max_steps: int | None = None) -> np.int32:
    if max_steps is None:
        max_steps = choice.MAX_STEPS if data.penalty and data.penalty.selects else MAX_STEPS
    return np.int32(checks.count("max_steps", max_steps))


def is_unique(
    X: Float[ArrayLike, "n d"],
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    sample_weight: Float[ArrayLike, " n"] | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
) -> Bool[Array, "*K"]:
    """Whether the Hessian is positive definite, so that the optimum is unique."""
    X = as_matrix(X)
    y = np.zeros(X.shape[:1], np.float32)
    data = check_data(X, y, sample_weight, labels=False, penalty=penalty, zero_scale=True)
    refuse_selection(data.penalty, "ridge.is_unique", "It tests the Hessian, which they leave out.")
    if is_matrix_free(data.X):
        raise ValueError(f"X has shape {X.shape}, too large for its rank to be found.")
    options: dict[str, Any] = {"sample_weight": sample_weight, "fit_intercept": fit_intercept}
    result, held = fit(X, y, alpha, penalty=penalty, **options), True
    if data.penalty is not None:
        # A penalty holds every direction, unless the columns that it leaves free are dependent.
        free = rearrange(lambda scale: scale == 0, data.penalty.scale)
        alone = fit(rearrange(lambda X, free: X * free[None], entries(data.X), free), y, **options)
        held = rearrange(lambda rank, free: rank == free.sum(), alone.rank, free)

    def unique(done: Array, alpha: Array, rank: Array, held: Array) -> Array:
        return done & xp.where(alpha > 0, held, rank == X.shape[1])

    return rearrange(unique, result.converged, result.strength, result.rank, held)


def by_weighting(targets: Targets, work: Callable[..., Tree], *alpha: Array) -> Tree:
    """Call `work(y, weight, valid, *alpha)` on each group of targets that share a system.

    An `alpha` is `(K, T)`. Only a factorisation can serve several targets with their own.
    """
    if targets.weight.ndim == 1 and not (alpha and is_matrix_free(targets.X)):
        return work(targets.y, targets.weight, targets.valid, *alpha)

    def alone(y: Array, weight: Array, valid: Array, *own: Array) -> Tree:
        return jax.tree.map(lambda leaf: leaf[:, 0], work(y[None], weight, valid[None], *own))

    return targets.map(alone, *alpha, at_once=1)


def usable_scale(targets: Targets, penalty: Penalty | None) -> tuple[Targets, Array | None]:
    """The penalty's scale. If a traced one is bad, ones stand in, and no target is valid."""
    if penalty is None:
        return targets, None
    good = in_range(penalty.scale, zero_allowed=True).all()
    return targets._replace(valid=targets.valid & good), xp.where(good, penalty.scale, 1)


def usable_alpha(alpha: Array) -> Array:
    """The grid, with a good value in place of each bad one, so that no other lane notices."""
    grid = xp.atleast_1d(alpha)
    good = in_range(grid, zero_allowed=True)
    return xp.where(good, grid, stop_gradient(xp.where(good, grid, 0).max()))


def solve(intercept: bool, data: Data, alpha: Any, tol: Any, max_steps: Any) -> Fit:
    """`fit` on checked arguments."""
    if data.penalty is not None and data.penalty.selects:
        return solve_lasso(intercept, data, alpha, tol, max_steps)
    return settled(partial(_solve, intercept), data, alpha, tol, max_steps)


def settled(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call a solver that returns a `Fit`. If a device ran out of digits, the host has a turn."""
    results = function(*arguments)
    if runs_on_host(arguments) or any(map(checks.is_hidden, jax.tree.leaves((arguments, results)))):
        return results
    parts = jax.tree.leaves(results, is_leaf=lambda node: isinstance(node, Fit))
    if not any(
        Status.PRECISION in np.asarray(part.status) for part in parts if isinstance(part, Fit)
    ):
        return results
    places = jax.tree.map(lambda leaf: leaf.sharding, results)
    return jax.device_put(run_on_host(function, *arguments), places)


@solver(0)
def _solve(intercept: bool, data: Data, alpha: Array, tol: Array, max_steps: Array) -> Fit:
    targets, scale = usable_scale(by_target(data, labels=False), data.penalty)
    make = partial(Task, intercept, tol=tol, max_steps=max_steps, scale=scale)
    attached = partial(differentiable_solution, weighted=data.weight is not None)
    solution = solve_tasks(make, attached, targets, alpha)
    fit = report(solution, targets, alpha, tol, solution.steps >= max_steps)
    return shape_lanes(fit, data, alpha)


def solve_tasks(
    make: Callable[..., Task], attached: Callable[..., Solution], targets: Targets, alpha: Array
) -> Solution:
    """Solve a task for each weighting; under differentiation, by `attached(task, wanted, by_X)`."""
    by_X = is_differentiated(targets.X)

    def solve_group(y: Array, weight: Array, valid: Array, alpha: Array = alpha) -> Solution:
        good = in_range(by_lane(alpha), zero_allowed=True)
        task = make(alpha=usable_alpha(alpha), X=targets.X, y=y, weight=weight)
        return plain_unless_differentiated(
            lambda task, wanted, _: task.solve(wanted), attached, task, good & valid[None], by_X
        )

    return by_weighting(targets, solve_group, *[alpha] * (alpha.ndim == 2))


def report(
    solution: Solution, targets: Targets, alpha: Array, tol: Array, exhausted: Array, **extra: Any
) -> Fit:
    strength = xp.broadcast_to(by_lane(alpha), solution.gap.shape)
    status = first_status(
        ((solution.gap <= tol) & solution.accurate, Status.CONVERGED),
        (exhausted, Status.MAX_STEPS),
        otherwise=Status.PRECISION,
    )
    fit = Fit(
        solution.model,
        strength,
        solution.objective,
        solution.gap,
        status,
        solution.steps,
        rank=solution.rank,
        **extra,
    )
    good = in_range(strength, zero_allowed=True)
    return void_unless(good & targets.valid[None], fit, good & xp.atleast_2d(targets.empty))
