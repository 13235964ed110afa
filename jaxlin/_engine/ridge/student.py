"""Student's distribution: SciPy's on the host. JAX has neither its quantiles nor its tails."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betainc, ndtr, ndtri

from jaxlin._arrays.control import fori_loop
from jaxlin._arrays.lazy import special
from jaxlin._arrays.namespace import on_host
from jaxlin._arrays.precision import epsilon


def quantile(level: float, freedom: Array) -> Array:
    """The `t` that Student's distribution stays within, in magnitude, with probability `level`."""
    if on_host():
        return -special.stdtrit(freedom, (1 - level) / 2)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(bracket[0] * bracket[1])
        low = betainc(freedom / 2, 0.5, freedom / (freedom + middle**2)) > 1 - level
        return jnp.where(low, middle, bracket[0]), jnp.where(low, bracket[1], middle)

    searched = fori_loop(
        0, 64, halve, (jnp.full_like(freedom, 1e-9), jnp.full_like(freedom, 1e15))
    )[0]
    # With many degrees of freedom `betainc` loses digits, and Fisher's expansion has them all.
    z = -ndtri(jnp.asarray((1 - level) / 2, freedom.dtype))
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    expanded = z + (terms[0] + (terms[1] + terms[2] / freedom) / freedom) / freedom
    return jnp.where(_is_many(freedom), expanded, searched)


def p_value(t: Array, freedom: Array) -> Array:
    """The probability of a magnitude beyond that of `t`."""
    if on_host():
        return 2 * special.stdtr(freedom, -abs(t))
    # Each side of the beta function keeps the digits that the other's argument rounds away.
    ratio, half, small = t**2 / freedom, freedom / 2, abs(t) < 1
    a, b = jnp.where(small, 0.5, half), jnp.where(small, half, 0.5)
    tail = betainc(a, b, jnp.where(small, ratio, 1) / (1 + ratio))
    # Hill's (1970) transformation to a normal deviate.
    y, scale = (freedom - 0.5) * jnp.log1p(ratio), 48 * (freedom - 0.5) ** 2
    last = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + scale)
    z = jnp.where(jnp.isinf(y), y, ((last + y + 3) / scale + 1) * jnp.sqrt(y))
    return jnp.where(_is_many(freedom), 2 * ndtr(-z), jnp.where(small, 1 - tail, tail))


def _is_many(freedom: Array) -> Array:
    return freedom > epsilon(freedom.dtype) ** -0.25
