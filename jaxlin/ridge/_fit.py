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
from jaxlin._engine.derivatives import plain_unless_differentiated
from jaxlin._engine.ridge.derivatives import differentiable_solution, is_differentiated
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.task import Task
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
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
) -> Fit:
    """The optimum of `ridge.objective`, with the rank of the centred `X` and a gap.

    A 1-D `alpha` adds a lane axis K, and `y` of shape `(n, T)` an axis T after it; all lanes share
    one factorisation. At `alpha = 0` with dependent columns, `w` has the least norm.

    The model and the objective are differentiable in `X`, `y`, `alpha` and `sample_weight`.
    """
    data = check_data(X, y, sample_weight, labels=False)
    strength = check_strength("alpha", alpha, data.X.dtype, zero_allowed=True)
    limits = checks.tolerance(tol, data.X.dtype), np.int32(checks.count("max_steps", max_steps))
    result = solve(checks.flag("fit_intercept", fit_intercept), data, strength, *limits)
    warn_on_failure(result.status, result.gap, "ridge.fit")
    return result


def is_unique(
    X: Float[ArrayLike, "n d"],
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    sample_weight: Float[ArrayLike, " n"] | None = None,
    fit_intercept: bool = True,
) -> Bool[Array, "*K"]:
    """Whether the Hessian is positive definite, so that the optimum is unique."""
    X = as_matrix(X)
    y = np.zeros(X.shape[:1], np.float32)
    result = fit(X, y, alpha, sample_weight=sample_weight, fit_intercept=fit_intercept)
    if result.rank is None:
        raise ValueError(f"X has shape {X.shape}, too large for its rank to be found.")
    parts = result.converged, result.strength, result.rank
    return rearrange(lambda done, alpha, rank: done & ((alpha > 0) | (rank == X.shape[1])), *parts)


def by_weighting(targets: Targets, work: Callable[[Array, Array, Array], Tree]) -> Tree:
    """Call `work(y, weight, valid)` on each group of targets that share their weights."""
    if targets.weight.ndim == 1:
        return work(targets.y, targets.weight, targets.valid)

    def alone(y: Array, weight: Array, valid: Array) -> Tree:
        return jax.tree.map(lambda leaf: leaf[:, 0], work(y[None], weight, valid[None]))

    return targets.map(alone, at_once=1)


def usable_alpha(alpha: Array) -> Array:
    """The grid, with a good value in place of each bad one, so that no other lane notices."""
    grid = alpha.reshape(-1)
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
    targets = by_target(data, labels=False)
    make = partial(Task, intercept, tol=tol, max_steps=max_steps)
    attached = partial(differentiable_solution, weighted=data.weight is not None)
    solution = solve_tasks(make, attached, targets, alpha)
    fit = report(solution, targets, alpha, tol, solution.steps >= max_steps)
    return shape_lanes(fit, data, alpha)


def solve_tasks(
    make: Callable[..., Task], attached: Callable[..., Solution], targets: Targets, alpha: Array
) -> Solution:
    """Solve a task for each weighting; under differentiation, by `attached(task, wanted, by_X)`."""
    good, by_X = in_range(alpha.reshape(-1, 1), zero_allowed=True), is_differentiated(targets.X)

    def solve_group(y: Array, weight: Array, valid: Array) -> Solution:
        task = make(alpha=usable_alpha(alpha), X=targets.X, y=y, weight=weight)
        return plain_unless_differentiated(
            lambda task, wanted, _: task.solve(wanted), attached, task, good & valid[None], by_X
        )

    return by_weighting(targets, solve_group)


def report(
    solution: Solution, targets: Targets, alpha: Array, tol: Array, exhausted: Array, **extra: Any
) -> Fit:
    strength = xp.broadcast_to(alpha.reshape(-1, 1), solution.gap.shape)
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
