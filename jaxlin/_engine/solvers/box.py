"""The feasible set of the dual, in `beta = cost · weight · p`.

With the kernel `K`, the dual minimises `½ betaᵀ (K + softness) beta - y · beta` over a box, with
`Σ beta = 0` if there is a bias. The softness is a diagonal, and 0 for a loss with kinks.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.control import in_any_lane, pick, while_loop
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._engine.problem import Goal, Problem

# The search for the bias ends within this many evaluations, even on NaN.
SEARCH_LIMIT = 50
# Duals balance once their sum is within this many roundings of their total size.
BALANCE = 4.0
# Widening the margins may use this share of the tolerance.
MARGIN_SLACK = 0.2


class _Bracket(NamedTuple):
    bias: Array
    below: Array
    above: Array
    found: Array
    evaluations: Array


class Box(NamedTuple):
    low: Array
    high: Array
    softness: Array
    intercept: bool

    def clip(self, beta: Array) -> Array:
        return xp.minimum(xp.maximum(beta, self.low), self.high)

    def is_free(self, beta: Array) -> Array:
        return (beta > self.low) & (beta < self.high)

    def around(self, beta: Array) -> "Box":
        """The moves that take `beta` into the box."""
        return self._replace(low=self.low - beta, high=self.high - beta)

    def moved(self, beta: Array, move: Array, free: Array) -> Array:
        """`beta + move`, with the rows that are not `free` exactly at their bound."""
        new = self.clip(beta + move)
        return xp.where(free, new, xp.where(new - self.low < self.high - new, self.low, self.high))

    def balance(self, beta: Array, rate: Array, guess: Array) -> Array:
        """The bias for which `clip(beta - rate · bias)` sums to 0.

        The sum falls with the bias in straight pieces, so Newton's method in a bracket finds it.
        """
        if not self.intercept:
            return xp.zeros_like(guess)
        eps = epsilon(beta.dtype)

        def refine(old: _Bracket) -> _Bracket:
            trial = beta - rate * old.bias
            clipped = self.clip(trial)
            total, slope = clipped.sum(), (self.is_free(trial).astype(rate.dtype) * rate).sum()
            below = pick(total > 0, old.bias, old.below)
            above = pick(total > 0, old.above, old.bias)
            move = divide(total, slope, xp.inf)
            # Newton's method can bounce between the two ends of the bracket for ever.
            new = pick(abs(move) < (above - below) / 2, old.bias + move, (below + above) / 2)
            found = old.found | ~(abs(total) > BALANCE * eps * abs(clipped).sum())
            found |= new == old.bias
            return _Bracket(pick(found, old.bias, new), below, above, found, old.evaluations + 1)

        reach = (abs(beta) + self.high - self.low) / rate
        first = _Bracket(guess, -reach.max(), reach.max(), xp.bool_(False), xp.int32(0))
        return while_loop(
            lambda at: in_any_lane(~at.found & (at.evaluations < SEARCH_LIMIT)), refine, first
        ).bias


def make_box(problem: Problem) -> Box:
    terms, costs = problem.terms, problem.cost * problem.weight
    # No dual gets near this bound, or the zero model would do better.
    zero_model = problem.total(terms.value(terms.origin))
    limit = xp.inf if problem.has_kinks else xp.sqrt(8 / terms.softness * costs) * zero_model**0.5
    low, high = xp.maximum(costs * terms.low, -limit), xp.minimum(costs * terms.high, limit)
    return Box(low, high, divide(terms.softness, costs), problem.design.intercept)


def dot(a: Array, b: Array) -> Array:
    return a @ b if on_host() else xp.sum(a * b)


def rows_gap(problem: Problem, box: Box, beta: Array, residual: Array, target: Array) -> Array:
    """The gap of feasible duals and their model, whose margins may widen within `target`.

    `residual` is `y - bias - (K + softness) beta`.
    """
    terms, dual = problem.terms, divide(beta, problem.cost * problem.weight)
    if not problem.has_kinks:
        return problem.total(terms.gap(residual + box.softness * beta, dual))
    widening = MARGIN_SLACK * target * (terms.origin - residual) * abs(terms.low + terms.high)
    return xp.minimum(*(problem.total(terms.gap(r, dual)) for r in (residual, residual - widening)))


def estimate_gap(
    problem: Problem, box: Box, goal: Goal, beta: Array, residual: Array, bias: Array
) -> tuple[Array, Array, Array]:
    """`rows_gap` over the objective, how small that should get, and the objective."""
    terms, plain = problem.terms, residual + box.softness * beta
    squared_norm = abs(dot(beta, terms.origin - plain - bias))
    objective = squared_norm / 2 + problem.total(terms.value(plain))
    target = goal.target(squared_norm, objective)
    if on_host() and goal.accuracy is not None:
        # Its arithmetic can vouch for a `w` too small to show in the answer's own objective.
        allowed = goal.accuracy * squared_norm + problem.negligible(goal.rounding)
        target = xp.fmin(target, allowed / objective)
    return divide(rows_gap(problem, box, beta, residual, target), objective), target, objective
