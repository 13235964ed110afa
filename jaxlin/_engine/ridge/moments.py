"""The weighted moments of `Z = [X, y]`, in a form that merges without drift.

The centred cross-products are held as a triangular factor, since forming them would square the
condition number and the rows cannot be read again. A block of rows gets its factor from QR, at
`2 (d + T)²` operations a row, or on the host from Cholesky where it has the digits to spare. Two
sets merge as in Chan, Golub and LeVeque (1979): the lighter one's factor and the difference of the
means are rotated into the heavier one's, in `O(d³)`.

In float32 a rotation is applied as an increment to a two-word sum. Its rounding is thus relative to
the lighter set, and the total does not grow with the number of merges. The host works in float64,
and two words of float32 keep most of that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import add_diagonal, scan, select_lanes, take_slice
from jaxlin._arrays.fallback import redo_on_host
from jaxlin._arrays.namespace import answer_type, on_host, rounded, xp
from jaxlin._arrays.precision import (
    RunningSum,
    accurate_sum,
    divide,
    epsilon,
    matmul,
    sum_squares,
)
from jaxlin._arrays.rows import fold_blocks
from jaxlin._core.data import in_range
from jaxlin._core.design import describe, window

# QR and a merge move a column by less than this many roundings of its length, by float type.
ROUNDINGS = {4: 4.0, 8: 16.0}
# Beyond this condition number of the cross-products, a program asks the host for more digits.
CONDITION = 1e4
# Up to this one, by the answer's float type, the host may factorise the cross-products themselves.
SQUARED_CONDITION = {4: 1e7, 8: CONDITION}
# QR's rounding grows with the length of its sums, so it takes this many rows at a time...
QR_ROWS = 2048
# ...or this many for each column, so that it outweighs the merge that follows.
QR_ROWS_PER_COLUMN = 16
# Its multiples spread evenly round the circle, and never repeat.
GOLDEN_ANGLE = np.pi * (3 - 5**0.5)


class Moments(NamedTuple):
    weight: RunningSum
    mean: RunningSum
    """`(d + T,)`."""
    factor: RunningSum
    """`(d, d + T)`: the rows of the centred `Z`'s triangular factor that involve `X`."""
    unexplained: RunningSum
    """`(T,)`: the rest of each target's centred sum of squares."""
    noise: Array
    """`(d + T,)`: the squared length that the rounding of the input may give each column."""
    valid: Array
    """`(T,)`: false where a target's input was bad."""
    error: Array
    """`(d + T,)`: the length by which the rounding of these moments may have moved each column."""
    weight_norm: Array

    @property
    def lengths(self) -> Array:
        """Those of the centred columns."""
        rest = xp.pad(self.unexplained.value, (len(self.factor.high), 0))
        return xp.sqrt(sum_squares(self.factor.value, axis=0) + rest)


def qr_rows(columns: int) -> int:
    """A power of two."""
    return max(QR_ROWS, 1 << (QR_ROWS_PER_COLUMN * columns).bit_length() - 1)


def of_rows(weight: Array, X: Array, y: Array) -> Moments:
    """`y` is `(n, T)`."""
    size = qr_rows(X.shape[1] + y.shape[1])

    def add_block(total: Moments, start: Array, fresh: Array) -> Moments:
        rows, targets = (take_slice(part, start, len(fresh)) for part in (X, y))
        return _merge(total, _of_block(rows, targets, window(weight, start, fresh)))

    if len(X) <= size:
        moments = _of_block(X, y, weight)
    else:
        moments = fold_blocks(add_block, _empty(X.shape[1], y.shape[1], weight.dtype), len(X), size)
    return _kept(moments, of_rows, weight, X, y)


def merge(first: Moments, second: Moments) -> Moments:
    return _kept(_merge(first, second), merge, first, second)


def _kept(moments: Moments, function: Callable[..., Moments], *arguments: Any) -> Moments:
    """The result of `function`, with all the digits that a float32 caller can use."""
    eps = epsilon(answer_type(moments.noise.dtype))
    if eps == epsilon(np.float64):
        return moments
    if not on_host():
        return redo_on_host(_is_ill_conditioned(moments), function, arguments, moments)
    sums: Any = [
        RunningSum(rounded(part.value), part.value - rounded(part.value)) for part in moments[:4]
    ]
    lost = xp.sqrt(moments.weight.value) * (sums[1].low - rounded(sums[1].low))
    error = xp.hypot(moments.error, xp.hypot(lost, eps**2 * moments.lengths))
    return Moments._make([*sums, *moments[4:]])._replace(error=error)


def _is_ill_conditioned(moments: Moments) -> Array:
    features, lengths = len(moments.factor.high), moments.lengths
    unit = moments.factor.high[:, :features] * divide(1, lengths[:features])[None]
    inverse = lapack.invert_lower(
        add_diagonal(unit, (lengths[:features] == 0).astype(unit.dtype)).T
    )
    explained = CONDITION * moments.unexplained.high < lengths[features:] ** 2
    usable = (moments.weight.high > 0) & moments.valid.any()
    return usable & (~(sum_squares(inverse).max() <= CONDITION) | explained.any())


def _exactly(value: Array) -> RunningSum:
    return RunningSum(value, xp.zeros_like(value))


def _empty(features: int, targets: int, dtype: np.dtype) -> Moments:
    columns = features + targets
    shapes = (), (columns,), (features, columns), (targets,)
    weight, mean, factor, unexplained = (_exactly(xp.zeros(shape, dtype)) for shape in shapes)
    valid = xp.ones(targets, bool)
    return Moments(weight, mean, factor, unexplained, mean.high, valid, mean.high, weight.high)


def _of_block(X: Array, y: Array, weight: Array) -> Moments:
    features, usable, dtype = X.shape[1], in_range(weight, zero_allowed=True), weight.dtype
    weight = xp.where(usable, weight, 0)
    Z = _only(weight[:, None] > 0, xp.concatenate([X, y], axis=1, dtype=dtype))
    finite = xp.isfinite(Z).all(axis=0)
    valid = usable.all() & finite[:features].all() & finite[features:]
    Z, total = _only(finite[None], Z), accurate_sum(weight, 0 * weight).value

    shift = describe(Z, xp.where(total > 0, weight, 1), intercept=True).shift
    Z -= shift[None]
    share = divide(weight, total)
    if dtype.itemsize == 8:
        offset = matmul(share, Z)
    else:
        offset = accurate_sum(share[None] * Z.T, xp.zeros_like(Z.T)).value
    Z -= offset[None]
    Z *= xp.sqrt(weight)[:, None]
    triangle, growth = _factor(Z if dtype.itemsize == 8 else _stirred(Z))
    return Moments(
        _exactly(total),
        _exactly(shift).add(offset),
        _exactly(triangle[:features]),
        _exactly(sum_squares(triangle[features:, features:].T)),
        total * (epsilon(answer_type(dtype)) * shift) ** 2,
        valid,
        ROUNDINGS[dtype.itemsize]
        * growth
        * epsilon(dtype)
        * xp.sqrt(sum_squares(triangle, axis=0)),
        total * xp.sqrt(sum_squares(share)),
    )


def _only(kept: Array, values: Array) -> Array:
    return values if on_host() and kept.all() else xp.where(kept, values, 0)


def _factor(rows: Array) -> tuple[Array, Any]:
    """The triangular factor, and how many times QR's change of the rows would make it exact."""
    if on_host() and len(rows) > rows.shape[1]:
        products = matmul(rows.T, rows)
        lengths = xp.sqrt(products.diagonal())
        unit, empty = divide(1, lengths), lengths == 0
        lower = lapack.cholesky(add_diagonal(products * xp.outer(unit, unit), empty))
        condition = sum_squares(lapack.invert_lower(lower)).sum()
        # Squares that are near underflow have lost digits.
        whole = not rows[:, lengths < np.finfo(float).tiny ** 0.4].any()
        if whole and condition <= SQUARED_CONDITION[answer_type(rows.dtype).itemsize]:
            return lower.T * lengths[None], xp.sqrt(condition)
    return _triangle(rows), 1.0


def _triangle(rows: Array) -> Array:
    """The square triangular factor, with no negative entry on its diagonal."""
    triangle = lapack.triangle(rows)
    triangle = xp.pad(triangle, ((0, rows.shape[1] - len(triangle)), (0, 0)))
    return xp.where(xp.diagonal(triangle)[:, None] < 0, -triangle, triangle)


def _stirred(rows: Array) -> Array:
    """Rotate pairs of rows by unrelated angles, which keeps their cross-products.

    Long sums of equal terms, as one-hot columns give, round the same way at every step. Stirred,
    their roundings mostly cancel.
    """
    first, second = jnp.split(jnp.pad(rows, ((0, len(rows) % 2), (0, 0))), 2)
    angle = np.arange(len(first))[:, None] * GOLDEN_ANGLE
    cosine, sine = np.cos(angle).astype(rows.dtype), np.sin(angle).astype(rows.dtype)
    return jnp.concatenate([cosine * first + sine * second, cosine * second - sine * first])


def _plus(total: RunningSum, term: Array) -> RunningSum:
    """Add, and carry what has built up in the low word, so that it stays small for good."""
    high, low = total.add(term)
    return _exactly(high).add(low)


def _merge(first: Moments, second: Moments) -> Moments:
    ordered = first.weight.value >= second.weight.value
    heavy, light = select_lanes(ordered, (first, second), (second, first))
    weight, features = _plus(heavy.weight, light.weight.value), len(heavy.factor.high)
    share, dtype = divide(light.weight.value, weight.value), weight.high.dtype
    apart = (light.mean.high - heavy.mean.high) + (light.mean.low - heavy.mean.low)
    between = xp.sqrt(share * heavy.weight.value) * apart
    rows = xp.concatenate([light.factor.value, between[None]])
    if dtype.itemsize == 8:
        triangle = _triangle(xp.concatenate([heavy.factor.value, rows]))
        factor, left = _exactly(triangle[:features]), triangle[features:]
    else:
        factor, left = _absorb(heavy.factor, rows)
    unexplained = light.unexplained.value + sum_squares(left[:, features:].T)
    merged = Moments(
        weight,
        _plus(heavy.mean, share * apart),
        factor,
        _plus(heavy.unexplained, unexplained),
        heavy.noise + light.noise,
        heavy.valid & light.valid,
        xp.hypot(heavy.error, light.error),
        xp.hypot(heavy.weight_norm, light.weight_norm),
    )
    rounding = epsilon(dtype) * merged.lengths
    error = xp.hypot(merged.error, rounding) if dtype.itemsize == 8 else merged.error
    return merged._replace(error=xp.maximum(error, ROUNDINGS[dtype.itemsize] * rounding))


def _absorb(factor: RunningSum, rows: Array) -> tuple[RunningSum, Array]:
    """Rotate `rows` into the factor, a column at a time. Also returns what is left of them."""
    triangle, columns = factor.value, jnp.arange(rows.shape[1])

    def eliminate(rows: Array, pivot: tuple[Array, Array]) -> tuple[Array, Array]:
        index, top = pivot
        # Scaled first: the squares of a tiny column would underflow.
        largest = abs(rows[:, index]).max()
        column = divide(rows[:, index], largest)
        norm = jnp.linalg.norm(column)
        direction, length = divide(column, norm), largest * norm
        radius = jnp.hypot(top[index], length)
        sine = divide(length, radius)
        versine = sine**2 / (1 + divide(top[index], radius))
        bottom = jnp.where(columns >= index, matmul(direction, rows), 0)
        rows -= direction[:, None] * (sine * top + versine * bottom)[None]
        return rows, sine * bottom - versine * top

    left, change = scan(eliminate, rows, (columns[: len(triangle)], triangle))
    return _plus(factor, change), left
