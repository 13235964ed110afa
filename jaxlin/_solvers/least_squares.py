"""Exact ridge and least squares, for K alphas and T targets that share their weights.

Tall data goes through the normal equations and wide data through the kernel. Either answer is
refined against the rows themselves until it stops changing. The objective is quadratic, so what
the last correction gained bounds what is left: that is the gap.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._core.design import Design, block_rows, describe, window
from jaxlin._core.model import Linear
from jaxlin._core.precision import divide, epsilon, inner, least_gap, matmul
from jaxlin._core.rows import fold_blocks, only_if
from jaxlin._solvers import gram as grams
from jaxlin._solvers.factor import Factor, Gram, count_rank
from jaxlin._solvers.gram import CentredRows
from jaxlin._solvers.systems import ByFactor, factorise_for

# Refinement ends when the error left is within this many roundings of the solution.
REFINED = 4.0
# The factor only approximates the Hessian, so its estimate of the gap is multiplied by this.
GAP_SAFETY = 2.0
# Rows in a block of residuals: fewer would make the products inefficient.
LEAST_BLOCK = 512


class System(NamedTuple):
    """A weighted design, factorised for a grid of alphas."""

    design: Design
    weight: Array
    alpha: Array
    rows: CentredRows | None
    """Present for wide data."""
    gram: Gram
    by_factor: ByFactor


def prepare(X: Array, weight: Array, alpha: Array, *, intercept: bool) -> System:
    design = describe(X, weight, intercept=intercept)
    rows = grams.centred_rows(design, weight) if grams.is_wide(X) else None
    gram = grams.column_gram(design, weight) if rows is None else rows.gram()
    return System(design, weight, alpha, rows, gram, factorise_for(gram, alpha))


class Solution(NamedTuple):
    """By lane, `(K, T, ...)`."""

    model: Linear
    objective: Array
    gap: Array
    steps: Array
    rank: Array | None
    beta: Array | None
    """For wide data, the coefficients that make `w` of the rows."""


class _Estimate(NamedTuple):
    theta: Array
    scaled: Array
    """For wide data, `beta / √weight`."""
    objective: Array
    gain: Array
    """What the last correction took off the objective."""
    unreachable: Array
    """What directions lost to rounding might take off it."""


class _Refinement(NamedTuple):
    estimate: _Estimate
    steps: Array
    active: Array


def solve(system: System, factor: Factor, y: Array, max_steps: Array) -> Solution:
    """`y` is `(T, n)`."""
    design, weight, alpha = system.design, system.weight, system.alpha
    eps, total, lanes = epsilon(y.dtype), weight.sum(), (len(alpha), len(y))
    y = jnp.where(weight[None] > 0, y, 0)
    level = inner(y, weight / total) * design.intercept
    targets = jnp.where(weight[None] > 0, y - level[:, None], 0)
    spread, floor = inner(targets**2, weight)[None], objective_floor(y, weight)[None]
    correct = _tall_correction if system.rows is None else _wide_correction

    def refine(state: _Refinement) -> _Refinement:
        new = correct(system, factor, targets, state.estimate)
        rate = divide(new.gain, state.estimate.gain, 1)
        settled = new.gain * rate <= (REFINED * eps) ** 2 * spread
        settled &= new.gain <= REFINED**3 * eps * jnp.maximum(new.objective, floor)
        settled |= ~(rate < 0.25)

        def advance(old: Array, fresh: Array) -> Array:
            return jnp.where(jnp.expand_dims(state.active, range(2, old.ndim)), fresh, old)

        steps = state.steps + state.active
        active = state.active & ~settled & (steps < max_steps)
        return _Refinement(jax.tree.map(advance, state.estimate, new), steps, active)

    zero = jnp.zeros(lanes, y.dtype)
    scaled = jnp.zeros((*lanes, 0 if system.rows is None else len(weight)), y.dtype)
    start = _Estimate(jnp.zeros((*lanes, design.width), y.dtype), scaled, zero, zero, zero)
    # The zero model's residual is the same for every alpha, so one lane's products serve all.
    first = correct(system, factor, targets, start._replace(theta=start.theta[:1]))
    steps = jnp.ones(lanes, jnp.int32)
    state = _Refinement(first, steps, steps < max_steps)
    estimate, steps, _ = lax.while_loop(lambda state: state.active.any(), refine, state)

    theta = estimate.theta
    model = design.to_model(theta, level[None])
    # Rounding the model's bias shifts every residual by the same amount.
    slip = design.bias(design.from_model(model, level[None]) - theta) ** 2 * total
    objective = jnp.maximum(estimate.objective, 0) + slip
    size = total * inner(theta**2, design.extend(design.variance, 1)) + spread
    rounding = 2 * eps * jnp.sqrt(size)
    excess = (jnp.sqrt(GAP_SAFETY * estimate.gain) + rounding) ** 2 + slip + estimate.unreachable
    gap = divide(excess, jnp.maximum(objective, floor)) + least_gap(y.dtype)
    gap = jnp.where(jnp.isfinite(jnp.trace(system.gram.matrix)) & (gap <= 1), gap, 1)
    rank = jnp.broadcast_to(count_rank(system.gram, factor) - design.intercept, lanes)
    if system.rows is None:
        return Solution(model, objective, gap, steps, rank, None)
    return Solution(
        model, objective, gap, steps, rank, system.rows.root[None, None] * estimate.scaled
    )


def objective_floor(y: Array, weight: Array) -> Array:
    """The rounding level of the zero model's objective. A perfect fit's gap is relative to it."""
    return epsilon(y.dtype) * inner(jnp.where(weight[None] > 0, y, 0) ** 2, weight)


def fold_residuals(
    step: Callable[[Any, Array, Array, Array, Array], Any],
    carry: Any,
    system: System,
    y: Array,
    theta: Array,
) -> Any:
    """Call `step(carry, start, rows, weight, residual)` on each block of rows."""
    size = max(block_rows(max(system.design.width, theta[..., 0].size)), LEAST_BLOCK)

    def on_block(carry: Any, start: Array, fresh: Array) -> Any:
        live = lax.dynamic_slice_in_dim(system.weight, start, len(fresh)) > 0
        rows = system.design.block(start, live)
        residual = lax.dynamic_slice_in_dim(y, start, len(fresh), axis=1)[None] - inner(theta, rows)
        return step(carry, start, rows, window(system.weight, start, fresh), residual)

    return fold_blocks(on_block, carry, len(system.weight), size)


def _tall_correction(system: System, factor: Factor, y: Array, old: _Estimate) -> _Estimate:
    theta, alpha = old.theta, system.alpha[:, None]

    def add_block(
        sums: tuple[Array, Array], _: Array, rows: Array, weight: Array, residual: Array
    ) -> tuple[Array, Array]:
        weighted = weight[None, None] * residual
        return sums[0] + matmul(weighted, rows), sums[1] + jnp.sum(weighted * residual, axis=-1)

    pull, loss = fold_residuals(add_block, (0 * theta, 0 * theta[..., 0]), system, y, theta)
    w = theta * system.design.penalised[None, None]
    downhill = pull - alpha[..., None] * w
    step = factor.solve(system.alpha, downhill)
    gain = abs(jnp.sum(step * downhill, axis=-1))
    unreachable = divide(1, alpha) * jnp.sum(inner(downhill, factor.null) ** 2, axis=-1)
    objective = loss + alpha * jnp.sum(w**2, axis=-1) - gain
    return _Estimate(theta + step, old.scaled, objective, gain, unreachable)


def _wide_correction(system: System, factor: Factor, y: Array, old: _Estimate) -> _Estimate:
    design, rows, alpha = system.design, system.rows, system.alpha[:, None]
    assert rows is not None
    w = old.theta[..., : design.features]
    residual = rows.centre(rows.root[None, None] * y[None] - inner(w, rows.Z))
    # Rows that repeat one another but disagree leave a residual that no `w` removes.
    null = jnp.broadcast_to(factor.null_part(residual), old.scaled.shape)
    known = old.scaled - factor.null_part(old.scaled)
    unmet = residual - null - alpha[..., None] * known
    step = rows.centre(factor.solve(system.alpha, unmet))
    w = w + matmul(step, rows.Z)
    scaled = known + step
    gain = jnp.sum(unmet**2, axis=-1)
    objective = jnp.sum(null**2 + (alpha[..., None] * scaled) ** 2, axis=-1) + alpha * jnp.sum(
        w**2, axis=-1
    )

    def measure_unreachable(_: Array) -> Array:
        pull = matmul(null, rows.Z) ** 2
        # A tiny penalty magnifies rounding, so also judge by what one column alone could explain.
        alone = divide(pull, jnp.sum(rows.Z**2, axis=0)[None, None]).max(axis=-1)
        return jnp.minimum(divide(pull.sum(axis=-1), alpha, jnp.inf), len(rows.Z) * alone)

    unreachable = only_if(null.any(), measure_unreachable, 0 * gain)
    theta = design.extend(
        w, inner(y, system.weight / system.weight.sum())[None] - inner(w, rows.offset)
    )
    return _Estimate(
        theta, scaled + divide(1, alpha)[..., None] * null, objective, gain, unreachable
    )
