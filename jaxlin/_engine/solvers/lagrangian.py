"""Any loss as a sequence of smooth problems: the augmented Lagrangian.

Given multipliers `p₀` and a stiffness `k`, a row's dual `p` is the proximal step from `p₀` at its
residual `r`: for the hinge, `clip(p₀ + k r)`. The smooth problem has the gradient
`w - Σ cost · p · x`. Replacing `p₀` by `p` at its minimum is a proximal step on the whole dual, so
the iterates reach the loss's own optimum while `k` stays finite (Rockafellar, 1976). A loss without
kinks is its own smooth problem once `k = 1 / softness`.

Residuals and the dual sum are updated by each step's change, never recomputed. Their rounding
then acts as a tiny fixed change to the data, rather than as noise that the stiffness amplifies.

This module holds what the Newton and quasi-Newton methods share. A step here costs one product
with `X`.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import pick, select_lanes, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, inner
from jaxlin._engine.problem import Problem
from jaxlin.losses._piecewise import BoxTerms

# The first smooth problem is no harder than a ridge problem with about this condition number.
FIRST_CONDITION = 1e4
# It takes a typical row's dual this far towards its bound.
FIRST_SHARE = 0.9
# The line search ends within this many evaluations, even on NaN.
SEARCH_LIMIT = 30
# It ends sooner once its next move would change the step by less than this share.
SEARCH_TOLERANCE = 0.5
# A model that can be flat must land on the rows that stop it, so its slope falls to this share.
EXACT_SEARCH = 1e-3
# A whole step may overshoot by this share, for the sake of its zeros.
WHOLE_STEP = 0.15
# Where it has only one end of a bracket, it looks this many times further or nearer.
SEARCH_STRIDE = 8.0
# Widening all margins by this share of the tolerance costs little, and clears separable rows.
MARGIN_SLACK = 0.05


class Iterate(NamedTuple):
    theta: Array
    residual: Array
    trial: Array
    """What `prox` turns into the dual."""
    dual: Array
    multiplier: Array
    stiffness: Array


def unit_stiffness(problem: Problem, level: Any = 0.0) -> Array:
    """The one that takes a typical row's dual across its box, when every score is `level`."""
    terms = problem.terms
    if not isinstance(terms, BoxTerms):
        return xp.ones_like(problem.cost)
    widths = xp.where(problem.weight > 0, terms.high - terms.low, 0)
    return problem.ratio(widths, abs(terms.origin - level), 1)


def first_stiffness(problem: Problem, unit: Array) -> Array:
    if not isinstance(problem.terms, BoxTerms):
        return unit
    variance = problem.design.variance
    typical = xp.exp(xp.log(xp.where(variance > 0, variance, 1)).mean())
    spread = problem.cost * problem.weight.sum() * typical
    return capped(problem, xp.fmin(FIRST_SHARE * unit, FIRST_CONDITION / spread))


def capped(problem: Problem, stiffness: Array) -> Array:
    if not isinstance(problem.terms, BoxTerms):
        return stiffness**0
    return stiffness if problem.has_kinks else xp.minimum(stiffness, 1 / problem.terms.softness)


def is_own_problem(problem: Problem, stiffness: Array) -> Any:
    """Whether the smooth problem is the loss's own."""
    return stiffness * problem.terms.softness >= 1


def restart(
    problem: Problem, theta: Array, residual: Array, multiplier: Array, stiffness: Array
) -> Iterate:
    """Begin a smooth problem."""
    terms, stiffness = problem.terms, capped(problem, stiffness)
    kept = multiplier if problem.has_kinks else multiplier * (1 - terms.softness * stiffness)
    trial = kept + stiffness * residual
    return Iterate(theta, residual, trial, terms.prox(trial, stiffness), multiplier, stiffness)


def next_problem(problem: Problem, point: Iterate, growth: Any) -> Iterate:
    """Make the duals the multipliers."""
    return restart(problem, point.theta, point.residual, point.dual, point.stiffness * growth)


def gradient(problem: Problem, theta: Array, dual_sum: Array) -> Array:
    """The smooth problem's gradient, from `dual_sum = Σ weight · p · x`."""
    return problem.design.penalised * theta - problem.cost * dual_sum


class Measure(NamedTuple):
    objective: Array
    mismatch: Array
    """The rows' part of the duality gap. Only a new smooth problem lowers it."""
    pending: Array
    """What the next update of the multipliers would gain."""


def measure(problem: Problem, point: Iterate, tol: Array) -> Measure:
    terms, residual = problem.terms, point.residual
    if problem.has_kinks:
        residual = residual - MARGIN_SLACK * tol * terms.margin_slope
    loss, mismatch, moved = problem.totals(
        terms.value(residual),
        terms.gap(residual, point.dual, point.trial),
        (point.dual - point.multiplier) ** 2,
    )
    return Measure(problem.penalty_at(point.theta) + loss, mismatch, moved / point.stiffness)


def stationarity(problem: Problem, point: Iterate, slope: Array, objective: Array) -> Array:
    """The gradient's part of the duality gap, with an estimate of what balancing will cost."""
    design = problem.design
    imbalance = abs(design.bias(slope))
    shrink = xp.where(imbalance > 0, divide(2 * imbalance, problem.total(abs(point.dual)), 1), 0)
    rebalanced = imbalance**2 * design.variance.sum()
    return (problem.squared_norm(slope) + rebalanced) / 2 + shrink * objective


class _Bracket(NamedTuple):
    length: Array
    below: Array
    above: Array
    found: Array
    evaluations: Array


def descend(
    problem: Problem, point: Iterate, slope: Array, direction: Array
) -> tuple[Iterate, Array]:
    """Move to the smooth problem's minimum along `direction`; return the step's length too."""
    start, bend = inner(slope, direction), problem.squared_norm(direction)
    return advance(problem, point, direction, start, bend)


def advance(
    problem: Problem, point: Iterate, direction: Array, start: Array, bend: Array
) -> tuple[Iterate, Array]:
    """`descend`, given the derivative at the `start` and the penalty's `bend` along the line.

    A penalty that selects has its zeros at the length 1, so that is the longest and is preferred.
    The search finds the root of the directional derivative by Newton's method in a bracket.
    Objective values would be too coarse for it in float32.
    """
    terms, stiffness, change = problem.terms, point.stiffness, problem.scores(direction)
    rate = stiffness * change
    squares = rate * change

    def refine(bracket: _Bracket) -> _Bracket:
        length = bracket.length
        trial = point.trial - length * rate
        moved, bent = problem.totals(
            (terms.prox(trial, stiffness) - point.dual) * change,
            terms.curvature(trial, stiffness).astype(rate.dtype) * squares,
        )
        derivative, curvature = start + length * bend - moved, bend + bent
        below = pick(derivative < 0, length, bracket.below)
        above = pick(derivative < 0, bracket.above, length)
        root = length - pick(derivative == 0, derivative, derivative / curvature)
        bracketed = (root >= below) & (root <= above) & (root > 0) & (root < xp.inf)
        if not isinstance(terms, BoxTerms):
            # Newton's method only creeps down an exponential wall, so the bracket is cut in turn.
            bracketed &= bracket.evaluations % 3 < 2
        guess = pick(above == xp.inf, below * SEARCH_STRIDE, (below * above) ** 0.5)
        guess = pick(below == 0, above / SEARCH_STRIDE, guess)
        found = bracketed & (abs(root - length) <= SEARCH_TOLERANCE * length)
        found &= abs(derivative) <= SEARCH_TOLERANCE * -start
        following = pick(bracketed, root, guess)
        if problem.penalty is not None:
            whole = (length == 1) & (derivative <= WHOLE_STEP * xp.minimum(-start, curvature))
            found &= abs(derivative) <= EXACT_SEARCH * -start
            following, found = pick(whole, length, following), found | whole
        return _Bracket(following, below, above, found, bracket.evaluations + 1)

    def searching(bracket: _Bracket) -> Array:
        return (start < 0) & ~bracket.found & (bracket.evaluations < SEARCH_LIMIT)

    one = start**0
    last = while_loop(searching, refine, _Bracket(one, 0 * one, xp.inf * one, one < 0, xp.int32(0)))
    length = pick(last.found, last.length, last.below)
    trial = point.trial - length * rate
    moved = point._replace(
        theta=point.theta + length * direction,
        residual=point.residual - length * change,
        trial=trial,
        dual=terms.prox(trial, stiffness),
    )
    return select_lanes(length > 0, moved, point), length
