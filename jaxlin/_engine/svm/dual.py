"""The feasible set of the SVM's dual, in the signed duals `beta = y · alpha`.

With the kernel `K`, the dual minimises `½ betaᵀ (K + softness) beta - y · beta` over a box, with
`Σ beta = 0` if there is a bias. The softness is a diagonal, and 0 for the plain hinge.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.control import in_any_lane, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon

# The search for the bias ends within this many evaluations, even on NaN.
SEARCH_LIMIT = 50
# Duals balance once their sum is within this many roundings of their total size.
BALANCE = 4.0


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
        return xp.clip(beta, self.low, self.high)

    def is_free(self, beta: Array) -> Array:
        return (beta > self.low) & (beta < self.high)

    def balance(self, beta: Array, rate: Array, guess: Array) -> Array:
        """The bias for which `clip(beta - rate · bias)` sums to 0.

        The sum falls with the bias in straight pieces, so Newton's method in a bracket finds it.
        """
        if not self.intercept:
            return xp.zeros_like(guess)
        eps = epsilon(beta.dtype)

        def refine(old: _Bracket) -> _Bracket:
            trial = beta - rate * old.bias
            total, slope = self.clip(trial).sum(), xp.where(self.is_free(trial), rate, 0).sum()
            below = xp.where(total > 0, old.bias, old.below)
            above = xp.where(total > 0, old.above, old.bias)
            move = divide(total, slope, xp.inf)
            # Newton's method can bounce between the two ends of the bracket for ever.
            new = xp.where(abs(move) < (above - below) / 2, old.bias + move, (below + above) / 2)
            found = old.found | ~(abs(total) > BALANCE * eps * abs(self.clip(trial)).sum())
            found |= new == old.bias
            return _Bracket(
                xp.where(found, old.bias, new), below, above, found, old.evaluations + 1
            )

        reach = (abs(beta) + self.high - self.low) / rate
        first = _Bracket(guess, -reach.max(), reach.max(), xp.array(False), xp.int32(0))
        return while_loop(
            lambda at: in_any_lane(~at.found & (at.evaluations < SEARCH_LIMIT)), refine, first
        ).bias


def make_box(y: Array, costs: Array, *, intercept: bool, squared: bool) -> Box:
    # No dual of the squared hinge reaches this bound, or the zero model would do better.
    bound = y * (4 * xp.sqrt(costs) * xp.sqrt(costs.sum()) if squared else costs)
    softness = divide(0.5, costs) * squared
    return Box(xp.minimum(bound, 0), xp.maximum(bound, 0), softness, intercept)
