"""Ridge's leave-one-out scores, with the fits to all rows."""

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays.running import compiled
from jaxlin._core.data import Data, by_target, shape_lanes
from jaxlin._core.design import describe
from jaxlin._core.result import Fit
from jaxlin._engine.derivatives import gated, plain_unless_differentiated, with_derivative_of
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.ridge import least_squares, leave_one_out
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.system import make_system
from jaxlin._verbs.scoring import Scorer, by_lane
from jaxlin.ridge._fit import (
    by_weighting,
    differentiable_solution,
    report,
    usable_alpha,
)


@compiled(0, 1, 2)
def score_left_out(
    intercept: bool,
    scorer: Scorer,
    per_target: bool,
    data: Data,
    alpha: Array,
    tol: Array,
    max_steps: Array,
) -> tuple[Fit, Array]:
    """The fits to all rows, and their scores as those of a single fold."""
    targets = by_target(data, labels=False)

    def plain(
        X: Array, y: Array, weight: Array, alpha: Array, max_steps: Array
    ) -> tuple[Solution, Array]:
        system = make_system(X, weight, alpha, intercept=intercept)

        def work(factor: Factor) -> tuple[Solution, Array]:
            solution = least_squares.solve(system, factor, y, max_steps)
            return solution, leave_one_out.residuals(system, factor, y, solution)

        return system.by_factor(work)

    def differentiable(*arguments: Array) -> tuple[Solution, Array]:
        X, y, weight, alpha = gated(*arguments[:4])
        surrogate = leave_one_out.differentiable_residuals(
            describe(X, weight, intercept=intercept), y, weight, alpha
        )
        held_out = plain(*lax.stop_gradient(arguments))[1]
        held_out = jnp.where(weight[None, None] > 0, held_out, lax.stop_gradient(surrogate))
        return differentiable_solution(intercept, *arguments), with_derivative_of(
            surrogate, held_out
        )

    def solve_group(y: Array, weight: Array, _: Array) -> tuple[Solution, Array]:
        arguments = targets.X, y, weight, usable_alpha(alpha), max_steps
        return plain_unless_differentiated(plain, differentiable, *arguments)

    solution, residual = by_weighting(targets, solve_group)
    fits = report(solution, targets, alpha, tol, solution.steps >= max_steps)
    y, weight = targets.y[None], jnp.atleast_2d(targets.weight)[None]
    predictions = y - jnp.where(jnp.isnan(fits.gap)[..., None], jnp.nan, residual)
    if data.y.ndim == 1:
        predictions, y, weight = predictions[:, 0], y[:, 0], weight[:, 0]
    scores = by_lane(scorer, predictions, y, weight, joint=data.y.ndim == 2 and not per_target)
    return shape_lanes(fits, data, alpha), scores[None]
