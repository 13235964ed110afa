"""One step of iterative refinement for ridge: the residual from the rows, then a solve."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import only_if, take_slice
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul
from jaxlin._arrays.rows import fold_blocks
from jaxlin._core.design import Design, block_rows, window
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.iterative import IterativeFactor
from jaxlin._engine.ridge.system import System

# A gain within this many roundings of the objective is not worth another step.
NEGLIGIBLE = 256.0
# Rows in a block of residuals: fewer would make the products inefficient.
LEAST_BLOCK = 512


class Estimate(NamedTuple):
    theta: Array
    scaled: Array
    """For wide data, `beta / √weight`."""
    objective: Array
    gain: Array
    """What the last correction took off the objective."""
    unreachable: Array
    """What directions lost to rounding might take off it."""


def objective_floor(y: Array, weight: Array) -> Array:
    """The rounding level of the zero model's objective. A perfect fit's gap is relative to it."""
    return epsilon(y.dtype) * inner(xp.where(weight[None] > 0, y, 0) ** 2, weight)


def fold_residuals(
    step: Callable[[Any, Array, Array, Array, Array], Any],
    carry: Any,
    design: Design,
    y: Array,
    weight: Array,
    theta: Array,
) -> Any:
    """Call `step(carry, start, rows, weight, residual)` on each block of one device's rows."""
    size = max(block_rows(max(design.width, theta[..., 0].size)), LEAST_BLOCK)

    def on_block(carry: Any, start: Array, fresh: Array) -> Any:
        rows = design.block(start, take_slice(weight, start, len(fresh)) > 0)
        residual = take_slice(y, start, len(fresh), axis=1)[None] - inner(theta, rows)
        return step(carry, start, rows, window(weight, start, fresh), residual)

    return fold_blocks(on_block, carry, len(weight), size)


def _tall_correction(
    system: System, factor: Factor, y: Array, old: Estimate, *, at_zero: bool = False
) -> Estimate:
    theta, alpha = old.theta, system.alpha[:, None]

    def add_block(
        sums: tuple[Array, Array], _: Array, rows: Array, weight: Array, residual: Array
    ) -> tuple[Array, Array]:
        weighted = weight[None, None] * residual
        return sums[0] + matmul(weighted, rows), sums[1] + xp.sum(weighted * residual, axis=-1)

    if at_zero:
        # One plain product serves all alphas. Refinement removes its extra rounding.
        weighted = system.weight[None] * y
        pull, loss = system.design.combine(weighted)[None], xp.sum(weighted * y, axis=-1)[None]
    else:
        add_rows = partial(fold_residuals, add_block, theta=theta)
        pull, loss = system.design.fold(add_rows, (0 * theta, 0 * theta[..., 0]), y, system.weight)
    w = theta * system.design.penalised[None, None]
    downhill = pull - alpha[..., None] * w
    step = factor.solve(system.alpha, downhill)
    gain = abs(xp.sum(step * downhill, axis=-1))
    lost = xp.sum(inner(downhill, factor.null) ** 2, axis=-1)
    unreachable = xp.where(factor.murky, divide(lost, alpha, xp.inf), 0)
    objective = loss + alpha * xp.sum(w**2, axis=-1) - gain
    return Estimate(theta + step, old.scaled, objective, gain, unreachable)


def _wide_correction(
    system: System, factor: Factor, y: Array, old: Estimate, *, at_zero: bool = False
) -> Estimate:
    design, rows, alpha = system.design, system.rows, system.alpha[:, None]
    assert rows is not None
    w = old.theta[..., : design.features]
    residual = rows.centre(rows.root[None, None] * y[None] - (0 if at_zero else rows.scores(w)))
    # Rows that repeat one another but disagree leave a residual that no `w` removes.
    null = xp.broadcast_to(factor.null_part(residual), old.scaled.shape)
    known = old.scaled if at_zero else old.scaled - factor.null_part(old.scaled)
    unmet = residual - null - alpha[..., None] * known
    step = rows.centre(factor.solve(system.alpha, unmet))
    w = w + rows.combine(step)
    scaled = known + step
    gain = xp.sum(unmet**2, axis=-1)
    objective = xp.sum(null**2 + (alpha[..., None] * scaled) ** 2, axis=-1) + alpha * xp.sum(
        w**2, axis=-1
    )

    def measure_unreachable(_: Array) -> Array:
        pull = rows.combine(null) ** 2
        # Large columns can drown small ones, so see what any one column could still explain.
        alone = divide(pull, system.weight.sum() * design.variance[None, None]).max(axis=-1)
        bound = divide(pull.sum(axis=-1), alpha, xp.inf)
        return xp.where(factor.murky, bound, xp.minimum(bound, len(rows.root) * alone))

    unreachable = only_if(null.any(), measure_unreachable, 0 * gain)
    theta = _with_bias(system, y, w)
    return Estimate(
        theta, scaled + divide(1, alpha)[..., None] * null, objective, gain, unreachable
    )


def _iterative_correction(
    system: System, factor: IterativeFactor, y: Array, old: Estimate, *, at_zero: bool = False
) -> Estimate:
    """A solve is costly here, so lanes that are good enough take no step."""
    design, rows, weight, alpha = (
        system.design,
        system.rows,
        system.weight[None, None],
        system.alpha[:, None],
    )
    eps, w = epsilon(y.dtype), old.theta[..., : design.features]
    residual = y[None] if at_zero else xp.where(weight > 0, y[None] - design.scores(old.theta), 0)
    objective = xp.sum(weight * residual**2, axis=-1) + alpha * xp.sum(w**2, axis=-1)
    if rows is None:
        unmet = design.combine(weight * residual) - alpha[..., None] * design.extend(w, 0)
        # The penalty bounds the curvature from below, as far as rounding lets a direction exist.
        least = design.extend(alpha + eps * weight.sum() * design.variance[None], weight.sum())
        gain = xp.sum(divide(unmet**2, least[:, None]), axis=-1)
    else:
        unmet = rows.root[None, None] * residual - alpha[..., None] * old.scaled
        gain = xp.sum(unmet**2, axis=-1)
        unmet = rows.centre(unmet)
    needed = gain > NEGLIGIBLE * eps * xp.maximum(
        objective, objective_floor(y, system.weight)[None]
    )
    if at_zero and rows is not None:
        step = factor.solve_together(system.alpha, unmet[:1])
    else:
        # A later correction is small already, and needs fewer digits.
        factor = factor if at_zero else factor._replace(error=factor.error**0.4)
        step = factor.solve(system.alpha, xp.where(needed[..., None], unmet, 0))
    if rows is None:
        return Estimate(old.theta + step, old.scaled, objective, gain, old.unreachable)
    theta = _with_bias(system, y, w + rows.combine(step))
    return Estimate(theta, old.scaled + rows.centre(step), objective, gain, old.unreachable)


def _with_bias(system: System, y: Array, w: Array) -> Array:
    assert system.rows is not None
    mean = inner(y, system.weight / system.weight.sum())[None]
    return system.design.extend(w, mean - inner(w, system.rows.offset))


def for_system(system: System) -> Callable[..., Estimate]:
    if system.gram is None:
        return _iterative_correction
    return _tall_correction if system.rows is None else _wide_correction
