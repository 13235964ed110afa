"""Standard errors and confidence intervals for least squares."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import betainc, ndtri
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.matrix import require_dense
from jaxlin._arrays.precision import epsilon
from jaxlin._arrays.running import compiled
from jaxlin._core.data import Data, by_target, check_data, shape_lanes
from jaxlin._core.design import describe
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.linear.factor import factorise
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.ridge import least_squares
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.system import System
from jaxlin.ridge._fit import MAX_STEPS, by_weighting, report


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Inference:
    """A pytree, by target. A coefficient that the data cannot identify has NaN in its place."""

    fit: Fit
    standard_error: Linear
    lower: Linear
    upper: Linear
    residual_std: Float[Array, "*T"]
    degrees_of_freedom: Float[Array, "*T"]


@on_mesh
def infer(
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    *,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
) -> Inference:
    """Least squares, with each coefficient's standard error and two-sided Student interval.

    The errors are assumed independent and of equal variance. A weight of k counts as k copies of
    the row, so the degrees of freedom are the sum of the weights less the rank, bias included.
    """
    data = check_data(X, y, sample_weight, labels=False)
    require_dense(data.X, "ridge.infer")
    if not 0 < level < 1:
        raise ValueError(f"level is {level}; pass a probability between 0 and 1, such as 0.95.")
    tol = checks.tolerance(None, data.X.dtype)
    advice = "Use `ridge.fit`, which is differentiable."
    solve = partial(_infer, checks.flag("fit_intercept", fit_intercept), float(level))
    result = refuse_derivative(solve, advice, data, tol)
    warn_on_failure(result.fit.status, result.fit.gap, "ridge.infer")
    return result


@compiled(0, 1)
def _infer(intercept: bool, level: float, data: Data, tol: Array) -> Inference:
    targets, zero = by_target(data, labels=False), jnp.zeros(1, tol.dtype)

    def infer_group(y: Array, weight: Array, _: Array) -> tuple[Solution, Array, Array]:
        design = describe(targets.X, weight, intercept=intercept)
        gram = column_gram(design, weight)
        factor = factorise(gram, zero[0], many=False, thorough=True)
        system = System(design, weight, zero, None, gram)
        solution = least_squares.solve(system, factor, y, jnp.int32(MAX_STEPS))
        variance = jnp.sum(design.to_model(factor.basis).flat ** 2, axis=0)
        size = jnp.append(jnp.sqrt(design.variance + design.shift**2), 1)
        null = design.to_model(factor.null).flat
        # A null vector's effect on the scores, column by column. A column of zeros has none.
        effect = abs(null) * jnp.where(size > 0, size, 1)[None]
        loose = (effect > epsilon(tol.dtype) ** 0.5 * effect.max(axis=1, keepdims=True)).any(axis=0)
        assert solution.rank is not None
        freedom = weight.sum() - solution.rank - intercept
        return (
            solution,
            jnp.broadcast_to(jnp.where(loose, jnp.nan, variance), solution.model.flat.shape),
            freedom,
        )

    solution, variance, freedom = by_weighting(targets, infer_group)
    fit = report(solution, targets, zero, tol, solution.steps >= MAX_STEPS)
    noise = jnp.sqrt(fit.objective / jnp.where(freedom > 0, freedom, jnp.nan))
    error = noise[..., None] * jnp.sqrt(variance)
    reach = _student_quantile(level, freedom)[..., None] * error
    flat = fit.model.flat
    errors, lower, upper = map(Linear.from_flat, (error, flat - reach, flat + reach))
    return shape_lanes(Inference(fit, errors, lower, upper, noise, freedom), data, zero[0])


def _student_quantile(level: float, freedom: Array) -> Array:
    """The `t` that Student's distribution stays within, in magnitude, with probability `level`."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(bracket[0] * bracket[1])
        low = betainc(freedom / 2, 0.5, freedom / (freedom + middle**2)) > 1 - level
        return jnp.where(low, middle, bracket[0]), jnp.where(low, bracket[1], middle)

    searched = lax.fori_loop(
        0, 64, halve, (jnp.full_like(freedom, 1e-9), jnp.full_like(freedom, 1e15))
    )[0]
    # With many degrees of freedom `betainc` loses digits, and Fisher's expansion has them all.
    z = -ndtri(jnp.asarray((1 - level) / 2, freedom.dtype))
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    expanded = z + (terms[0] + (terms[1] + terms[2] / freedom) / freedom) / freedom
    return jnp.where(freedom > epsilon(freedom.dtype) ** -0.25, expanded, searched)
