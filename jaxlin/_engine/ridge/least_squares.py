"""Exact ridge and least squares, for K alphas and T targets that share their weights.

Tall data goes through the normal equations and wide data through the kernel. Either answer is
refined against the rows themselves until it stops changing. The objective is quadratic, so what
the last correction gained bounds what is left: that is the gap.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.control import select_lanes, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner, least_gap
from jaxlin._core.model import Linear
from jaxlin._engine.linear.factor import Factor, count_rank
from jaxlin._engine.linear.systems import AnyFactor
from jaxlin._engine.ridge import corrections
from jaxlin._engine.ridge.corrections import NEGLIGIBLE, Estimate, objective_floor
from jaxlin._engine.ridge.system import System

# Refinement ends when the error left is within this many roundings of the solution.
REFINED = 4.0
# A factor whose error is within this many roundings may go unrefined.
TRUSTED = 512.0
# The factor only approximates the Hessian, so its estimate of the gap is multiplied by this.
GAP_SAFETY = 2.0


class Solution(NamedTuple):
    """By lane, `(K, T, ...)`."""

    model: Linear
    objective: Array
    gap: Array
    steps: Array
    rank: Array | None
    beta: Array | None
    """For wide data, the coefficients that make `w` of the rows."""


class _Refinement(NamedTuple):
    estimate: Estimate
    steps: Array
    active: Array


def solve(system: System, factor: AnyFactor, y: Array, max_steps: Array) -> Solution:
    """`y` is `(T, n)`."""
    design, weight, alpha = system.design, system.weight, system.alpha
    eps, total, lanes = epsilon(y.dtype), weight.sum(), (len(alpha), len(y))
    y = xp.where(weight[None] > 0, y, 0)
    level = inner(y, weight / total) * design.intercept
    targets = xp.where(weight[None] > 0, y - level[:, None], 0)
    spread, floor = inner(targets**2, weight)[None], objective_floor(y, weight)[None]
    correct = corrections.for_system(system)

    def refine(state: _Refinement) -> _Refinement:
        new = correct(system, factor, targets, state.estimate)
        rate = xp.minimum(divide(new.gain, state.estimate.gain, 1), 1)
        settled = new.gain * rate <= (REFINED * eps) ** 2 * spread
        settled &= new.gain <= NEGLIGIBLE * eps * xp.maximum(new.objective, floor)
        settled |= ~(rate < 0.25) & (state.steps > 1)

        steps = state.steps + state.active
        active = state.active & ~settled & (steps < max_steps)
        return _Refinement(select_lanes(state.active, new, state.estimate), steps, active)

    zero = xp.zeros(lanes, y.dtype)
    scaled = xp.zeros((*lanes, 0 if system.rows is None else len(weight)), y.dtype)
    start = Estimate(xp.zeros((*lanes, design.width), y.dtype), scaled, zero, zero, zero)
    first = correct(system, factor, targets, start, at_zero=True)
    steps = xp.ones(lanes, xp.int32)
    active = steps < max_steps
    if system.rows is not None and system.gram is not None:
        # A well-conditioned kernel needs no refinement, and its error bounds what is left.
        left = (REFINED * factor.error) ** 2 * spread
        sure = (
            (len(alpha) == 1)
            & (factor.error <= TRUSTED * eps)
            & (left <= NEGLIGIBLE * eps * first.objective)
        )
        first, active = first._replace(gain=xp.where(sure, left, first.gain)), active & ~sure
    state = _Refinement(first, steps, active)
    estimate, steps, _ = while_loop(lambda state: state.active.any(), refine, state)

    theta = estimate.theta
    model = design.to_model(theta, level[None])
    # Rounding the model's bias shifts every residual by the same amount.
    slip = design.bias(design.from_model(model, level[None]) - theta) ** 2 * total
    objective = xp.maximum(estimate.objective, 0) + slip
    size = total * inner(theta**2, design.extend(design.variance, 1)) + spread
    rounding = 2 * eps * xp.sqrt(size)
    excess = (xp.sqrt(GAP_SAFETY * estimate.gain) + rounding) ** 2 + slip + estimate.unreachable
    gap = divide(excess, xp.maximum(objective, floor)) + least_gap(y.dtype)
    rank = None
    if system.gram is not None:
        assert isinstance(factor, Factor)
        gap = xp.where(xp.isfinite(xp.diagonal(system.gram.matrix).sum()), gap, 1)
        rank = xp.broadcast_to(count_rank(system.gram, factor) - design.intercept, lanes)
    beta = None if system.rows is None else system.rows.root[None, None] * estimate.scaled
    return Solution(model, objective, xp.where(gap <= 1, gap, 1), steps, rank, beta)


def solve_all(system: System, y: Array, max_steps: Array) -> Solution:
    return system.by_factor(lambda factor: solve(system, factor, y, max_steps))
