"""Proximal Newton steps on the augmented Lagrangian, for a penalty that selects.

Each step minimises the smooth problem's quadratic model plus the penalty itself, which gives exact
zeros, and searches along the line to that point (Lee, Sun and Saunders, 2014). It costs two
products with `X`. Without the penalty's square the model can be flat, so it is damped in the manner
of Levenberg and Marquardt.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import masked_if, only_if, pick, select_lanes, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner
from jaxlin._engine.certificate import selection_gap
from jaxlin._engine.linear.faces import Hessian, is_direct
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import lagrangian, newton, orthants
from jaxlin._engine.solvers.lagrangian import Iterate
from jaxlin.losses._piecewise import BoxTerms
from jaxlin.penalty import ElasticNet

# A smooth loss keeps its Gram matrix until the rows' curvature has changed by this share, or a
# step's gain is over this share of the one before.
STALE = 0.15
SLOW = 0.03
# The damping is a share of each column's curvature, and starts at this one. A short step multiplies
# it by the growth, and a whole step divides it.
FIRST_DAMPING = 1e-4
DAMPING_GROWTH = 10.0
# What is left of a step's error is taken to be this many times what the gradient's fall suggests.
CAUTION = 10.0


class State(NamedTuple):
    """What passes from step to step, and from one C to the next."""

    point: Iterate
    dual_sum: Array
    """`Σ weight · dual · x`."""
    gram: Array
    held: Array
    """The curvature with which `gram` counts each row."""


class _Loop(NamedTuple):
    state: State
    steps: Array
    done: Array
    damping: Array
    anchor: Array
    """`theta` at the end of the last smooth problem."""
    fresh: Array
    stalls: Array
    overtime: Array
    gains: tuple[Array, Array]
    """What the last two steps' models promised."""


def begin(problem: Problem, point: Iterate, dual_sum: Array) -> State:
    side = problem.design.width if is_direct(problem.design, problem.has_kinks) else 0
    return State(point, dual_sum, xp.zeros((side, side), dual_sum.dtype), 0 * problem.weight)


def sum_duals(problem: Problem, point: Iterate) -> Array:
    return problem.design.combine(problem.weight * point.dual)


def with_bias(problem: Problem) -> ElasticNet:
    """The penalty of all of `theta`."""
    extend, penalty = problem.design.extend, problem.penalty
    assert penalty is not None
    return ElasticNet(
        extend(penalty.square, 0), extend(penalty.slope, 0), extend(penalty.floor, -xp.inf)
    )


def solve(problem: Problem, goal: Goal, state: State) -> tuple[State, Array, Array]:
    """The last state, the steps taken, and whether they met the goal."""
    zero, no, penalty = xp.int32(0), xp.bool_(False), with_bias(problem)
    first = _Loop(
        state,
        zero,
        no,
        0 * goal.tol,
        state.point.theta,
        no,
        zero,
        zero,
        (0 * goal.tol + xp.inf,) * 2,
    )
    last = while_loop(
        lambda loop: ~loop.done & (loop.steps < goal.max_steps),
        lambda loop: _step(problem, penalty, goal, loop),
        first,
    )
    return last.state, last.steps, last.done


def _model(problem: Problem, penalty: ElasticNet, loop: _Loop) -> tuple[Hessian, State]:
    design, state, point = problem.design, loop.state, loop.state.point
    curved = problem.terms.curvature(point.trial, point.stiffness)
    piecewise, scale = curved.dtype == bool, problem.cost * point.stiffness
    curved = problem.weight * curved.astype(problem.weight.dtype)
    mass, gram = curved.sum(), None
    if state.gram.size:

        def rebuild(_: Any) -> tuple[Array, Array]:
            return column_gram(design, curved, few_rows=problem.has_kinks).matrix, curved

        slow = piecewise or loop.gains[1] > SLOW * loop.gains[0]
        stale = abs(curved - state.held).sum() > pick(slow, 0 * mass, STALE * mass)
        state = State(*state[:2], *only_if(stale, rebuild, state[2:]))
        gram = scale * state.gram
    # In units of what the curved rows would give a column if they were typical ones.
    spread = design.extend(xp.where(design.variance > 0, design.variance, 1), 1)
    unit = scale * pick(mass > 0, mass, mass + 1) * spread
    jitter = 4 * epsilon(unit.dtype) * design.width**0.5
    added = penalty.square + (loop.damping + jitter) * unit
    added = added if gram is None else added + jitter * gram.diagonal()
    return Hessian(design, scale * curved, added, gram), state


def _step(problem: Problem, penalty: ElasticNet, goal: Goal, loop: _Loop) -> _Loop:
    tol, eps = goal.tol, epsilon(goal.tol.dtype)
    hessian, state = _model(problem, penalty, loop)
    old = state.point
    slope = penalty.square * old.theta - problem.cost * state.dual_sum
    face = orthants.minimise(hessian, penalty, old.theta, slope)
    factorised = xp.isfinite(face.x.sum())
    at_zero = penalty.is_bounded & ((old.theta + face.moved) * face.sign <= 0)
    move = xp.where(factorised, xp.where(at_zero, -old.theta, face.moved), 0)
    # On the way there, the L1 term lies under its chord.
    sign, end = xp.sign(old.theta), old.theta + move
    growth = xp.where(sign * end > 0, sign * move, abs(end) - abs(old.theta))
    start = xp.sum(slope * move + penalty.slope * growth)
    point, length = lagrangian.advance(problem, old, move, start, inner(penalty.square, move**2))

    objective, mismatch, pending = lagrangian.measure(problem, point, tol)
    leeway = newton.allowed_error(problem, goal, point.theta, goal.rounding)
    duals = problem.total(old.dual**2) / old.stiffness
    stalled = factorised & ((length == 0) | (-start <= (newton.SHARPNESS * eps) ** 2 * duals))
    rows_met = mismatch <= newton.GAP_SHARE * tol * objective
    steady = lagrangian.is_own_problem(problem, point.stiffness)
    if problem.has_kinks:
        steady = problem.squared_norm(point.theta - loop.anchor) <= leeway
        if goal.sharp:
            steady = masked_if(steady, lambda _: newton.at_kinks(problem, goal, point), steady)
    settled = factorised & (
        stalled | (-start <= newton.SETTLED * pending) & (length > newton.SHORT)
    )
    finishing = (rows_met & steady) | (loop.overtime > newton.PATIENCE)
    advance = settled & ~finishing
    growth = pick(loop.fresh & (length == 1), newton.EASY_GROWTH, newton.GROWTH)
    anchor = select_lanes(advance, point.theta, loop.anchor)
    point = masked_if(advance, lambda at: lagrangian.next_problem(problem, at, growth), point)
    dual_sum = sum_duals(problem, point)

    def is_done(_: Array) -> Array:
        after = penalty.square * point.theta - problem.cost * dual_sum
        before, left = (
            inner(part**2, 1 / hessian.added)
            for part in (
                orthants.least_subgradient(penalty, old.theta, slope),
                orthants.least_subgradient(penalty, point.theta, after),
            )
        )
        error = problem.squared_norm(move) * xp.minimum(CAUTION**2 * divide(left, before), 1)
        allowed = leeway * (goal.rounding**0.5 if goal.sharp else 1)
        gap = _penalty_gap(problem, point, dual_sum, objective)
        return (gap <= newton.GAP_SHARE * tol * objective) & (error <= allowed)

    may_end = finishing & ((length == 1) | stalled)
    stalls = pick(stalled, loop.stalls + 1, 0 * loop.stalls)
    done = masked_if(may_end, is_done, may_end) | (stalls > newton.STALLS)
    done |= loop.overtime > 2 * newton.PATIENCE
    harder = pick(loop.damping > eps, DAMPING_GROWTH * loop.damping, FIRST_DAMPING + 0 * tol)
    harder, softer = xp.minimum(harder, 1 / eps), loop.damping / DAMPING_GROWTH
    short = ~factorised | ~stalled & (length < 1 / DAMPING_GROWTH)
    damping = pick(short, harder, pick((length == 1) | stalled, softer, loop.damping))
    overtime = pick(rows_met, loop.overtime + 1, loop.overtime)
    gram = state.gram
    if gram.size and not isinstance(problem.terms, BoxTerms):
        gram = _with_secant(gram, length * move, (state.dual_sum - dual_sum) / old.stiffness)
    state = State(point, dual_sum, gram, state.held)
    gains = loop.gains[1], -start
    return _Loop(state, loop.steps + 1, done, damping, anchor, advance, stalls, overtime, gains)


def _with_secant(gram: Array, move: Array, image: Array) -> Array:
    """The BFGS update, which keeps an old Gram matrix right in the path's own direction."""
    guess = inner(gram, move)
    guessed, bend = inner(guess, move), inner(image, move)
    change = xp.outer(image, image / bend) - xp.outer(guess, guess / guessed)
    return select_lanes((bend > guessed / 2) & (bend < 2 * guessed), gram + change, gram)


def _penalty_gap(problem: Problem, point: Iterate, dual_sum: Array, objective: Array) -> Array:
    """The gap's part that is not the rows' own, with an estimate of what balancing will cost."""
    design, features = problem.design, problem.design.features
    imbalance, size = abs(problem.cost * design.bias(dual_sum)), problem.total(abs(point.dual))
    spread = xp.sqrt(design.variance)
    pull, w = problem.cost * dual_sum[:features], point.theta[:features]
    assert problem.penalty is not None
    noise = epsilon(w.dtype) * size * spread
    gap, shrink = selection_gap(problem.penalty, w, pull, imbalance * spread, noise)
    return gap + (shrink + divide(2 * imbalance, size)) * objective
