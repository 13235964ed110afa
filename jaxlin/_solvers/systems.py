"""The linear systems behind ridge fits and all derivatives, solved for many alphas at once.

With rows `Z = [X - shift, 1]`, weights `S` and `theta = (w; b)`, there are two:

    normal:   (Zᵀ S Z + alpha · penalised) theta = g
    saddle:   penalised · theta - Zᵀ beta = g,    Z theta + alpha S⁻¹ beta = h

The saddle form suits wide data, and holds at `alpha = 0`, where the rows become constraints.
Arrays are `(K, T, ·)`: K alphas and T right-hand sides.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._core.design import Design
from jaxlin._core.precision import along, divide, inner, matmul
from jaxlin._solvers.factor import Factor, Gram, factorise
from jaxlin._solvers.gram import CentredRows

Result = TypeVar("Result")
ByFactor = Callable[[Callable[[Factor], Any]], Any]
"""Runs a function of a factor, and returns each alpha's results from a factor that serves it."""


def factorise_for(gram: Gram, alpha: Array) -> ByFactor:
    """One factorisation serves all alphas, unless they and `G`'s spectrum both span more
    decades than the float type resolves. Then the larger alphas get another."""
    if len(alpha) == 1:
        only = factorise(gram, alpha[0], many=False)
        return lambda work: work(only)

    def run(work: Callable[[Factor], Result]) -> Result:
        def band(pending: Array) -> tuple[Array, Result]:
            factor = factorise(gram, jnp.where(pending, alpha, jnp.inf).min(), many=True)
            return pending & (factor.serves(alpha) | (alpha == factor.alpha)), work(factor)

        def next_band(carry: tuple[Array, Result]) -> tuple[Array, Result]:
            pending, results = carry
            served, new = band(pending)

            def merge(old: Array, fresh: Array) -> Array:
                return jnp.where(jnp.expand_dims(served, range(1, old.ndim)), fresh, old)

            return pending & ~served, jax.tree.map(merge, results, new)

        everything = jnp.ones(len(alpha), bool)
        shapes = jax.eval_shape(band, everything)[1]
        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        return lax.while_loop(lambda carry: carry[0].any(), next_band, (everything, blank))[1]

    return run


def solve_normal(design: Design, factor: Factor, alpha: Array, g: Array) -> Array:
    """The normal system. Its null space counts only where `alpha` is positive."""
    null = factor.null_part(g)
    outside = factor.solve(alpha, g - along(design.penalised, null) * null)
    return outside + divide(1, alpha)[:, None, None] * null


class Saddle(NamedTuple):
    theta: Array
    beta: Array


def solve_wide_saddle(
    design: Design, rows: CentredRows, factor: Factor, alpha: Array, g: Array, h: Array
) -> Saddle:
    """The saddle system, through the kernel `Z Zᵀ`."""
    total, root = jnp.sum(rows.root**2), rows.root[None, None]
    pull = design.bias(g)[..., None]
    free = g[..., : design.features] - pull * rows.offset[None, None]
    wanted = rows.centre(root * h - inner(free, rows.Z))
    null = factor.null_part(wanted)
    scaled = rows.centre(factor.solve(alpha, wanted - null))
    w = free + matmul(scaled, rows.Z)
    bias = (inner(h, rows.root**2) + alpha[:, None] * pull[..., 0]) / total - inner(w, rows.offset)
    # Rows that repeat one another but disagree have duals that cancel in `w`.
    scaled += divide(1, alpha)[:, None, None] * null
    return Saddle(design.extend(w, bias), root * (scaled - pull * root / total))


def solve_tall_constraints(
    design: Design, weight: Array, factor: Factor, g: Array, h: Array
) -> Saddle:
    """The saddle system at `alpha = 0`. Rows that repeat share their dual by weight."""
    zero = jnp.zeros(1, g.dtype)
    theta = factor.solve(zero, design.combine(along(weight, h) * h)) + factor.null_part(g)
    unmet = factor.solve(zero, along(design.penalised, g) * theta - g)
    return Saddle(
        theta, jnp.where(along(weight, h) > 0, along(weight, h) * design.scores(unmet), 0)
    )
