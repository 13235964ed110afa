"""Semismooth Newton steps on the augmented Lagrangian, for any loss.

The method follows Li, Sun and Toh (2018). A step costs one product with `X`, one Cholesky
factorisation, and work on the few rows whose duals change.

A small gap alone does not pin `w` down, at either end of the range of C. So a lane also goes on
until `w` stops moving and, in a sharp solve, until the rows at a kink are at it to rounding.
"""

from typing import NamedTuple

import jax
from jax import Array

from jaxlin._arrays.control import masked_if, only_if, pick, select_lanes, take
from jaxlin._arrays.matrix import BLOCK_ENTRIES
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import RunningSum, accurate_dot, epsilon, inner, matmul
from jaxlin._arrays.rows import fold_chosen, is_small
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._core.written_design import CompressedDesign, WrittenDesign
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import curvature, lagrangian
from jaxlin._engine.solvers.lagrangian import Iterate
from jaxlin.losses._piecewise import BoxTerms

# A smooth problem counts as solved once a step gains this share of what new multipliers would.
SETTLED = 1.0
# The stiffness grows by this factor from one smooth problem to the next, or by the second after one
# that a single full step solved.
GROWTH = 1.5
EASY_GROWTH = 3.5
# A step shorter than this share of Newton's has met curvature that the system did not hold.
SHORT = 0.6
# The rows and the gradient may each use this share of the tolerance.
GAP_SHARE = 0.3
# `w` must move by less than this times the root of the tolerance: 0.3% at 1e-4.
DRIFT = 0.3
# A sharp solve puts rows at their kink to this many roundings.
SHARPNESS = 16.0
# A lane stops once its gap is met and this many further steps have not met the other tests...
PATIENCE = 150
# ...or after this many steps in a row that went nowhere.
STALLS = 8
# Finding and gathering a row costs about as much as reading this many in order.
GATHER_COST = 5


class State(NamedTuple):
    """What passes from step to step, and from one C to the next."""

    point: Iterate
    summed: Array
    """The duals that `dual_sum` stands for."""
    dual_sum: RunningSum
    curvature: curvature.Curvature


class Loop(NamedTuple):
    state: State
    steps: Array
    done: Array
    best: Array
    """The `theta` with the least objective so far."""
    least: Array
    anchor: Array
    """`theta` at the end of the last smooth problem."""
    fresh: Array
    """Whether the current smooth problem has had no step yet."""
    overtime: Array
    stalls: Array
    may_sample: Array
    """Whether a sample of the curved rows has given good steps so far."""


def blank(problem: Problem) -> State:
    """With no duals in its sums."""
    none = xp.zeros_like(problem.weight)
    theta = xp.zeros(problem.design.width, none.dtype)
    point = Iterate(theta, none, none, none, none, xp.ones((), none.dtype))
    return State(point, none, RunningSum(theta, theta), curvature.empty(problem))


def begin(state: State) -> Loop:
    theta, zero, no = state.point.theta, xp.int32(0), xp.bool_(False)
    return Loop(
        state,
        zero,
        no,
        theta,
        xp.inf * state.point.stiffness,
        theta,
        no,
        zero,
        zero,
        ~no,
    )


def synchronise(problem: Problem, state: State) -> State:
    dual, kept = state.point.dual, (state.summed, state.dual_sum)
    if not isinstance(problem.terms, BoxTerms):
        # Separated rows' duals shrink without end, and the sum would keep the large ones' rounding.
        shrunk = problem.total(kept[0] * (kept[0] - 2 * dual)) > 0
        kept = masked_if(shrunk, lambda old: jax.tree.map(xp.zeros_like, old), kept)
    dual_sum = _add_rows(problem, kept[1], (dual - kept[0]) * problem.weight)
    return State(state.point, dual, dual_sum, state.curvature)


def _add_rows(problem: Problem, total: RunningSum, coefficients: Array) -> RunningSum:
    """Add a combination of the rows, most of whose `coefficients` are likely to be zero."""
    design = problem.design
    short = isinstance(design, WrittenDesign) and design.X.size <= BLOCK_ENTRIES
    short |= isinstance(design, CompressedDesign)
    if (short and not problem.wide_sums) or is_matrix_free(design.X):
        return total.add(design.combine(coefficients))

    def add_widely(total: RunningSum, index: Array, real: Array) -> RunningSum:
        return total.add(*accurate_dot(design.rows(index, real).T, coefficients[index][None]))

    if problem.wide_sums:
        return fold_chosen(add_widely, total, coefficients != 0)
    return design.fold(_add_changes, total, coefficients)


def _add_changes(total: RunningSum, design: Design, change: Array) -> RunningSum:
    changed = change != 0

    def add_some(total: RunningSum, index: Array, real: Array) -> RunningSum:
        return total.add(matmul(take(change, index), design.rows(index, real)))

    def add_all(total: RunningSum) -> RunningSum:
        return total.add(*design.combine_accurately(change))

    if is_small(len(change)) and not on_host():
        return total.add(matmul(change, design.block(xp.int32(0), changed)))
    most = xp.count_nonzero(changed) > len(change) // GATHER_COST
    if on_host() and most:
        return add_all(total)
    return fold_chosen(add_some, only_if(most, add_all, total), changed & xp.logical_not(most))


def step(problem: Problem, goal: Goal, loop: Loop, elsewhere: Array | float = 0.0) -> Loop:
    """`elsewhere` is the loss of rows that `problem` leaves out, whose duals are in the sum."""
    terms, tol = problem.terms, goal.tol
    state = synchronise(problem, loop.state)
    old, eps = state.point, epsilon(tol.dtype)
    slope = lagrangian.gradient(problem, old.theta, state.dual_sum.value)
    curved = terms.curvature(old.trial, old.stiffness)
    held = curvature.update(problem, state.curvature, curved, loop.may_sample)
    direction, held = curvature.solve(problem, held, old.stiffness, slope)
    decrement = -inner(slope, direction)
    point, length = lagrangian.descend(problem, old, slope, direction)
    leeway = allowed_error(problem, goal, point.theta, goal.rounding)
    slack = masked_if(goal.strict, lambda tol: xp.fmin(tol, leeway / loop.least), tol)
    objective, mismatch, pending = lagrangian.measure(problem, point, slack)
    objective += elsewhere

    factorised = held.jitter == state.curvature.jitter
    # A step that moves no dual by more than its rounding is no step.
    duals = problem.total(old.dual**2) / old.stiffness
    stalled = factorised & ((length == 0) | (decrement <= (SHARPNESS * eps) ** 2 * duals))

    def same_rows(_: Array) -> Array:
        return (terms.curvature(point.trial, old.stiffness) == curved).all()

    full = (abs(length - 1) < 0.1) & curvature.is_exact(held)
    solved = masked_if(full, same_rows, full) | stalled
    settled = factorised & (solved | (decrement <= SETTLED * pending))

    allowance = GAP_SHARE * tol * objective
    rows_met = mismatch <= allowance
    steady = problem.squared_norm(point.theta - loop.anchor) <= leeway
    steady &= pick(goal.strict, mismatch <= leeway, True)
    if not problem.has_kinks:
        steady |= lagrangian.is_own_problem(problem, point.stiffness)
    elif goal.sharp:
        steady = masked_if(steady, lambda _: at_kinks(problem, goal, point), steady)
    # What is left of the gradient: the exact figure would cost another product.
    small_slope = masked_if(
        rows_met & ~solved,
        lambda _: lagrangian.stationarity(problem, point, slope, objective) <= allowance,
        solved,
    )
    gap_met = rows_met & small_slope & factorised
    exact = solved | (decrement <= leeway * (goal.rounding if goal.sharp else 1)) & (length > SHORT)
    # A sample of the curvature can make a long step along a rare feature look short.
    exact &= held.fraction == 1
    overtime = pick(gap_met | (loop.overtime > 0), loop.overtime + 1, 0 * loop.overtime)
    stalls = pick(stalled, loop.stalls + 1, 0 * loop.stalls)
    done = gap_met & (steady & exact | (overtime > PATIENCE)) | (stalls > STALLS)

    advance = settled & ~(rows_met & steady) & ~done
    growth = pick(loop.fresh & (length > 0.9), EASY_GROWTH, GROWTH)
    point = masked_if(advance, lambda at: lagrangian.next_problem(problem, at, growth), point)
    best, least = select_lanes(objective < loop.least, (point.theta, objective), loop[3:5])
    anchor = select_lanes(advance, point.theta, loop.anchor)
    state = State(point, state.summed, state.dual_sum, held)
    may_sample = loop.may_sample & (overtime == 0) & ((held.fraction == 1) | (length > SHORT))
    return Loop(
        state, loop.steps + 1, done, best, least, anchor, advance, overtime, stalls, may_sample
    )


def allowed_error(problem: Problem, goal: Goal, theta: Array, rounding: float) -> Array:
    """In `w`, squared."""
    negligible = problem.negligible(rounding) + xp.finfo(theta.dtype).tiny
    return DRIFT**2 * xp.maximum(goal.tol, goal.rounding) * problem.squared_norm(theta) + negligible


def at_kinks(problem: Problem, goal: Goal, point: Iterate) -> Array:
    """Whether the multipliers have stopped moving, to the rounding of the scores."""
    design = problem.design
    spread = xp.sqrt(inner(point.theta[: design.features] ** 2, design.variance))
    size = abs(problem.terms.origin).max()
    distance = abs(point.dual - point.multiplier).max() / point.stiffness
    scale = xp.minimum(xp.maximum(spread, 1e-2 * size), size)
    return distance <= SHARPNESS * max(goal.rounding, 1e-12) * scale
