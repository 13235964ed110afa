"""A joint problem along a grid of C, in ascending order: each lane starts from the last two."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxlin._arrays.control import scan, select_lanes
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide
from jaxlin._core.data import in_range
from jaxlin._core.result import Fit
from jaxlin._engine.joint import systems
from jaxlin._engine.joint.certificate import Answer, certify, report
from jaxlin._engine.joint.descent import allowed_error, minimise, newton
from jaxlin._engine.joint.problem import Problem, Setup, rough, set_up
from jaxlin._engine.joint.search import Point, begin, descend
from jaxlin._engine.problem import Goal, Options, Start, Task
from jaxlin._engine.solvers.conditioning import LENIENCE, USUAL_TOL
from jaxlin._engine.solvers.lagrangian import MARGIN_SLACK

# A lane starts this many times softer than the last one ended, so that rows can change in bulk.
SOFTENING = 30.0
# Where that is not enough, the host tries this many times the slack.
WIDER = 7.0


class _Trail(NamedTuple):
    """What a lane leaves for the next."""

    C: Array
    theta: Array
    multiplier: Array | None
    stiffness: Array
    velocity: Array | None
    """Of `theta` by the logarithm of C, where a grid is long enough to use it."""
    speedup: Array
    memory: systems.Memory


def null_model(problem: Problem) -> Array:
    """The optimum as C falls to zero, or for a loss with kinks the zero model."""
    theta = xp.zeros_like(problem.sums)
    if not problem.design.intercept or problem.has_kinks:
        return theta
    logs = xp.log(problem.sums[:, -1] + (1 - problem.present[:, 0]))
    return problem.level(problem.design.extend(theta[:, :-1], logs))


def _objective(problem: Problem, point: Point) -> Array:
    loss = problem.total(problem.loss.by_row(point.leads, problem.classes))
    return problem.squared_norm(point.theta) / 2 + loss


def _first_point(setup: Setup, problem: Problem, trail: _Trail, start: Start | None) -> Point:
    stiffness, multiplier = xp.ones_like(trail.C), trail.multiplier
    if multiplier is not None:
        # Rows at their bound pull harder as C grows, and on separated rows nothing changes.
        own, ratio = problem.classes.own(multiplier), divide(trail.C, problem.C)
        free = divide(problem.total(xp.where(own > -1, own, 0)[0]), problem.total(own[0]))
        multiplier = multiplier * xp.where(own > -1, ratio**free, 1)
        stiffness = xp.maximum(
            trail.stiffness * trail.C / problem.C / SOFTENING, problem.first_stiffness
        )
    point = begin(problem, trail.theta, multiplier, stiffness)
    if trail.velocity is not None:
        ahead = trail.velocity * trail.speedup * xp.log(divide(problem.C, trail.C, 1))
        point = descend(problem, point, ahead)[0]
    if start is None:
        return point
    theta = problem.level(setup.space.lower(setup.design.from_model(start.model)))
    multiplier = None
    if problem.has_kinks:
        others = xp.clip(xp.nan_to_num(divide(start.dual, problem.share[None])), 0, 1)
        multiplier = problem.classes.balanced(others)
    given = begin(problem, theta, multiplier, stiffness)
    return select_lanes(_objective(problem, given) <= _objective(problem, point), given, point)


def _solve_lane(
    setup: Setup, problem: Problem, goal: Goal, point: Point, memory: systems.Memory
) -> tuple[Point, systems.Memory, Answer, Array, Array]:
    """The last point, the preconditioner, the answer, the steps, and whether `w` is accurate."""
    point, measure, memory, _, steps, *_ = minimise(newton(problem), problem, goal, point, memory)
    # Wider margins cost little, and clear separable rows of their rounding.
    slack = MARGIN_SLACK * xp.minimum(goal.tol, USUAL_TOL) * float(problem.has_kinks)

    def widened(slack: Array) -> tuple[Answer, Array]:
        model = setup.design.to_model(setup.space.lift(point.theta * (1 + slack)))
        return certify(setup, problem.C, model, point.slope)

    answer, distance = widened(slack)
    if on_host() and problem.has_kinks and answer.gap > goal.tol:
        answer = min(answer, widened(WIDER * slack)[0], key=lambda answer: answer.gap)
    usual = goal._replace(accuracy=xp.maximum(goal.tol, USUAL_TOL))
    allowed = allowed_error(problem, usual, point.theta, answer.objective)
    settled = (distance + measure.mismatch <= allowed) | (answer.gap * answer.objective <= allowed)
    if goal.sharp and goal.backed and problem.has_kinks:
        settled &= measure.error <= LENIENCE * measure.aim
    exact = setup.reduced.design
    if problem.design is exact or steps >= goal.max_steps or settled & (answer.gap <= goal.tol):
        return point, memory, answer, steps, settled
    # The host's float32 products fell short.
    problem = replace(problem, design=exact)
    point = begin(problem, point.theta, point.multiplier, point.stiffness)
    goal = goal._replace(max_steps=goal.max_steps - steps)
    point, _, answer, more, settled = _solve_lane(
        setup, problem, goal, point, systems.no_memory(problem)
    )
    return point, memory, answer, steps + more, settled


def solve_path(options: Options, task: Task, C: Array, start: Start | None, goal: Goal) -> Fit:
    setup = set_up(options, task)
    first = replace(setup.reduced, design=rough(setup.reduced.design))
    valid = task.valid & in_range(C, zero_allowed=False)

    def follow(trail: _Trail, lane: tuple[Array, Array, Start | None]) -> tuple[_Trail, Any]:
        C, wanted, start = lane
        problem = replace(first, C=C)
        point, memory, answer, *results = _solve_lane(
            setup,
            problem,
            goal._replace(max_steps=xp.where(wanted, goal.max_steps, 0)),
            _first_point(setup, problem, trail, start),
            trail.memory,
        )
        span, velocity, speedup = xp.log(divide(C, trail.C, 1)), None, trail.speedup
        if trail.velocity is not None:
            velocity = divide(point.theta - trail.theta, span)
            speedup = xp.sqrt(divide(xp.sum(velocity**2), xp.sum(trail.velocity**2), 1))
        multiplier = point.slope if problem.has_kinks else None
        speedup = xp.clip(speedup, 0.5, xp.exp(span))
        new = _Trail(C, point.theta, multiplier, point.stiffness, velocity, speedup, memory)
        return select_lanes(wanted & xp.isfinite(answer.objective), new, trail), (answer, *results)

    cold, zero, order = null_model(first), xp.zeros((), C.dtype), xp.argsort(C)
    multiplier = xp.zeros(task.y.shape, C.dtype) if first.has_kinks else None
    velocity = 0 * cold if len(C) > 2 else None
    trail = _Trail(zero, cold, multiplier, zero, velocity, zero, systems.no_memory(first))
    lanes = xp.where(valid, C, 1), valid & (first.present.sum() > 1), start
    results = scan(follow, trail, jax.tree.map(lambda leaf: leaf[order], lanes))[1]
    if not (on_host() and (xp.diff(order) > 0).all()):
        results = jax.tree.map(lambda leaf: leaf[xp.argsort(order)], results)
    answers, steps, settled = results
    ends = {"diverged": False, "exhausted": steps >= goal.max_steps, "settled": settled}
    return report(setup, C, valid, answers, steps, goal.tol, **ends)
