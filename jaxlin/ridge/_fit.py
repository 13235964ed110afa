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
from jaxlin._arrays.running import solver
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
from jaxlin._engine.derivatives import gated, map_lanes, plain_unless_differentiated
from jaxlin._engine.ridge import derivatives as ridge_derivatives
from jaxlin._engine.ridge import least_squares
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.system import make_system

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
    return result.converged & ((result.strength > 0) | (result.rank == X.shape[1]))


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


@solver(0)
def solve(intercept: bool, data: Data, alpha: Array, tol: Array, max_steps: Array) -> Fit:
    """`fit` on checked arguments."""
    targets = by_target(data, labels=False)

    def solve_group(y: Array, weight: Array, _: Array) -> Solution:
        arguments = targets.X, y, weight, usable_alpha(alpha), max_steps
        attached = partial(differentiable_solution, intercept, weighted=data.weight is not None)
        return plain_unless_differentiated(partial(_plain, intercept), attached, *arguments)

    solution = by_weighting(targets, solve_group)
    return shape_lanes(
        report(solution, targets, alpha, tol, solution.steps >= max_steps), data, alpha
    )


def report(
    solution: Solution, targets: Targets, alpha: Array, tol: Array, exhausted: Array, **extra: Any
) -> Fit:
    strength = xp.broadcast_to(alpha.reshape(-1, 1), solution.gap.shape)
    status = first_status(
        (solution.gap <= tol, Status.CONVERGED),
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


def _plain(
    intercept: bool, X: Array, y: Array, weight: Array, alpha: Array, max_steps: Array
) -> Solution:
    system = make_system(X, weight, alpha, intercept=intercept)
    return least_squares.solve_all(system, y, max_steps)


def differentiable_solution(
    intercept: bool,
    X: Array,
    y: Array,
    weight: Array,
    alpha: Array,
    max_steps: Array,
    *,
    weighted: bool = True,
) -> Solution:
    system = make_system(*stop_gradient((X, weight, alpha)), intercept=intercept)
    solution = least_squares.solve_all(system, stop_gradient(y), max_steps)
    X, y, weight, alpha = gated(X, y, weight, alpha)

    def attach_lane(lane: tuple[Solution, Array]) -> Solution:
        part, strength = jax.tree.map(lambda leaf: leaf[None], lane)
        factor = system.factor_at(stop_gradient(strength[0]))
        model, objective = ridge_derivatives.attach(
            part.model,
            part.objective,
            part.beta,
            ridge_derivatives.Inputs(X, y, weight if weighted else None, strength),
            ridge_derivatives.Constants(system.design, system.rows, factor),
        )
        return jax.tree.map(lambda leaf: leaf[0], part._replace(model=model, objective=objective))

    return map_lanes(attach_lane, (solution, alpha))
