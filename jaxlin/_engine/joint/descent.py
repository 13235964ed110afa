"""One lane of a joint problem, by any direction of descent: when to stop, and when to go on to
the augmented Lagrangian's next smooth problem.

Beside its direction, a step costs two products with `X`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import only_if, pick, put, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, least_gap
from jaxlin._engine.joint import systems
from jaxlin._engine.joint.hessian import hessian_at, thinned
from jaxlin._engine.joint.problem import Bound, Problem, by_row_dot
from jaxlin._engine.joint.search import Point, begin, descend
from jaxlin._engine.problem import Goal
from jaxlin._engine.solvers.conditioning import USUAL_TOL

# A lane aims this far inside the tolerance, which leaves room for the model's rounding.
AIM = 0.8
# Conjugate gradients cut the residual's square to between these shares, or with kinks to the last.
TIGHTEST, LOOSEST, AT_KINKS = 3e-3, 0.1, 0.03
# A smooth problem is solved once its error is this share of what the next one would gain.
SOLVED = 0.3
# After a quick one the stiffness grows by the first, until rounding is this share of the penalty.
GROWTH, STIFFEST = 3.0, 0.01


class Measure(NamedTuple):
    gradient: Array
    bound: Bound
    mismatch: Array
    """The rows' part of the gap, which only a new smooth problem lowers."""
    aim: Array
    """For that and the distance together."""

    @property
    def error(self) -> Array:
        return self.bound.distance + self.mismatch


class Method(NamedTuple):
    direction: Callable[[Problem, Point, Measure, Any, Array], tuple[Array, Any]]
    """Also from its memory and the steps on this smooth problem, and with its new memory."""
    quick: int
    """The steps of a quick smooth problem."""
    patience: int
    """After this many steps that gain nothing, a lane has stalled."""


def _newton(
    problem: Problem, point: Point, measure: Measure, memory: systems.Memory, _: Array
) -> tuple[Array, systems.Memory]:
    smooth, hessian = not problem.has_kinks, hessian_at(problem, point.slope, point.stiffness)
    needed = xp.clip(0.2 * divide(measure.aim, measure.bound.distance), TIGHTEST, LOOSEST)
    hessian = thinned(problem, hessian, sampled=smooth)
    return systems.solve(
        problem, hessian, memory, -measure.gradient, needed if smooth else AT_KINKS
    )


def newton(problem: Problem) -> Method:
    return Method(_newton, 3, 40 if problem.has_kinks else 8)


class State(NamedTuple):
    point: Point
    measure: Measure
    memory: Any
    history: Array | None
    steps: Array
    inner: Array
    """The steps on this smooth problem."""
    best: Array
    """The least objective, gap and error so far."""
    idle: Array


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
    pull, values = problem.pull(point.slope), loss.by_row(leads, classes)
    total, mismatch = problem.total(values), xp.zeros((), theta.dtype)
    dual = total + xp.sum(theta * pull)
    if problem.has_kinks:
        mismatch = problem.total(values - by_row_dot(point.slope, leads))
        dual = problem.total(loss.dual_value(point.slope, classes))
    bound = problem.bound(theta, pull, total, dual)
    allowed = allowed_error(problem, goal, theta, bound.objective)
    aim = AIM * xp.minimum(allowed, goal.tol * bound.objective)
    return Measure(problem.design.penalised[None] * theta - pull, bound, mismatch, aim)


def minimise(
    method: Method, problem: Problem, goal: Goal, point: Point, memory: Any, history: Any = None
) -> State:
    """A `history` gets the objective after each step."""
    eps = epsilon(point.theta.dtype)
    goal = goal._replace(tol=xp.maximum(goal.tol - least_gap(point.theta.dtype), 0))
    stiffest = STIFFEST / epsilon(problem.product_type) / problem.spread

    def running(state: State) -> Array:
        bound = state.measure.bound
        done = state.measure.error <= state.measure.aim
        done &= bound.gap <= AIM * goal.tol * bound.objective
        return ~done & (state.steps < goal.max_steps) & (state.idle < method.patience)

    def next_problem(state: State) -> State:
        old = state.point
        stiffness = xp.minimum(
            old.stiffness * pick(state.inner <= method.quick, GROWTH, 1.0), stiffest
        )
        point = begin(problem, old.theta, old.slope, stiffness, old.leads)
        return state._replace(
            point=point, measure=_measure(problem, goal, point), inner=0 * state.inner
        )

    def step(state: State) -> State:
        if problem.has_kinks:
            measure = state.measure
            solved = (measure.bound.distance <= SOLVED * measure.mismatch) & (state.inner > 0)
            state = only_if(solved & (measure.error > AIM * measure.aim), next_problem, state)
        point, measure, memory = state[:3]
        # Once `w` is good enough, the gap waits only for the classes to balance.
        balancing = (measure.error <= AIM * measure.aim) & (state.idle == 0)
        balancing &= problem.design.intercept
        direction, memory = only_if(
            ~balancing,
            lambda old: method.direction(problem, point, measure, old[1], state.inner),
            (xp.zeros_like(point.theta), memory),
        )
        if problem.design.intercept:

            def balance(_: Array) -> Array:
                hessian = hessian_at(problem, point.slope, point.stiffness)
                return systems.balance(problem, hessian, -measure.gradient[:, -1])

            direction = only_if(balancing, balance, direction)
        point = descend(problem, point, direction)[0]
        measure = _measure(problem, goal, point)
        new = xp.stack([measure.bound.objective, measure.bound.gap, measure.error])
        gained = new < state.best * xp.asarray([1 - 64 * eps, 0.9, 0.9], new.dtype)
        best, idle = xp.where(gained, new, state.best), xp.where(gained.any(), 0, state.idle + 1)
        history = None if state.history is None else put(state.history, state.steps, new[0])
        return State(point, measure, memory, history, state.steps + 1, state.inner + 1, best, idle)

    zero, best = xp.int32(0), xp.full(3, xp.inf, point.theta.dtype)
    first = State(point, _measure(problem, goal, point), memory, history, zero, zero, best, zero)
    return while_loop(running, step, first)
