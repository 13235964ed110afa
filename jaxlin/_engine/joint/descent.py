"""One lane of a joint problem, by any direction of descent: when to stop, and when to go on to
the augmented Lagrangian's next smooth problem.

Beside its direction, a step costs two products with `X`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import only_if, pick, put, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner, least_gap
from jaxlin._engine.joint import systems
from jaxlin._engine.joint.hessian import hessian_at, thinned
from jaxlin._engine.joint.problem import Bound, Problem, by_row_dot
from jaxlin._engine.joint.search import Point, begin, descend
from jaxlin._engine.problem import Goal
from jaxlin._engine.solvers.conditioning import USUAL_TOL
from jaxlin._engine.solvers.lagrangian import MARGIN_SLACK
from jaxlin._engine.solvers.newton import EASY_GROWTH, GROWTH, SETTLED, SHARPNESS, SHORT

# A lane aims this far inside the tolerance, which leaves room for the model's rounding.
AIM = 0.8
# A small smooth problem in float64 aims this much further.
LAST_DIGITS = 1e-6
# Conjugate gradients cut the residual's square to this share of what the aim needs...
NEEDED = 0.2
# ...but to between the first two of these shares, or with kinks to the last.
TIGHTEST, LOOSEST, AT_KINKS = 3e-3, 0.1, 0.03
# After this many steps on one smooth problem, each is more exact than the last by this factor.
HASTY_STEPS, TIGHTENING = 4, 0.2
# The stiffest ties, against the penalty, by the bytes of a product. Only large columns feel that
# much, so float64 may pass its own digits for the sake of small ones.
STIFFEST = {4: 1e5, 8: 1e19}
# A smooth problem is solved too once its gap is this share of what the next one would gain.
NEAR = 0.05
# For a derivative, tied classes may differ by this share of the margin, or of smaller scores.
TIED = 1e-5


class Measure(NamedTuple):
    gradient: Array
    bound: Bound
    mismatch: Array
    """The rows' part of the gap, which only a new smooth problem lowers."""
    aim: Array
    """For that and the distance together."""
    unfinished: Array
    """The mismatch, or more where a derivative needs some light rows' ties to be more exact."""

    @property
    def error(self) -> Array:
        return self.bound.distance + self.unfinished


class State(NamedTuple):
    point: Point
    measure: Measure
    memory: Any
    history: Any
    steps: Array
    inner: Array
    """The steps on this smooth problem."""
    length: Array
    """Of the last step, or 0 if it was not along the method's direction on this problem."""
    best: Array
    """The least objective, gap and error so far."""
    idle: Array


class Method(NamedTuple):
    direction: Callable[[Problem, State], tuple[Array, Any]]
    """With the method's new memory."""
    growth: Callable[[State], Any]
    """Of the stiffness, at the end of a smooth problem."""
    least_steps: int
    """On each smooth problem."""
    patience: int
    """After this many steps that gain nothing, a lane has stalled."""


def _newton(problem: Problem, state: State) -> tuple[Array, systems.Memory]:
    """Rough while that serves."""
    (point, measure, memory), smooth = state[:3], not problem.has_kinks
    late = xp.maximum(state.inner - HASTY_STEPS, 0)
    needed = xp.clip(NEEDED * divide(measure.aim, measure.bound.distance), TIGHTEST, LOOSEST)
    reduction = (needed if smooth else AT_KINKS) * TIGHTENING ** late.astype(needed.dtype)
    reduction = xp.maximum(reduction, systems.least_reduction(problem))
    hessian = hessian_at(problem, point.slope, point.stiffness)
    hessian = thinned(problem, hessian, sampled=smooth and late == 0)
    return systems.solve(problem, hessian, memory, -measure.gradient, reduction)


def newton(problem: Problem) -> Method:
    def growth(state: State) -> Any:
        return pick((state.inner == 1) & (state.length > SHORT), EASY_GROWTH, GROWTH)

    return Method(_newton, growth, 1, 40 if problem.has_kinks else 12)


def allowed_error(problem: Problem, goal: Goal, theta: Array, objective: Array) -> Array:
    """For half the squared distance of `w` from the optimum, unless `w` is zero to rounding."""
    if goal.accuracy is None:
        return objective
    half = problem.squared_norm(theta) / 2
    usual = xp.maximum(goal.tol, USUAL_TOL) * half
    allowed = xp.clip(8 * epsilon(theta.dtype) * objective, goal.accuracy * half, usual)
    return xp.maximum(allowed, 16 * epsilon(float) * objective)


def _measure(problem: Problem, goal: Goal, point: Point) -> Measure:
    loss, classes, theta, leads = problem.loss, problem.classes, point.theta, point.leads
    pull, squared = problem.pull(point.slope), problem.squared_norm(theta)
    if problem.has_kinks:
        dual = problem.total(loss.dual_value(point.slope, classes))
        # The margins are a little wider, as the answer's will be.
        slack = MARGIN_SLACK * (goal.tol if goal.accuracy is None else goal.accuracy)
        slack = xp.maximum(slack, epsilon(dual.dtype)) * divide(squared, squared + dual)
        leads = classes.with_own(leads - slack, 0)
        values = loss.by_row(leads, classes)
        total, mismatch = map(problem.total, (values, values - by_row_dot(point.slope, leads)))
    else:
        total = problem.total(loss.by_row(leads, classes))
        dual, mismatch = total + xp.sum(theta * pull), xp.zeros_like(total)
    bound = problem.bound(theta, pull, total, dual)
    allowed = allowed_error(problem, goal, theta, bound.objective)
    aim = AIM * xp.minimum(allowed, goal.tol * bound.objective)
    if goal.sharp and not problem.has_kinks and goal.rounding == epsilon(float):
        # Newton's last digits take a step or two, and make equivalent data give equal fits.
        aim *= LAST_DIGITS
    unfinished = mismatch
    if problem.has_kinks and goal.sharp:
        moved = abs(point.slope - point.multiplier).max(axis=0) / point.stiffness
        size = xp.sqrt(
            inner(theta[:, : problem.design.features] ** 2, problem.design.variance).max()
        )
        limit = TIED * xp.minimum(size, 1) + SHARPNESS * epsilon(theta.dtype) * (1 + size)
        unfinished = xp.maximum(mismatch, aim * xp.where(problem.share > 0, moved, 0).max() / limit)
    return Measure(problem.design.penalised[None] * theta - pull, bound, mismatch, aim, unfinished)


def minimise(
    method: Method, problem: Problem, goal: Goal, point: Point, memory: Any, history: Any = None
) -> State:
    """A `history` gets the objective after each step."""
    eps = epsilon(point.theta.dtype)
    goal = goal._replace(tol=xp.maximum(goal.tol - least_gap(point.theta.dtype), 0))
    stiffest = STIFFEST[problem.product_type.itemsize] / problem.spread

    def running(state: State) -> Array:
        bound = state.measure.bound
        done = state.measure.error <= state.measure.aim
        done &= bound.gap <= AIM * goal.tol * bound.objective
        return ~done & (state.steps < goal.max_steps) & (state.idle < method.patience)

    def advance(state: State, decrement: Array) -> State:
        """Make the slopes the multipliers, if that gains more than is left of this problem."""
        point, measure = state[:2]
        moved = point.slope - point.multiplier
        pending = problem.total(by_row_dot(moved, moved)) / point.stiffness
        solved = xp.minimum(decrement, measure.bound.distance / NEAR) <= SETTLED * pending
        # A rough step can understate what is left, and bad multipliers would feed on themselves.
        solved &= measure.bound.distance <= measure.unfinished
        solved &= (measure.unfinished > AIM * measure.aim / 2) & (state.inner >= method.least_steps)

        def next_problem(state: State) -> State:
            stiffness = xp.minimum(point.stiffness * method.growth(state), stiffest)
            new = begin(problem, point.theta, point.slope, stiffness, point.leads)
            idle = xp.where(stiffness < stiffest, 0, state.idle)
            state = state._replace(point=new, measure=_measure(problem, goal, new), idle=idle)
            return state._replace(inner=0 * state.inner, length=0 * state.length)

        return only_if((solved | (decrement == 0)) & running(state), next_problem, state)

    def step(state: State) -> State:
        point, measure, memory = state[:3]
        # Once `w` is good enough, the gap waits only for the classes to balance.
        balancing = (measure.error <= AIM * measure.aim) & (state.idle == 0)
        balancing &= problem.design.intercept
        direction, memory = only_if(
            ~balancing,
            lambda _: method.direction(problem, state),
            (xp.zeros_like(point.theta), memory),
        )
        if problem.design.intercept:

            def balance(_: Array) -> Array:
                hessian = hessian_at(problem, point.slope, point.stiffness)
                return systems.balance(problem, hessian, -measure.gradient[:, -1])

            direction = only_if(balancing, balance, direction)
        point, length = descend(problem, point, direction)
        decrement = pick(
            balancing, xp.inf, pick(length > 0, -xp.sum(measure.gradient * direction), length)
        )
        measure = _measure(problem, goal, point)
        new = xp.stack([measure.bound.objective, measure.bound.gap, measure.error])
        gained = new < state.best * xp.asarray([1 - 64 * eps, 0.9, 0.9], new.dtype)
        best, idle = xp.where(gained, new, state.best), xp.where(gained.any(), 0, state.idle + 1)
        history = None if state.history is None else put(state.history, state.steps, new[0])
        counts = state.steps + 1, state.inner + 1, pick(balancing, 0 * length, length)
        state = State(point, measure, memory, history, *counts, best, idle)
        return advance(state, decrement) if problem.has_kinks else state

    zero, best = xp.int32(0), xp.full(3, xp.inf, point.theta.dtype)
    first = State(
        point, _measure(problem, goal, point), memory, history, zero, zero, 0 * goal.tol, best, zero
    )
    return while_loop(running, step, first)
