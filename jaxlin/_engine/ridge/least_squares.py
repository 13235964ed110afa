"""Exact ridge and least squares from one factor, for K alphas and T targets.

Tall data goes through the normal equations and wide data through the kernel. Either answer is
refined against the rows themselves until it stops changing. The objective is quadratic, so what
the last correction gained bounds what is left: with an allowance for rounding, that is the gap.
A small gap says little of `w` along the weak directions, so its error is estimated apart.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import select_lanes, while_loop
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import diagonal, divide, epsilon, least_gap, short_sum, sum_squares
from jaxlin._core.model import Linear
from jaxlin._engine.linear.factor import CHOLESKY_ERROR, RANK_ROUNDINGS, Factor, count_rank
from jaxlin._engine.linear.kernel import over_scale
from jaxlin._engine.linear.systems import AnyFactor
from jaxlin._engine.ridge.corrections import (
    NEGLIGIBLE,
    W_TOLERANCE,
    Estimate,
    correct,
    step_rounding,
)
from jaxlin._engine.ridge.rounding import round_model
from jaxlin._engine.ridge.system import Centred, System

# Estimates of rounding are multiplied by this before they are relied on.
SAFETY = 2.0
# An entry of the normal equations is a long sum, and may be off by this many roundings.
ROUNDINGS = 32.0


class Solution(NamedTuple):
    """By lane, `(K, T, ...)`."""

    model: Linear
    objective: Array
    gap: Array
    steps: Array
    rank: Array | None
    accurate: Array
    """Whether `w` is near the optimum's, and `extra` can be trusted."""
    extra: Any = None
    """Whatever else the caller takes from the same factor."""


class Conditioning(NamedTuple):
    """How a factor magnifies rounding, by alpha: `(K, 1)` or `(K, T)`."""

    condition: Array
    """The trace of the inverse, for unit columns."""
    softness: Array
    """The trace of the inverse: how far a change of the objective can move `w`."""
    error: Array
    """About the share of a solve that is wrong."""


def conditioning(system: System, factor: Factor) -> Conditioning:
    gram, alpha, eps = system.gram, system.strength, epsilon(system.alpha.dtype)
    assert gram is not None
    weights = gram.penalised, gram.penalty, gram.squares, gram.cancelled + 0 * gram.penalty
    softness, held, condition, cancelled = xp.unstack(
        factor.trace(alpha, xp.stack(weights)), axis=-1
    )
    condition = condition + alpha * held
    squared = eps * condition + cancelled
    error = xp.where(factor.from_rows, RANK_ROUNDINGS * eps * xp.sqrt(condition), squared)
    error = xp.where(factor.error <= CHOLESKY_ERROR, error + factor.spectrum_error(alpha), xp.inf)
    if system.rows is not None:
        softness = softness * system.stretch
    if system.rows is not None and (free := system.rows.free) is not None:
        softness += sum_squares(free.inverse).sum()
        condition += free.condition
        # Only care in float64 can tell dependent columns from those that differ by a rounding.
        unsure = system.quick or alpha.dtype.itemsize < 8
        error += xp.where(unsure & free.dependent, xp.inf, free.error)
    return Conditioning(condition, softness, error)


def refine(
    system: System, factor: AnyFactor, y: Centred, max_steps: Array
) -> tuple[Estimate, Array]:
    """The optimum, and the steps taken. A quick attempt trusts a factor that is good enough."""
    dtype, features = system.alpha.dtype, system.design.features
    eps = epsilon(answer_type(dtype) if system.quick else dtype)
    spread, floor = y.spread[None], y.floor[None]

    def step(state: tuple[Estimate, Array, Array]) -> tuple[Estimate, Array, Array]:
        old, steps, active = state
        new = correct(system, factor, y, old)
        rate = xp.minimum(divide(new.gain, old.gain, 1), 1)
        settled = new.gain * rate <= (4 * eps) ** 2 * spread
        settled &= new.gain <= NEGLIGIBLE * eps * xp.maximum(new.objective, floor)
        settled &= new.moved <= (W_TOLERANCE / 2) ** 2 * sum_squares(new.theta[..., :features])
        settled |= ~(rate < 0.25) & (steps > 1)
        steps = xp.where(active, steps + 1, steps)
        return select_lanes(active, new, old), steps, active & ~settled & (steps < max_steps)

    first = correct(system, factor, y, None)
    steps = xp.ones(first.gain.shape, xp.int32)
    active = steps < max_steps
    if isinstance(factor, Factor):
        _, softness, error = conditioning(system, factor)
        active &= xp.isfinite(error)
        # XLA's sums over all rows lose more than the host's, which adds up blocks in float64.
        if system.quick and (on_host() or system.rows is not None):
            left = (SAFETY * error + ROUNDINGS * system.eps) ** 2 * spread
            if system.rows is not None:
                left += step_rounding(system, first.scaled)
            # Traces count every direction, and errors add up only as their squares.
            enough, excess = eps**0.6, factor.basis.shape[1] ** 0.5
            lost, moved = 8 * left, softness * left / excess
            if system.rows is None:
                # Without the residuals, the objective is a difference that can cancel.
                assert system.gram is not None
                size = sum_squares(first.theta, system.gram.squares) + spread
                lost += ROUNDINGS * system.eps * size
            sure = (error**2 <= enough**2 * excess) & (
                moved <= (W_TOLERANCE / 2) ** 2 * first.moved
            )
            sure &= lost <= enough * xp.maximum(first.objective, floor)
            gain, moved = select_lanes(sure, (left, moved), (first.gain, first.moved))
            first, active = first._replace(gain=gain, moved=moved), active & ~sure
    return while_loop(lambda state: state[2].any(), step, (first, steps, active))[:2]


def certify(
    system: System, factor: AnyFactor, y: Centred, estimate: Estimate, steps: Array
) -> Solution:
    design, weight, alpha = system.design, system.weight, system.strength
    eps, total, theta = epsilon(alpha.dtype), weight.sum(), estimate.theta
    objective = xp.maximum(estimate.objective, 0)
    reference = xp.maximum(objective, y.floor[None])
    lengths = total * design.extend(design.variance, 1)
    size = sum_squares(theta, lengths) + y.spread[None]
    model, cost, added, moved = round_model(system, theta, y.level, size, reference)

    # Residuals are rounded, and so is their product with the rows: the gradient, or a wide `w`.
    noise, drift, rank = size, xp.zeros_like(size), None
    if system.rows is not None:
        drift = sum_squares(_outside_null(system, factor, estimate.scaled), _row_lengths(system))
        if system.rows.free is not None:
            noise = noise + system.rows.free.condition * objective
    softness: Any = 0.0
    if isinstance(factor, Factor):
        assert system.gram is not None
        condition, softness, error = conditioning(system, factor)
        noise = noise if system.rows is not None else noise + condition * objective
        # Where the factor has failed, or its last step was large, nothing is known.
        known = xp.isfinite(error) & (estimate.gain <= CHOLESKY_ERROR * reference)
        noise = xp.where(known, noise, xp.inf)
        rank = count_rank(system.gram._replace(noise=system.input_noise), factor)
        rank = xp.broadcast_to(rank - int(design.intercept), size.shape)
    parts = SAFETY * estimate.gain, (SAFETY * eps) ** 2 * (noise + alpha * drift), cost
    excess = (sum(map(xp.sqrt, parts)) + SAFETY * xp.sqrt(estimate.unreachable)) ** 2
    gap = divide(excess, reference, xp.where(excess == 0, 0, 1)) + least_gap(alpha.dtype)

    # Each row is rounded on its own, so a direction takes about one row's share of the noise.
    stray = (SAFETY * eps) ** 2 * (softness * noise * weight.max() / total + system.stretch * drift)
    distance = estimate.moved + moved + stray + system.stretch * divide(estimate.unreachable, alpha)
    accurate = is_accurate(system, y, model, distance)
    return Solution(model, objective + added, xp.where(gap <= 1, gap, 1), steps, rank, accurate)


def is_accurate(system: System, y: Centred, model: Linear, distance: Array) -> Array:
    """Whether this squared distance is small beside `w`, or, for a `w` of zero, beside `y`."""
    reach = system.weight.sum() * short_sum(system.design.variance)
    eps, least = epsilon(answer_type(distance.dtype)), least_gap(distance.dtype)
    invisible = distance * reach <= ((8 * least) ** 2 * y.spread + eps * y.floor / 16)[None]
    return xp.isfinite(distance) & (invisible | (distance <= W_TOLERANCE**2 * sum_squares(model.w)))


def _outside_null(system: System, factor: AnyFactor, scaled: Array) -> Array:
    return scaled if system.quick else scaled - factor.null_part(scaled)


def _row_lengths(system: System) -> Array:
    """The squared lengths of the weighted rows, as their products see them."""
    assert system.rows is not None
    design, kernel = system.design, system.rows.kernel
    shift = over_scale(design.shift**2, design.scale).sum()
    uncentred = shift if kernel is None or kernel.rows is None else 0
    own = design.variance.sum() if kernel is None else diagonal(kernel.products)
    return system.weight * (own + uncentred)
