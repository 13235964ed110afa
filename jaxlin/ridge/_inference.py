"""Standard errors and confidence intervals for least squares."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betainc, ndtri
from jax.typing import ArrayLike
from jaxtyping import Float
from scipy.special import stdtrit

from jaxlin._arrays import checks
from jaxlin._arrays.control import fori_loop
from jaxlin._arrays.matrix import require_dense
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import epsilon
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data, by_target, check_data, shape_lanes
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, warn_caller, warn_on_failure
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.variances import Variances
from jaxlin.ridge._fit import MAX_STEPS, by_weighting, report, settled

# A warning names up to this many coefficients.
NAMED = 20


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
    A coefficient that the data cannot identify gets NaN, and a warning names it.
    """
    data = check_data(X, y, sample_weight, labels=False)
    require_dense(data.X, "ridge.infer")
    if not 0 < level < 1:
        raise ValueError(f"level is {level}; pass a probability between 0 and 1, such as 0.95.")
    tol = checks.tolerance(None, data.X.dtype)
    solve = partial(_infer, checks.flag("fit_intercept", fit_intercept), float(level))
    result = settled(solve, data, tol)
    if not checks.is_hidden(result.degrees_of_freedom):
        _check_identified(result, getattr(X, "columns", None), weighted=sample_weight is not None)
    warn_on_failure(result.fit.status, result.fit.gap, "ridge.infer")
    return result


def _check_identified(result: Inference, columns: Any, *, weighted: bool) -> None:
    freedom = np.asarray(result.degrees_of_freedom).min()
    if freedom <= 0 and weighted:
        raise ValueError(
            f"sample_weight leaves {freedom:.3g} degrees of freedom, as a weight of k counts as k "
            "copies of its row. Scale the weights so that they sum to the number of rows."
        )
    if freedom <= 0:
        message = "ridge.infer: the fit is exact, so no row is left to estimate the noise from."
        warn_caller(f"{message} All standard errors are NaN.", UserWarning)
        return
    errors = np.asarray(result.standard_error.flat)
    features = errors.shape[-1] - 1
    names = [f"w[{index}]" for index in range(features)] if columns is None else map(repr, columns)
    missing = np.isnan(errors).reshape(-1, features + 1).any(axis=0)
    if found := [name for name, lost in zip([*names, "b"], missing, strict=True) if lost]:
        more = f" and {len(found) - NAMED} more" if len(found) > NAMED else ""
        warn_caller(
            f"ridge.infer: the data cannot identify {', '.join(found[:NAMED])}{more}, whose "
            "standard errors are NaN. Drop columns that are constant, or that others determine.",
            UserWarning,
        )


@solver(0, 1)
def _infer(intercept: bool, level: float, data: Data, tol: Array) -> Inference:
    advice = "Use `ridge.fit`, which is differentiable."
    return refuse_derivative(partial(_intervals, intercept, level), advice, data, tol)


def _intervals(intercept: bool, level: float, data: Data, tol: Array) -> Inference:
    targets, zero = by_target(data, labels=False), xp.zeros(1, tol.dtype)

    def infer_group(y: Array, weight: Array, valid: Array) -> tuple[Solution, Array]:
        task = Variances(intercept, zero, tol, xp.int32(MAX_STEPS), targets.X, y, weight)
        solution = task.solve(valid[None])
        assert solution.rank is not None
        return solution, weight.sum() - (solution.rank + int(intercept)).astype(weight.dtype)

    solution, freedom = by_weighting(targets, infer_group)
    fit = report(solution, targets, zero, tol, solution.steps >= MAX_STEPS)
    noise = xp.sqrt(fit.objective / xp.where((freedom > 0) & targets.valid[None], freedom, xp.nan))
    error = noise[..., None] * xp.sqrt(solution.extra)
    reach = _student_quantile(level, freedom)[..., None] * error
    flat = xp.concatenate([fit.model.w, fit.model.b[..., None]], axis=-1)
    errors, lower, upper = (
        Linear(v[..., :-1], v[..., -1]) for v in (error, flat - reach, flat + reach)
    )
    return shape_lanes(Inference(fit, errors, lower, upper, noise, freedom), data, zero[0])


def _student_quantile(level: float, freedom: Array) -> Array:
    """The `t` that Student's distribution stays within, in magnitude, with probability `level`."""
    if on_host():
        return -stdtrit(freedom, (1 - level) / 2)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(bracket[0] * bracket[1])
        low = betainc(freedom / 2, 0.5, freedom / (freedom + middle**2)) > 1 - level
        return jnp.where(low, middle, bracket[0]), jnp.where(low, bracket[1], middle)

    searched = fori_loop(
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
