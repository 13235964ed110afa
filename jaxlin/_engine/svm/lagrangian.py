"""The SVM as a sequence of smooth problems: an augmented Lagrangian on the hinge.

Write `r = 1 - y f(x)` for a row's shortfall, and `p` for its dual as a share of its cost, so that
`alpha = cost · weight · p`. Given multipliers `p₀` and a stiffness `k`, the smooth problem has the
gradient `w - Σ alpha y x`, with `p = clip(p₀ + k r, 0, 1)`. Replacing `p₀` by `p` at its minimum is
a proximal step on the dual, so the iterates reach the hinge's own optimum while `k` stays finite
(Rockafellar, 1976). The squared hinge has no upper clip, and is smooth already at `k = 2`.

Shortfalls and the dual sum are updated by each step's change, never recomputed. Their rounding
then acts as a tiny fixed change to the data, rather than as noise that the stiffness amplifies.

This module holds what the Newton and quasi-Newton methods share. A step here costs one product
with `X`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from jax import Array

from jaxlin._arrays.control import put, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import epsilon, inner
from jaxlin._core.design import Design

# The first smooth problem is no harder than a ridge problem with about this condition number.
FIRST_CONDITION = 1e4
# The line search ends within this many evaluations, even on NaN.
SEARCH_LIMIT = 30
# It ends sooner once its next move would change the step by less than this share.
SEARCH_TOLERANCE = 0.5
# Where it has only one end of a bracket, it looks this many times further or nearer.
SEARCH_STRIDE = 8.0
# Widening all margins by this share of the tolerance costs little, and clears separable rows.
MARGIN_SLACK = 0.05


@dataclass(frozen=True)
class Problem:
    """One lane. Row `i` has the cost `cost · weight[i]`."""

    design: Design
    y: Array
    weight: Array
    cost: Array
    squared: bool

    def clip(self, trial: Array) -> Array:
        return xp.maximum(trial, 0) if self.squared else xp.clip(trial, 0, 1)

    def inside(self, trial: Array) -> Array:
        """The rows that give the smooth problem its curvature."""
        return trial > 0 if self.squared else (trial > 0) & (trial < 1)

    def loss(self, shortfall: Array) -> Array:
        return xp.maximum(shortfall, 0) ** (2 if self.squared else 1)

    def mismatch(self, shortfall: Array, share: Array) -> Array:
        """Each row's part of the duality gap, for a unit cost. It is never negative."""
        excess, room = xp.maximum(shortfall, 0), xp.maximum(-shortfall, 0)
        return share * room + ((excess - share / 2) ** 2 if self.squared else excess * (1 - share))

    def total(self, by_row: Array) -> Array:
        return self.cost * inner(self.weight, by_row)

    def totals(self, *by_row: Array) -> Array:
        """Several totals in one reduction, which XLA runs in less time than they take apart."""
        return self.cost * xp.stack([self.weight * values for values in by_row]).sum(axis=1)

    def squared_norm(self, theta: Array) -> Array:
        return xp.sum(theta[: self.design.features] ** 2)

    def objective(self, theta: Array, shortfall: Array) -> Array:
        return self.squared_norm(theta) / 2 + self.total(self.loss(shortfall))

    def margins(self, theta: Array) -> Array:
        return xp.where(self.weight > 0, self.y * self.design.scores(theta), 0)


class Iterate(NamedTuple):
    theta: Array
    shortfall: Array
    trial: Array
    """The dual's share before its clip."""
    multiplier: Array
    stiffness: Array


def first_stiffness(problem: Problem) -> Array:
    variance = problem.design.variance
    typical = xp.exp(xp.log(xp.where(variance > 0, variance, 1)).mean())
    spread = problem.cost * problem.weight.sum() * typical
    return xp.minimum(2.0 if problem.squared else 0.9, FIRST_CONDITION / spread)


def restart(
    problem: Problem, theta: Array, shortfall: Array, multiplier: Array, stiffness: Array
) -> Iterate:
    """Begin a smooth problem. Rows of zero weight stay outside the margin for good."""
    shortfall = xp.where(problem.weight > 0, shortfall, -1)
    if problem.squared:
        stiffness = xp.minimum(stiffness, 2)
    kept = multiplier * (1 - stiffness / 2) if problem.squared else multiplier
    return Iterate(theta, shortfall, kept + stiffness * shortfall, multiplier, stiffness)


def update_multipliers(problem: Problem, point: Iterate, wanted: Array, growth: Array) -> Iterate:
    """Begin the next smooth problem, if `wanted`."""
    share = problem.clip(point.trial)
    new = restart(problem, point.theta, point.shortfall, share, point.stiffness * growth)
    return point._replace(
        trial=xp.where(wanted, new.trial, point.trial),
        multiplier=xp.where(wanted, share, point.multiplier),
        stiffness=xp.where(wanted, new.stiffness, point.stiffness),
    )


def gradient(problem: Problem, theta: Array, dual_sum: Array) -> Array:
    """The smooth problem's gradient, from `dual_sum = Σ weight · p · y · x`."""
    return problem.design.penalised * theta - problem.cost * dual_sum


class Progress(NamedTuple):
    objective: Array
    mismatch: Array
    """The rows' part of the duality gap. Only a new smooth problem lowers it."""
    pending: Array
    """What the next update of the multipliers would gain."""


def measure(problem: Problem, point: Iterate, tol: Array) -> Progress:
    share = problem.clip(point.trial)
    widened = point.shortfall - (0 if problem.squared else MARGIN_SLACK * tol)
    loss, mismatch, moved = problem.totals(
        problem.loss(widened), problem.mismatch(widened, share), (share - point.multiplier) ** 2
    )
    return Progress(problem.squared_norm(point.theta) / 2 + loss, mismatch, moved / point.stiffness)


def stationarity(problem: Problem, theta: Array, slope: Array) -> Array:
    """The gradient's part of the duality gap, with an estimate for the bias's entry."""
    design = problem.design
    imbalance, bias = abs(design.bias(slope)), abs(design.bias(theta))
    rebalanced = imbalance**2 * design.variance.sum()
    return (problem.squared_norm(slope) + rebalanced) / 2 + imbalance * (1 + bias)


class _Bracket(NamedTuple):
    length: Array
    below: Array
    above: Array
    found: Array
    evaluations: Array


def descend(
    problem: Problem, point: Iterate, slope: Array, direction: Array
) -> tuple[Iterate, Array]:
    """Move to the smooth problem's minimum along `direction`; return the step's length too.

    The search finds the root of the directional derivative by Newton's method in a bracket.
    Objective values would be too coarse for it in float32.
    """
    change = problem.margins(direction)
    rate, share = point.stiffness * change, problem.clip(point.trial)
    start, bend = inner(slope, direction), problem.squared_norm(direction)

    def refine(bracket: _Bracket) -> _Bracket:
        length = bracket.length
        trial = point.trial - length * rate
        moved, bent = problem.totals(
            (problem.clip(trial) - share) * change,
            xp.where(problem.inside(trial), rate * change, 0),
        )
        derivative, curvature = start + length * bend - moved, bend + bent
        below = xp.where(derivative < 0, length, bracket.below)
        above = xp.where(derivative < 0, bracket.above, length)
        root = length - xp.where(derivative == 0, 0, derivative / curvature)
        bracketed = (root >= below) & (root <= above) & (root > 0) & (root < xp.inf)
        guess = xp.where(above == xp.inf, below * SEARCH_STRIDE, xp.sqrt(below * above))
        guess = xp.where(below == 0, above / SEARCH_STRIDE, guess)
        found = bracketed & (abs(root - length) <= SEARCH_TOLERANCE * length)
        found &= abs(derivative) <= SEARCH_TOLERANCE * -start
        length = xp.where(bracketed, root, guess)
        return _Bracket(length, below, above, found, bracket.evaluations + 1)

    def searching(bracket: _Bracket) -> Array:
        return (start < 0) & ~bracket.found & (bracket.evaluations < SEARCH_LIMIT)

    one = xp.ones_like(start)
    first = _Bracket(one, 0 * one, xp.inf * one, xp.array(False), xp.int32(0))
    last = while_loop(searching, refine, first)
    length = xp.where(last.found, last.length, last.below)

    def move(values: Array, by: Array) -> Array:
        return xp.where(length > 0, values + length * by, values)

    moved = point._replace(
        theta=move(point.theta, direction),
        shortfall=move(point.shortfall, -change),
        trial=move(point.trial, -rate),
    )
    return moved, length


def polish(
    problem: Problem, theta: Array, shortfall: Array, share: Array, doubt: Array | float = 1.0
) -> tuple[Array, Array]:
    """The final `theta` and dual shares, after two moves that iteration would not make."""
    if problem.squared:
        return theta, share
    if problem.design.intercept:
        move, share = _middle_of_flat_bias(problem, shortfall, share)
        theta, shortfall = put(theta, -1, theta[-1] + move), shortfall - problem.y * move
    return theta * _best_scale(problem, theta, shortfall, doubt), share


def _middle_of_flat_bias(problem: Problem, shortfall: Array, share: Array) -> tuple[Array, Array]:
    """Where the rows inside the margin balance, a whole interval of biases is optimal."""
    inside = share > 0.5
    low, high = bias_interval(problem.y, problem.weight, shortfall, inside)
    rounding = 8 * epsilon(share.dtype) * problem.total(share)
    flat = (abs(problem.total(problem.y * inside)) <= rounding) & (low < high)
    at_bounds = flat & (problem.total(abs(share - inside)) <= 8 * rounding)
    return xp.where(flat, (low + high) / 2, 0), xp.where(at_bounds, inside, share)


def bias_interval(y: Array, weight: Array, shortfall: Array, inside: Array) -> tuple[Array, Array]:
    """The moves of the bias that keep every row on its side of the margin."""
    kink, caps = y * shortfall, inside == (y > 0)
    low = xp.where((weight > 0) & ~caps, kink, -xp.inf).max()
    high = xp.where((weight > 0) & caps, kink, xp.inf).min()
    return low, high


class _Ladder(NamedTuple):
    growth: Array
    least: Array
    next_growth: Array
    """Negative once growing has stopped helping."""


def _best_scale(problem: Problem, theta: Array, shortfall: Array, doubt: Array | float) -> Array:
    """On separable data at a large C, a margin that rounding leaves short costs more than the
    whole objective. Scaling the model up by a few roundings clears it."""
    design, eps = problem.design, epsilon(theta.dtype)
    w = theta[: design.features]
    size = 1 + xp.sqrt(inner(w**2, design.variance)) + abs(inner(w, design.shift))
    rounding = 2 * eps * size * doubt

    def objective(growth: Array) -> Array:
        grown = shortfall + rounding - growth * (1 - shortfall)
        return problem.objective(theta * (1 + growth), grown)

    def try_more(ladder: _Ladder) -> _Ladder:
        value = objective(ladder.next_growth)
        better = value < ladder.least * (1 - 8 * eps * size)
        return _Ladder(
            xp.where(better, ladder.next_growth, ladder.growth),
            xp.where(better, value, ladder.least),
            xp.where(better, xp.maximum(2 * ladder.next_growth, 1.5 * rounding), -1),
        )

    first = _Ladder(0 * rounding, xp.inf * xp.ones_like(rounding), 0 * rounding)
    return 1 + while_loop(lambda ladder: ladder.next_growth >= 0, try_more, first).growth
