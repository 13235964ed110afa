"""One lane of the exact SVM: semismooth Newton steps on the augmented Lagrangian.

The method follows Li, Sun and Toh (2018). A step costs one product with `X`, one Cholesky
factorisation, and work on the few rows whose duals change.

A small gap alone does not pin `w` down, at either end of the range of C. So a lane also goes on
until `w` stops moving and, in a `sharp` solve, until the rows on the margin are on it to rounding.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.control import only_if, take, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import RunningSum, epsilon, inner, matmul
from jaxlin._arrays.rows import fold_chosen, is_small
from jaxlin._core.design import Design
from jaxlin._engine.svm import curvature, lagrangian
from jaxlin._engine.svm.lagrangian import Iterate, Problem

# A smooth problem counts as solved once a step gains this share of what new multipliers would.
SETTLED = 1.0
# The stiffness grows by this factor from one smooth problem to the next, or by its square after
# one that a single step solved.
GROWTH = 2.0
# The rows and the gradient may each use this share of the tolerance.
GAP_SHARE = 0.3
# `w` must move by less than this times the root of the tolerance: 0.3% at 1e-4.
DRIFT = 0.3
# A sharp solve puts rows on the margin to this many roundings.
SHARPNESS = 16.0
# A lane stops once its gap is met and this many further steps have not met the other tests.
PATIENCE = 150
# Finding and gathering a row costs about as much as reading this many in order.
GATHER_COST = 5


class State(NamedTuple):
    """What passes from step to step, and from one C to the next."""

    point: Iterate
    share: Array
    """The dual shares that `dual_sum` stands for."""
    dual_sum: RunningSum
    curvature: curvature.Curvature


class Outcome(NamedTuple):
    steps: Array
    done: Array
    best: Array
    """The `theta` with the least objective so far."""
    least: Array


class _Loop(NamedTuple):
    state: State
    outcome: Outcome
    anchor: Array
    """`theta` at the end of the last smooth problem."""
    fresh: Array
    """Whether the current smooth problem has had no step yet."""
    overtime: Array
    stalls: Array


def _synchronise(problem: Problem, state: State) -> State:
    share = problem.clip(state.point.trial)
    change = (share - state.share) * problem.weight * problem.y
    dual_sum = problem.design.fold(_add_changes, state.dual_sum, change)
    return state._replace(share=share, dual_sum=dual_sum)


def _add_changes(total: RunningSum, design: Design, change: Array) -> RunningSum:
    changed = change != 0

    def add_rows(total: RunningSum, index: Array, real: Array) -> RunningSum:
        return total.add(matmul(take(change, index), design.rows(index, real)))

    def add_all(total: RunningSum) -> RunningSum:
        return total.add(*design.combine_accurately(change))

    if is_small(len(change)):
        return total.add(matmul(change, design.block(xp.int32(0), changed)))
    most = changed.sum(dtype=xp.int32) > len(change) // GATHER_COST
    return fold_chosen(add_rows, only_if(most, add_all, total), changed & ~most)


def solve(
    problem: Problem, state: State, tol: Array, max_steps: Array, *, sharp: bool
) -> tuple[State, Outcome]:
    design, eps = problem.design, epsilon(state.share.dtype)
    # A `w` this small moves no score by more than a rounding.
    negligible = eps**2 / xp.maximum(design.variance.sum(), xp.finfo(tol.dtype).tiny)

    def step(loop: _Loop) -> _Loop:
        state = _synchronise(problem, loop.state)
        old = state.point
        slope = lagrangian.gradient(problem, old.theta, state.dual_sum.value)
        inside = problem.inside(old.trial)
        held = curvature.update(problem, state.curvature, inside)
        direction, held = curvature.solve(problem, held, old.stiffness, slope)
        decrement = -inner(slope, direction)
        point, length = lagrangian.descend(problem, old, slope, direction)
        progress = lagrangian.measure(problem, point, tol)

        factorised = held.jitter == state.curvature.jitter
        stalled = length == 0
        if sharp:
            # A step that moves no dual by more than its rounding is no step.
            duals = problem.total(state.share**2) / old.stiffness
            stalled |= decrement <= (SHARPNESS * eps) ** 2 * duals
        stalled &= factorised
        same_rows = (problem.inside(point.trial) == inside).all() & (abs(length - 1) < 0.1)
        solved = same_rows & (held.fraction == 1) | stalled
        settled = factorised & (solved | (decrement <= SETTLED * progress.pending))

        allowance = GAP_SHARE * tol * progress.objective
        leeway = DRIFT**2 * xp.maximum(tol, eps) * problem.squared_norm(point.theta) + negligible
        rows_met = progress.mismatch <= allowance
        steady = problem.squared_norm(point.theta - loop.anchor) <= leeway
        if problem.squared:
            steady |= point.stiffness == 2
        elif sharp:
            steady &= _on_margin(problem, point)
        # What is left of the gradient: the exact figure would cost another product.
        left = xp.where(solved, 0, lagrangian.stationarity(problem, point.theta, slope))
        gap_met = rows_met & (left <= allowance) & factorised
        exact = solved if sharp else solved | (decrement <= leeway)
        overtime = xp.where(gap_met | (loop.overtime > 0), loop.overtime + 1, 0)
        stalls = xp.where(stalled, loop.stalls + 1, 0)
        done = gap_met & (steady & exact | (overtime > PATIENCE)) | (stalls > 8)

        advance = settled & ~(rows_met & steady) & ~done
        growth = xp.where(solved & loop.fresh, GROWTH**2, GROWTH).astype(tol.dtype)
        point = lagrangian.update_multipliers(problem, point, advance, growth)
        better = progress.objective < loop.outcome.least
        outcome = Outcome(
            loop.outcome.steps + 1,
            done,
            xp.where(better, point.theta, loop.outcome.best),
            xp.where(better, progress.objective, loop.outcome.least),
        )
        anchor = xp.where(advance, point.theta, loop.anchor)
        state = state._replace(point=point, curvature=held)
        return _Loop(state, outcome, anchor, advance, overtime, stalls)

    theta, zero = state.point.theta, xp.int32(0)
    outcome = Outcome(zero, xp.array(False), theta, xp.full_like(tol, xp.inf))
    loop = while_loop(
        lambda loop: ~loop.outcome.done & (loop.outcome.steps < max_steps),
        step,
        _Loop(state, outcome, theta, xp.array(False), zero, zero),
    )
    return loop.state, loop.outcome


def _on_margin(problem: Problem, point: Iterate) -> Array:
    """Whether the multipliers have stopped moving, to the rounding of the scores."""
    design = problem.design
    spread = xp.sqrt(inner(point.theta[: design.features] ** 2, design.variance))
    residual = abs(problem.clip(point.trial) - point.multiplier).max() / point.stiffness
    eps = epsilon(residual.dtype)
    return residual <= SHARPNESS * max(eps, 1e-12) * xp.clip(spread, 1e-2, 1)
