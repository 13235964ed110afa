"""The linear systems behind ridge fits and all derivatives, solved for many alphas at once.

With rows `Z = [X - shift, 1]`, weights `S` and `theta = (w; b)`, there are two:

    normal:   (Zᵀ S Z + alpha · penalty) theta = g
    saddle:   penalty · theta - Zᵀ beta = g,    Z theta + alpha S⁻¹ beta = h

The saddle form suits wide data, and holds at `alpha = 0`, where the rows become constraints.
Arrays are `(K, T, ·)`: K alphas and T right-hand sides.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along, divide, inner, matmul
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import Factor, by_lane
from jaxlin._engine.linear.iterative import IterativeFactor
from jaxlin._engine.linear.kernel import CentredRows, over_scale

AnyFactor = Factor | IterativeFactor


def solve_normal(design: Design, factor: AnyFactor, alpha: Array, g: Array) -> Array:
    """The normal system. Its null space counts only where `alpha` is positive."""
    null = factor.null_part(g)
    outside = factor.solve(alpha, g - along(design.penalised, null) * null)
    return outside + divide(1, alpha)[:, None, None] * null


class Saddle(NamedTuple):
    theta: Array
    beta: Array


def solve_tall_saddle(
    design: Design, weight: Array, factor: AnyFactor, alpha: Array, g: Array, h: Array
) -> Saddle:
    """The saddle system for `alpha · beta` and `alpha · g`, outside the null space."""
    weight = along(weight, h)
    # The bias takes up a constant, whose products with uncentred columns would swamp the rest.
    level = xp.sum(weight * h, axis=-1, keepdims=True) / weight.sum() if design.intercept else 0
    theta = factor.solve(alpha, g + design.combine(weight * (h - level)))
    beta = xp.where(weight > 0, weight * (h - level - design.scores(theta)), 0)
    return Saddle(theta + level * along(1 - design.penalised, theta), beta)


def solve_wide_saddle(
    design: Design, rows: CentredRows, factor: AnyFactor, alpha: Array, g: Array, h: Array
) -> Saddle:
    """The saddle system, through the kernel `Z Zᵀ`."""
    total, root = xp.sum(rows.root**2), rows.root[None, None]
    pull = design.bias(g)[..., None]
    slope = g[..., : design.features] - pull * rows.offset[None, None]
    free, strength = over_scale(slope, design.scale), by_lane(alpha)[..., None]
    if rows.free is not None:
        # Like the bias, each unpenalised column fixes one part of the duals.
        fixed = -matmul(inner(slope, rows.free.inverse), rows.free.basis)
        free += rows.whole.combine(fixed)
    # Scores have no part in the null space but their rounding, which a small alpha would magnify.
    null = factor.null_part(rows.centre(root * h))
    scaled = rows.centre(factor.solve(alpha, rows.centre(root * h - null - rows.scores(free))))
    w = free + rows.combine(scaled)
    if rows.free is not None:
        w, scaled = w + rows.complete(w, root * h - strength * fixed)[0], scaled + fixed
    bias = (inner(h, rows.root**2) + (strength * pull)[..., 0]) / total - inner(w, rows.offset)
    # Rows that repeat one another but disagree have duals that cancel in `w`.
    scaled += divide(1, strength) * null
    return Saddle(design.extend(w, bias), root * (scaled - pull * root / total))


def solve_tall_constraints(
    design: Design, weight: Array, factor: Factor, g: Array, h: Array
) -> Saddle:
    """The saddle system at `alpha = 0`. Rows that repeat share their dual by weight."""
    zero = xp.zeros(1, g.dtype)
    theta = factor.solve(zero, design.combine(along(weight, h) * h)) + factor.null_part(g)
    unmet = factor.solve(zero, along(design.penalised, g) * theta - g)
    return Saddle(theta, xp.where(along(weight, h) > 0, along(weight, h) * design.scores(unmet), 0))
