"""Whether a lane of ridge will have accurate derivatives, in the float type at hand."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._arrays.matrix import combine_rows, times_rows
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import divide, epsilon, inner, short_sum, sum_squares
from jaxlin._core.model import Linear
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.kernel import over_scale
from jaxlin._engine.linear.systems import AnyFactor
from jaxlin._engine.ridge.corrections import W_TOLERANCE, Estimate
from jaxlin._engine.ridge.lagrangian import Duals, find_duals, null_response, solve_saddle
from jaxlin._engine.ridge.least_squares import SAFETY, Solution, conditioning, is_accurate
from jaxlin._engine.ridge.system import Centred, System
from jaxlin._engine.ridge.task import Attempts, Task

# This many simulated roundings of a change in `X` show what a real one could do.
PROBES = 8
PROBE_SAFETY = 3.0
# A correlation of the columns with the targets that is under this is the rounding of zero.
ZERO = 1e-12


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Differentiated(Task):
    """A lane counts as accurate only if its derivatives will be."""

    by_X: Array
    # The Lagrangian's form follows the shape of `X`, so the solver may not change sides.
    carefully = Attempts.carefully

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        beta, lever = find_duals(system, factor, y, estimate)
        accurate = solution.accurate
        if on_host() and self.by_X:
            accurate &= _is_negligible(
                system, y, solution.model, _probe(system, factor, estimate, beta)
            )
        elif not on_host() and isinstance(factor, Factor):
            accurate &= _is_well_conditioned(system, factor, y, estimate, solution.model)
            if system.quick and system.rows is None:
                accurate &= ~factor.singular | (system.strength > 0)
            if self.alpha.ndim == 2:
                # The derivative's own factor is that of the least alpha.
                accurate &= factor.alpha == self.alpha.min()
        duals = Duals(beta, lever, xp.full(accurate.shape, on_host()))
        return solution._replace(accurate=accurate, extra=duals)


def _is_negligible(system: System, y: Centred, model: Linear, distance: Array) -> Array:
    """Whether an error of a derivative is small beside `w`; where `w` is zero, beside `y`."""
    size, reach = sum_squares(model.w), system.weight.sum() * short_sum(system.design.variance)
    zero = xp.sqrt(size) * (reach + system.strength) < ZERO * xp.sqrt(reach * y.spread[None])
    unseen = zero & is_accurate(system, y, model, distance)
    return unseen | (distance <= W_TOLERANCE**2 * size)


def _is_well_conditioned(
    system: System, factor: Factor, y: Centred, estimate: Estimate, model: Linear
) -> Array:
    """Whether the solver's float type suffices for the derivatives.

    Those by `X` meet the rounding of its unshifted entries. That by alpha applies the inverse to
    the solution, and to its errors, a second time.
    """
    design, weight, gram = system.design, system.weight, system.gram
    assert gram is not None
    condition, softness, _ = conditioning(system, factor)
    total, unit = weight.sum(), (SAFETY * epsilon(weight.dtype)) ** 2
    lengths = total * (design.variance + design.shift**2)
    size = (sum_squares(model.w, lengths) + y.spread[None]) * weight.max() / total
    if system.rows is None:
        # A change that is constant down a column cancels, so only the penalty holds its rounding.
        lengths, null = design.extend(lengths, total), factor.null_squares
        exposure = softness * factor.trace(system.strength, lengths)
        exposure += system.stretch * divide(short_sum(null * lengths), system.strength**2)
        stray = unit * exposure * size
        slope = design.penalty[None, None] * design.extend(model.w, 0)
        slope = factor.solve(system.alpha, slope)[..., : design.features]
        held = softness if design.scale is None else factor.trace(system.strength, gram.penalty)
        slope_error, slope_size = estimate.moved * held**2 / design.width, sum_squares(slope)
    else:
        lengths = gram.squares + weight * over_scale(design.shift**2, design.scale).sum()
        scaled = estimate.scaled
        stray = unit * (softness * size + system.stretch * sum_squares(scaled, lengths))
        slope = factor.solve(system.alpha, scaled - factor.null_part(scaled))
        slope_error = unit * sum_squares(slope, gram.squares)
        slope_size = short_sum(slope * inner(slope, gram.matrix))
    # A quick factor's solve goes unrefined.
    allowed = W_TOLERANCE / 8 if system.quick else 2 * W_TOLERANCE
    steady = epsilon(weight.dtype) * (condition - len(gram.matrix)) <= allowed
    return (
        steady
        & _is_negligible(system, y, model, stray)
        & (slope_error <= W_TOLERANCE**2 * slope_size)
    )


def _probe(system: System, factor: AnyFactor, estimate: Estimate, beta: Array) -> Array:
    """The squared error in `w`'s derivative, from the rounding of a change of `X` as large as `X`.

    The caller forms that change, and its products, in float types that the host cannot widen.
    """
    design, weight, eps = system.design, system.weight, epsilon(answer_type(beta.dtype))
    squares = np.where(weight[:, None] > 0, design.X, 0).astype(float) ** 2
    by_row = times_rows(estimate.theta[..., : design.features] ** 2, squares)
    own = 0 if system.rows is not None else (epsilon(beta.dtype) / eps * weight) ** 2 * by_row
    # The longer a sum, the more rounding its partial sums collect.
    by_column = (
        design.extend(combine_rows(beta**2 + own, squares), 0) * np.log2(len(weight) + 1) / 4
    )
    # Nor do the multipliers make `w` exactly, where they cancel along a null space.
    penalty = system.strength[..., None] if system.rows is None else 1
    w = (design.penalty * estimate.theta)[..., : design.features]
    by_column += design.extend((combine_rows(beta, design.X) - penalty * w) / eps, 0) ** 2
    draws, total = np.random.default_rng(0), xp.zeros(beta.shape[:-1])
    for _ in range(PROBES):
        g, h = (xp.sqrt(part) * draws.normal(size=part.shape[-1]) for part in (by_column, by_row))
        theta = solve_saddle(system, factor, g, h).theta
        if system.rows is None:
            theta += null_response(system, factor, factor.null_part(g))
        total += sum_squares(theta[..., : design.features])
    return (PROBE_SAFETY * eps) ** 2 * total / PROBES
