"""One step of iterative refinement for ridge: the residual from the rows, then a solve.

Each takes the last estimate, or None to start from zero.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import only_if, take_slice
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul, short_sum, sum_squares
from jaxlin._arrays.rows import fold_blocks
from jaxlin._core.design import Design, block_rows, window
from jaxlin._engine.linear.factor import CLEAR_RANK, RANK_ROUNDINGS, Factor
from jaxlin._engine.linear.iterative import IterativeFactor, least_curvature
from jaxlin._engine.linear.kernel import over_scale
from jaxlin._engine.ridge.system import Centred, System

# A gain within this many roundings of the objective is not worth another step.
NEGLIGIBLE = 256.0
# A lane's `w` is accurate if its estimated error is within this share of its length.
W_TOLERANCE = 3e-3
# Rows in a block of residuals: fewer would make the products inefficient.
LEAST_BLOCK = 512


class Estimate(NamedTuple):
    theta: Array
    scaled: Array
    """For wide data, `beta / √weight`."""
    objective: Array
    gain: Array
    """What the last correction took off the objective."""
    moved: Array
    """The squared distance by which it moved `w`."""
    unreachable: Array
    """What directions lost to rounding might take off the objective."""


def fold_residuals(
    step: Callable[[Any, Array, Array, Array, Array], Any],
    carry: Any,
    design: Design,
    y: Array,
    weight: Array,
    theta: Array,
    *,
    narrow: bool = False,
) -> Any:
    """Call `step(carry, start, rows, weight, residual)` on each block of one device's rows."""
    size = block_rows(max(design.width, theta[..., 0].size))
    # A few lanes are limited by memory, so their blocks must stay in the cache.
    size = size if on_host() and theta[..., 0].size < 16 else max(size, LEAST_BLOCK)
    theta = theta.astype(design.X.dtype) if narrow else theta

    def on_block(carry: Any, start: Array, fresh: Array) -> Any:
        rows = design.block(start, take_slice(weight, start, len(fresh)) > 0, narrow=narrow)
        targets = xp.asarray(take_slice(y, start, len(fresh), axis=1), rows.dtype)
        return step(
            carry, start, rows, window(weight, start, fresh), targets[None] - inner(theta, rows)
        )

    return fold_blocks(on_block, carry, len(weight), size)


def _takes_null_as_exact(system: System, alpha: Array) -> Array:
    """Whether a direction that shows no sign of being real counts as exactly null.

    Float32 hides directions that are real in the data, and a positive alpha gives those a weight.
    """
    return (alpha == 0) | (system.weight.dtype.itemsize == 8)


def _tall_correction(system: System, factor: Factor, y: Centred, old: Estimate | None) -> Estimate:
    design, alpha = system.design, system.strength

    def add_block(
        sums: tuple[Array, Array], _: Array, rows: Array, weight: Array, residual: Array
    ) -> tuple[Array, Array]:
        weighted = weight[None, None] * residual
        return sums[0] + matmul(weighted, rows), sums[1] + xp.sum(weighted * residual, axis=-1)

    if old is None:
        assert system.pull is not None
        downhill, objective = system.pull[None], y.spread[None]
    else:
        add_rows = partial(fold_residuals, add_block, theta=old.theta)
        zeros = xp.zeros_like(old.theta), xp.zeros_like(old.gain)
        pull, loss = design.fold(add_rows, zeros, y.y, system.weight)
        downhill = pull - alpha[..., None] * (old.theta * design.penalty[None, None])
        objective = loss + alpha * sum_squares(old.theta, design.penalty)
    step = factor.solve(system.alpha, downhill)
    gain = abs(xp.vecdot(step, downhill) if on_host() else short_sum(step * downhill))

    def measure_unreachable(_: Array) -> Array:
        assert system.gram is not None
        share = xp.sqrt(system.weight.max() / system.weight.sum())
        rounding = (2 * epsilon(alpha.dtype)) ** 2 * share * system.gram.squares
        noise = inner(factor.null**2, rounding + system.gram.noise)
        noise = xp.sqrt(xp.maximum(objective, y.floor[None])[..., None] * noise[None, None])
        slope = abs(inner(downhill, factor.null))
        unseen = (slope <= noise).all(axis=-1) & (factor.null_error <= CLEAR_RANK)
        bound = divide(sum_squares(slope + noise), alpha, xp.inf)
        if design.scale is not None:
            # No penalty limits what a hidden direction among unpenalised columns could gain.
            free = xp.where((design.penalty == 0) & (system.gram.squares > 0), design.metric, 0)
            bound = xp.where(inner(factor.null_squares, free) > 0.5, xp.inf, bound)
        return xp.where(unseen & _takes_null_as_exact(system, alpha), 0, bound)

    if system.quick:
        # Only a column whose squares are all zero is null here, and they may have underflowed.
        lost = short_sum(abs(factor.null_part(downhill))) > 0
        unreachable = xp.where(lost, xp.inf, xp.zeros_like(gain))
    else:
        unreachable = only_if(factor.singular, measure_unreachable, xp.zeros_like(gain))
    theta, moved = (
        step if old is None else old.theta + step,
        sum_squares(step[..., : design.features]),
    )
    return Estimate(theta, step[..., :0], objective - gain, gain, moved, unreachable)


def _wide_correction(system: System, factor: Factor, y: Centred, old: Estimate | None) -> Estimate:
    design, rows, alpha = system.design, system.rows, system.strength
    assert rows is not None
    target = residual = rows.root[None, None] * y.y[None]
    if old is not None:
        residual = residual - rows.scores(old.theta[..., : design.features])
    unmet = rows.centre(residual)
    known: Any = 0 if old is None else old.scaled
    if system.quick:
        null = xp.zeros_like(unmet)
    else:
        # Rows that repeat one another but disagree leave a residual that no `w` removes.
        null = factor.null_part(unmet)
        known = known if old is None else known - factor.null_part(known)
        unmet -= null
    unmet = unmet if old is None else unmet - alpha[..., None] * known
    step = rows.centre(factor.solve(system.alpha, unmet))
    scaled, change = known + step, rows.combine(step)
    w = change if old is None else old.theta[..., : design.features] + change
    left = sum_squares(null)
    objective = left + alpha * (alpha * sum_squares(scaled) + sum_squares(w, design.scale))
    gain = sum_squares(unmet) + xp.zeros_like(objective)
    if rows.free is not None:
        rest, saved = rows.complete(w, target)
        w, change, gain = w + rest, change + rest, gain + saved

    def measure_unreachable(_: Array) -> Array:
        slope = rows.combine(null) ** 2 * design.penalty[None, None, : design.features]
        lengths = system.weight.sum() * over_scale(design.variance, design.scale)
        # Large columns can drown small ones, so see what any one column could still explain.
        alone = divide(slope, lengths[None, None]).max(axis=-1)
        eps = xp.where(alpha == 0, epsilon(answer_type(alpha.dtype)), epsilon(alpha.dtype))
        unseen = alone <= eps * xp.maximum(left, y.floor[None])
        unseen &= factor.null_error <= CLEAR_RANK
        noise = epsilon(alpha.dtype) * xp.sqrt(left * lengths.sum() / len(rows.root))
        bound = xp.minimum(divide((xp.sqrt(slope.sum(axis=-1)) + noise) ** 2, alpha, xp.inf), left)
        return xp.where(unseen & _takes_null_as_exact(system, alpha), 0, bound)

    if system.quick:
        # Only a row whose squares are all zero is null here.
        unreachable = sum_squares(unmet, factor.null) + xp.zeros_like(gain)
    else:
        unreachable = only_if(null.any(), measure_unreachable, xp.zeros_like(gain))
        scaled += divide(1, alpha)[..., None] * null
        gain += step_rounding(system, step)
    theta = _with_bias(system, y, w)
    return Estimate(theta, scaled, objective, gain, sum_squares(change), unreachable)


def step_rounding(system: System, step: Array) -> Array:
    """The squared residual that a wide step's own rounding leaves, which only the next can show."""
    assert system.gram is not None
    lengths = RANK_ROUNDINGS * system.eps * system.gram.squares
    return short_sum(lengths) * sum_squares(step, lengths)


def _iterative_correction(
    system: System, factor: IterativeFactor, y: Centred, old: Estimate | None
) -> Estimate:
    """A solve is costly here, so lanes that are good enough take no step."""
    design, rows, alpha = system.design, system.rows, system.alpha[:, None]
    weight, eps = system.weight[None, None], epsilon(answer_type(alpha.dtype))
    if old is None:
        residual, lanes = y.y[None], (len(alpha), len(y.y))
        theta = xp.zeros((*lanes, design.width), alpha.dtype)
        scaled = xp.zeros((*lanes, 0 if rows is None else len(rows.root)), alpha.dtype)
    else:
        theta, scaled = old.theta, old.scaled
        residual = xp.where(weight > 0, y.y[None] - design.scores(theta), 0)
    w = theta[..., : design.features]
    objective = sum_squares(residual, system.weight) + alpha * sum_squares(w, design.scale)
    if rows is None:
        unmet = design.combine(weight * residual) - alpha[..., None] * (
            theta * design.penalty[None, None]
        )
        least = least_curvature(design, system.weight, system.alpha)
        gain = xp.sum(unmet**2 / least[:, None], axis=-1)
        slack = (unmet[..., : design.features] * divide(1, alpha)[..., None]) ** 2
        distance = system.stretch * over_scale(slack, design.scale).sum(axis=-1)
    else:
        unmet = rows.root[None, None] * residual - alpha[..., None] * scaled
        gain, unmet = sum_squares(unmet), rows.centre(unmet)
        distance = divide(gain, 4 * alpha)
    needed = gain > NEGLIGIBLE * eps * xp.maximum(objective, y.floor[None])
    needed |= (alpha == 0) | (distance > (W_TOLERANCE / 2) ** 2 * sum_squares(w))
    if design.scale is not None:
        needed |= (design.scale == 0).any()
    if on_host() and old is not None and not needed.any():
        return Estimate(theta, scaled, objective, gain, distance, xp.zeros_like(gain))
    if old is None and rows is not None:
        step = factor.solve_together(system.alpha, unmet[:1], _allowed_residual)
    else:
        # A later correction is small already, and needs fewer digits.
        factor = factor if old is None else factor._replace(error=factor.error**0.4)
        step = factor.solve(system.alpha, xp.where(needed[..., None], unmet, 0))
    if rows is None:
        theta, change = theta + step, step[..., : design.features]
    else:
        scaled, change = scaled + rows.centre(step), rows.combine(step)
        theta = _with_bias(system, y, change if old is None else w + change)
    moved = xp.maximum(distance, sum_squares(change))
    return Estimate(theta, scaled, objective, gain, moved, xp.zeros_like(gain))


def _allowed_residual(alpha: Array, objective: Array, squared_w: Array) -> Array:
    """On the rows' side, the squared residual that would need no correction."""
    eps = epsilon(answer_type(objective.dtype))
    return xp.minimum(NEGLIGIBLE * eps * objective, alpha * W_TOLERANCE**2 * squared_w)


def _with_bias(system: System, y: Centred, w: Array) -> Array:
    assert system.rows is not None
    mean = inner(y.y, system.weight / system.weight.sum())[None]
    return system.design.extend(w, mean - inner(w, system.rows.offset))


def correct(system: System, factor: Any, y: Centred, old: Estimate | None) -> Estimate:
    if system.gram is None:
        return _iterative_correction(system, factor, y, old)
    return (_tall_correction if system.rows is None else _wide_correction)(system, factor, y, old)
