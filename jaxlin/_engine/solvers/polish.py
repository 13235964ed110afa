"""Two last moves that iteration would not make, for a loss with kinks."""

from dataclasses import replace
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import masked_if, pick, put, select_lanes, while_loop
from jaxlin._arrays.matrix import map_values
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import epsilon, inner
from jaxlin._engine.problem import Problem
from jaxlin.losses._piecewise import BoxTerms

# How many growths a careful rounding tries.
GROWTHS = 24


def polish(
    problem: Problem, theta: Array, residual: Array, dual: Array, doubt: Any = 1.0
) -> tuple[Array, Array]:
    """The final `theta` and duals. `doubt` is the error of the residuals, in roundings."""
    if problem.design.intercept and problem.has_kinks:
        move, dual = _middle_of_flat_bias(problem, residual, dual)
        theta, residual = put(theta, -1, theta[-1] + move), residual - move
    if problem.has_kinks and not (on_host() and doubt == 0):
        theta = theta * _best_scale(problem, theta, residual, doubt)
    return theta, dual


def round_carefully(problem: Problem, theta: Array) -> Array:
    """On the host, the best of several growths, each judged by the model as it will be rounded.

    Estimates of that rounding can be far too large, as beside an outlying row.
    """
    design, terms = problem.design, problem.terms
    if not isinstance(terms, BoxTerms):
        return theta
    growths = xp.append(0, xp.geomspace(epsilon(answer_type(theta.dtype)) / 2, 1e-4, GROWTHS))
    grown = design.from_model(design.to_model(xp.outer(1 + growths, theta)))
    residuals = terms.origin - problem.scores(grown)
    if answer_type(theta.dtype) == theta.dtype:
        # The certificate allows for the rounding of each score, which here is as large.
        sizes = replace(design, X=map_values(abs, design.X), shift=-abs(design.shift))
        error = 2 * epsilon(theta.dtype) * (1 + replace(problem, design=sizes).scores(abs(theta)))
        residuals += xp.sign(terms.clip(1.0) + terms.clip(-1.0)) * error
    objectives = list(map(problem.objective, grown, residuals))
    return grown[xp.argmin(xp.nan_to_num(objectives, nan=xp.inf))]


def _middle_of_flat_bias(problem: Problem, residual: Array, dual: Array) -> tuple[Array, Array]:
    """Where the rows on linear pieces balance, a whole interval of biases is optimal."""
    corner = problem.terms.nearest_corner(dual)
    size, imbalance, distance = problem.totals(abs(dual), corner, abs(dual - corner))
    rounding = 8 * epsilon(answer_type(dual.dtype)) * size

    def centre(old: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bias_interval(problem.terms, residual, corner)
        flat = (low < high) & xp.isfinite(low + high)
        at_corners = flat & (distance <= 8 * rounding)
        return pick(flat, (low + high) / 2, old[0]), select_lanes(at_corners, corner, dual)

    return masked_if(abs(imbalance) <= rounding, centre, (0 * size, dual))


def bias_interval(terms: Any, residual: Array, dual: Array) -> tuple[Array, Array]:
    """The moves of the bias that keep every row on the piece whose slope is its dual."""
    least, greatest = terms.piece(dual)
    low = xp.where(greatest < xp.inf, residual - greatest, -xp.inf).max()
    return low, xp.where(least > -xp.inf, residual - least, xp.inf).min()


class _Ladder(NamedTuple):
    growth: Array
    least: Array
    next_growth: Array
    """Negative once growing has stopped helping."""


def _best_scale(problem: Problem, theta: Array, residual: Array, doubt: Any) -> Array:
    """On separable data at a large C, a margin that rounding leaves short costs more than the
    whole objective. Scaling the model up by a few roundings clears it."""
    design, terms, eps = problem.design, problem.terms, epsilon(answer_type(theta.dtype))
    w = theta[: design.features]
    size = 1 + xp.sqrt(inner(w**2, design.variance)) + abs(inner(w, design.shift))
    rounding = 2 * eps * size * doubt
    worst, scores = residual + rounding * (terms.low + terms.high), terms.origin - residual

    def try_more(ladder: _Ladder) -> _Ladder:
        growth = ladder.next_growth
        value = problem.objective(theta * (1 + growth), worst - growth * scores)
        better = value < ladder.least * (1 - 8 * eps * size)
        return _Ladder(
            pick(better, growth, ladder.growth),
            pick(better, value, ladder.least),
            pick(better, xp.maximum(2 * growth, 1.5 * rounding), 0 * size - 1),
        )

    first = _Ladder(0 * rounding, xp.inf * size, 0 * rounding)
    return 1 + while_loop(lambda ladder: ladder.next_growth >= 0, try_more, first).growth
