"""Full-precision products, and sums that keep the bits that rounding would drop."""

from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxlin._arrays.namespace import answer_type, on_host, xp

# The lengths between which `short_sum` differs from a plain sum. Beyond them it is slower.
TINY_SUM, SHORT_SUM = 32, 256


@cache
def epsilon(dtype: Any) -> float:
    return float(np.finfo(np.dtype(dtype)).eps)


def least_gap(dtype: DTypeLike) -> float:
    """The rounding of an objective and of its gap, which is added to every gap."""
    return max(4 * epsilon(answer_type(dtype)), 1e-12)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`, which accelerators may not round to TF32 or bfloat16."""
    if on_host():
        return _flat_product(a, b) if b.ndim == 2 else a @ b
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def inner(a: Array, b: Array) -> Array:
    """Contract the last axes: `a @ b.T`, with no transpose for XLA to materialise."""
    if on_host():
        if b.ndim == 1:
            return a @ b
        return _flat_product(a, b.T) if b.ndim <= 2 else xp.tensordot(a, b, (-1, -1))
    axes = ((a.ndim - 1,), (b.ndim - 1,)), ((), ())
    return lax.dot_general(a, b, axes, precision=lax.Precision.HIGHEST)


def signed_gram(rows: Array, weight: Array) -> Array:
    """`rowsᵀ diag(weight) rows`. Without negative weights, the host's `syrk` halves the work."""
    if on_host() and weight.min() >= 0:
        scaled = rows if (weight == 1).all() else rows * np.sqrt(weight)[:, None]
        return scaled.T @ scaled
    return matmul(rows.T * weight[None], rows)


def _flat_product(a: Any, b: Any) -> Any:
    """One BLAS call, where NumPy would make one for each leading index."""
    if a.ndim <= 2:
        return a @ b
    return (a.reshape(-1, a.shape[-1]) @ b).reshape(a.shape[:-1] + b.shape[1:])


def sum_squares(a: Array, weight: Array | None = None, axis: int = -1) -> Array:
    """`Σ weight · a²` over the last axis or the first, for which the host makes no temporary."""
    if on_host():
        a, weights = xp.moveaxis(a, axis, -1), () if weight is None else (weight,)
        return xp.einsum("...i,...i" + ",...i" * len(weights) + "->...", a, a, *weights)
    terms = a * a
    if weight is not None:
        terms *= weight[:, None] if axis == 0 else along(weight, a)
    return short_sum(terms, axis)


def short_sum(terms: Array, axis: int = -1) -> Array:
    """A sum that XLA compiles into one kernel, where a plain one would take three."""
    if on_host() or not TINY_SUM < terms.shape[axis] <= SHORT_SUM:
        return terms.sum(axis=axis)
    zero = np.zeros((), terms.dtype)
    return lax.reduce(
        (terms, terms), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (axis % terms.ndim,)
    )[0]


def diagonal(matrix: Array) -> Array:
    """A slice, where `jnp.diagonal` would compile a gather."""
    return matrix.diagonal() if on_host() else matrix.reshape(-1)[:: len(matrix) + 1]


def along(vector: Array, like: Array) -> Array:
    """`vector` with leading axes of length 1, so that it broadcasts with `like` by rank."""
    return vector[(None,) * (like.ndim - vector.ndim) + (...,)]


def divide(top: Array | float, bottom: Array, otherwise: Array | float = 0.0) -> Array:
    """`top / bottom`, or `otherwise` where `bottom` is 0, with finite derivatives there."""
    zero = bottom == 0
    if isinstance(zero, np.bool_) and not zero:
        return top / bottom
    return xp.where(zero, otherwise, top / xp.where(zero, 1, bottom))


def rsqrt(x: Array) -> Array:
    return 1 / xp.sqrt(x)


def power_of_two_above(x: Array) -> Array:
    """A power of two in `(x, 2x]`, and 1 for 0. Scaling by it rounds nothing."""
    info = xp.finfo(x.dtype)
    bits = xp.asarray(x).view(f"int{info.bits}")
    below = (bits >> info.nmant << info.nmant).view(x.dtype)
    return xp.where(below > 0, 2 * below, 1)


def leading_bits(x: Array, bound: Array, bits: int) -> Array:
    """Round `x` to whole multiples of `bound / 2**bits`, for a power of two `bound >= |x|`.

    Products of such numbers, and short sums of those, are exact in floating point
    (Ozaki, Ogita, Oishi and Rump, 2012).
    """
    unit = xp.maximum(bound * 2.0**-bits, xp.finfo(x.dtype).tiny)
    return xp.round(x * (1 / unit)) * unit


class RunningSum(NamedTuple):
    """A sum and the rounding errors of its additions (Knuth's two-sum)."""

    high: Array
    low: Array

    def add(self, term: Array | float, small_term: Array | float = 0.0) -> "RunningSum":
        high = self.high + term
        absorbed = high - self.high
        lost = (self.high - (high - absorbed)) + (term - absorbed)
        return RunningSum(high, self.low + (lost + small_term))

    @property
    def value(self) -> Array:
        return self.high + self.low


def accurate_dot(a: Array, b: Array) -> RunningSum:
    """The dot product over the last axis, to about one and a half times the working precision."""
    digits = xp.finfo(a.dtype).nmant + 1
    a_high, b_high = (leading_bits(x, power_of_two_above(abs(x)), digits // 2) for x in (a, b))
    return accurate_sum(a_high * b_high, a_high * (b - b_high) + (a - a_high) * b)


def accurate_sum(terms: Array, small_terms: Array) -> RunningSum:
    """The sum of both over the last axis, in which only what is small gets rounded."""
    bound = power_of_two_above(xp.sum(abs(terms), axis=-1, keepdims=True))
    high = leading_bits(terms, bound, xp.finfo(terms.dtype).nmant - 1)
    return RunningSum(high.sum(-1), ((terms - high) + small_terms).sum(-1))
