"""The default grid of a penalty with an L1 term, which starts where `w` leaves zero."""

from typing import Any

from jax import Array

from jaxlin._arrays.control import stop_gradient, while_loop
from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._core.data import Data, by_target
from jaxlin._core.design import describe
from jaxlin.losses import Loss, squared_error
from jaxlin.penalty import ElasticNet

# The grid spans this factor, or the second on wide data, whose fit is perfect sooner.
SPAN, WIDE_SPAN = 1e3, 1e2
# It goes on until the smallest column would enter at this correlation with the duals.
FAINTEST = 0.03
# A smaller share of L1 than this would start the grid where the square leaves nothing of `w`.
LEAST_RATIO = 1e-2
# The best constant score is sought this far beyond the targets, in this many halvings.
REACH = 30.0
HALVINGS = 48


def entry_grid(data: Data, intercept: bool, count: int, loss: Loss) -> Array:
    """Ascending values of C. At the first, `w` is zero for every target."""
    data = stop_gradient(data)
    clean, (rows, features) = by_target(data, labels=loss.labels), data.X.shape
    share = xp.atleast_2d(clean.weight / clean.weight.sum(axis=-1, keepdims=True))
    design = describe(clean.X, share.mean(axis=0), intercept=intercept)
    dual = _null_duals(loss, clean.y, share, intercept)
    penalty = ElasticNet.of(data.penalty, features, share.dtype)
    slope = xp.maximum(penalty.slope, LEAST_RATIO * (penalty.slope + penalty.square))
    pull = design.combine(share * dual)[:, :features]
    pull = xp.where(penalty.floor[None] == 0, pull, abs(pull))
    rounding = (epsilon(answer_type(share.dtype)) * design.shift) ** 2
    spreads = divide(xp.sqrt(xp.where(design.variance > rounding, design.variance, 0)), slope)
    # No pull is larger than these. Once as many columns as rows fit any target, others add nothing.
    bounds = xp.sort(spreads)[::-1][:rows] * xp.sqrt(xp.sum(share * dual**2, axis=1).max())
    largest = divide(pull, slope[None]).max()
    largest = xp.where(largest > 0, largest, xp.where(bounds[0] > 0, bounds[0], 1))
    least = xp.where(bounds > 0, FAINTEST * bounds, xp.inf).min()
    least = xp.minimum(least, largest / (SPAN if rows > features else WIDE_SPAN))
    # A little stronger than the first entry, so that rounding lets nothing in.
    first = largest * (1 + 16 * epsilon(answer_type(share.dtype)))
    return (first / least) ** xp.linspace(0, 1, count, dtype=share.dtype) / first


def _null_duals(loss: Loss, y: Array, share: Array, intercept: bool) -> Array:
    """By target, at `w = 0` and the best bias. Rows at a kink share what balances the others."""

    def duals(bias: Array) -> tuple[Array, Array]:
        dual = xp.where(share > 0, -loss.derivatives(bias + 0 * y, y)[1], 0)
        return dual, xp.sum(share * dual, axis=1, keepdims=True)

    y = xp.where(share > 0, y, 0)
    if not intercept or loss == squared_error:
        return duals(xp.sum(share * y, axis=1, keepdims=True) * float(intercept))[0]

    def halve(bracket: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        halvings, low, high = bracket
        middle = (low + high) / 2
        rises = duals(middle)[1] > 0
        return halvings + 1, xp.where(rises, middle, low), xp.where(rises, high, middle)

    reach = REACH + abs(y).max(axis=1, keepdims=True)
    ends = while_loop(lambda at: at[0] < HALVINGS, halve, (xp.int32(0), -reach, reach))[1:]
    (below, surplus), (above, deficit) = map(duals, ends)
    return below + divide(surplus, surplus - deficit) * (above - below)
