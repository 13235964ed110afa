"""The exact ridge fit from a summary of the rows."""

from functools import partial

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data, Targets, check_strength, shape_lanes
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.ridge.moment_ridge import MomentRidge
from jaxlin.penalty import Penalty, check_penalty, refuse_selection
from jaxlin.ridge._fit import MAX_STEPS, report, settled, usable_alpha, usable_scale
from jaxlin.ridge._summary import NO_DERIVATIVE, Summary, check_summary


def fit_summary(
    summary: Summary,
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
) -> Fit:
    """`ridge.fit` on the rows that `summary` stands for, at a cost that their number does not set.

    The gap allows for the summary's rounding. The result has no derivative.
    """
    dtype = check_summary("summary", summary).dtype
    strength = check_strength("alpha", alpha, dtype, zero_allowed=True, targets=summary.targets)
    penalty = check_penalty(penalty, summary.features, dtype, zero_allowed=True)
    refuse_selection(penalty, "ridge.fit_summary", "Use `ridge.fit` on the rows.")
    if not checks.is_traced(summary.weight) and np.asarray(summary.weight) == 0:
        raise ValueError("summary has no row of positive weight; merge it with one that has.")
    limits = checks.tolerance(tol, dtype), np.int32(checks.count("max_steps", max_steps))
    solve = partial(_guarded, checks.flag("fit_intercept", fit_intercept))
    result = settled(solve, summary, strength, penalty, *limits)
    warn_on_failure(result.status, result.gap, "ridge.fit_summary")
    return result


@solver(0)
def _guarded(intercept: bool, *arguments: object) -> Fit:
    return refuse_derivative(partial(_solve, intercept), NO_DERIVATIVE, *arguments)


def _solve(
    intercept: bool,
    summary: Summary,
    alpha: Array,
    penalty: Penalty | None,
    tol: Array,
    max_steps: Array,
) -> Fit:
    moments, empty = summary.moments, summary.moments.weight.high == 0
    valid = moments.valid & ~empty
    # No rows are left, but the lanes are laid out as theirs would be.
    y = xp.zeros((0, *summary.targets))
    targets, scale = usable_scale(Targets(None, y.T, y, valid, moments.valid & empty), penalty)
    task = MomentRidge(intercept, usable_alpha(alpha), tol, max_steps, moments, scale=scale)
    solution = task.solve(targets.valid[None])
    fit = report(solution, targets, alpha, tol, solution.steps >= max_steps)
    return shape_lanes(fit, Data(None, y, None, True), alpha)
