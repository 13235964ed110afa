"""The weighted moments of `Z = [X, y]`, in a form that merges without drift.

The centred cross-products are held as a triangular factor, since forming them would square the
condition number and the rows cannot be read again. A block of rows gets its factor from QR, at
`2 (d + T)²` operations a row. Two sets merge as in Chan, Golub and LeVeque (1979): the lighter
one's factor and the difference of the means are rotated into the heavier one's, in `O(d³)`.

A rotation is applied as an increment to a two-word sum. Its rounding is thus relative to the
lighter set, and the total does not grow with the number of merges.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._arrays import lapack
from jaxlin._arrays.control import select_lanes
from jaxlin._arrays.precision import RunningSum, accurate_sum, divide, epsilon, matmul
from jaxlin._arrays.rows import fold_blocks
from jaxlin._core.data import in_range
from jaxlin._core.design import describe, window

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


def qr_rows(columns: int) -> int:
    """A power of two."""
    return max(QR_ROWS, 1 << (QR_ROWS_PER_COLUMN * columns).bit_length() - 1)


def of_rows(X: Array, y: Array, weight: Array) -> Moments:
    """`y` is `(n, T)`."""
    size = qr_rows(X.shape[1] + y.shape[1])
    if len(X) <= size:
        return _of_block(X, y, weight)

    def add_block(total: Moments, start: Array, fresh: Array) -> Moments:
        rows, targets = (lax.dynamic_slice_in_dim(part, start, size) for part in (X, y))
        return merge(total, _of_block(rows, targets, window(weight, start, fresh)))

    return fold_blocks(add_block, _empty(X.shape[1], y.shape[1], X.dtype), len(X), size)


def _exactly(value: Array) -> RunningSum:
    return RunningSum(value, jnp.zeros_like(value))


def _empty(features: int, targets: int, dtype: jnp.dtype) -> Moments:
    columns = features + targets
    shapes = (), (columns,), (features, columns), (targets,)
    weight, mean, factor, unexplained = (_exactly(jnp.zeros(shape, dtype)) for shape in shapes)
    return Moments(weight, mean, factor, unexplained, mean.high, jnp.ones(targets, bool))


def _of_block(X: Array, y: Array, weight: Array) -> Moments:
    features, usable = X.shape[1], in_range(weight, zero_allowed=True)
    weight = jnp.where(usable, weight, 0)
    Z = jnp.where(weight[:, None] > 0, jnp.concatenate([X, y], axis=1), 0)
    finite = jnp.isfinite(Z).all(axis=0)
    valid = usable.all() & finite[:features].all() & finite[features:]
    Z, total = jnp.where(finite[None], Z, 0), accurate_sum(weight, 0 * weight).value

    shift = describe(Z, jnp.where(total > 0, weight, 1), intercept=True).shift
    shifted = Z - shift[None]
    terms = divide(weight, total)[None] * shifted.T
    offset = accurate_sum(terms, jnp.zeros_like(terms)).value
    triangle = lapack.qr(_stirred(jnp.sqrt(weight)[:, None] * (shifted - offset[None])))[1]
    triangle = jnp.pad(triangle, ((0, Z.shape[1] - len(triangle)), (0, 0)))
    triangle = jnp.where(jnp.diagonal(triangle)[:, None] < 0, -triangle, triangle)
    return Moments(
        _exactly(total),
        _exactly(shift).add(offset),
        _exactly(triangle[:features]),
        _exactly(jnp.sum(triangle[features:, features:] ** 2, axis=0)),
        total * (epsilon(Z.dtype) * shift) ** 2,
        valid,
    )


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


def moved(moments: Moments, shift: Array, noise: Array) -> Moments:
    """The moments of `Z + shift`, whose values were rounded by `noise` each."""
    noise = moments.noise + moments.weight.value * noise**2
    return moments._replace(mean=_plus(moments.mean, shift), noise=noise)


def merge(first: Moments, second: Moments) -> Moments:
    ordered = first.weight.value >= second.weight.value
    heavy, light = select_lanes(ordered, (first, second), (second, first))
    weight = _plus(heavy.weight, light.weight.value)
    share = divide(light.weight.value, weight.value)
    apart = (light.mean.high - heavy.mean.high) + (light.mean.low - heavy.mean.low)
    between = jnp.sqrt(share * heavy.weight.value) * apart
    factor, left = _absorb(heavy.factor, jnp.concatenate([light.factor.value, between[None]]))
    unexplained = light.unexplained.value + jnp.sum(left[:, len(factor.high) :] ** 2, axis=0)
    return Moments(
        weight,
        _plus(heavy.mean, share * apart),
        factor,
        _plus(heavy.unexplained, unexplained),
        heavy.noise + light.noise,
        heavy.valid & light.valid,
    )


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

    left, change = lax.scan(eliminate, rows, (columns[: len(triangle)], triangle))
    return _plus(factor, change), left
