"""A point of a joint problem, and the line search from it.

A loss with kinks becomes a sequence of smooth problems by the augmented Lagrangian, as in
`solvers/lagrangian`: a row's slope is the point of the simplex nearest to
`multiplier + stiffness · leads`. Leads are updated by each step's change, never recomputed.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import masked_if, pick, select_lanes, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._engine.joint.problem import Problem, by_row_dot
from jaxlin._engine.solvers.lagrangian import SEARCH_LIMIT, SEARCH_STRIDE

# The search ends where the derivative is between these shares of its first value.
SHORT, BEYOND = 0.3, -0.1


class Point(NamedTuple):
    theta: Array
    leads: Array
    slope: Array
    multiplier: Any
    """None for a smooth loss."""
    stiffness: Array

    @property
    def trial(self) -> Array:
        if self.multiplier is None:
            return self.leads
        return self.multiplier + self.stiffness * self.leads


def begin(
    problem: Problem, theta: Array, multiplier: Any, stiffness: Any, leads: Array | None = None
) -> Point:
    leads = problem.leads(theta) if leads is None else leads
    point = Point(theta, leads, leads, multiplier, stiffness)
    return point._replace(slope=problem.loss.prox(point.trial, problem.classes))


class _Bracket(NamedTuple):
    length: Array
    slope: Array
    below: Array
    above: Array
    found: Array
    evaluations: Array


def descend(problem: Problem, point: Point, direction: Array) -> tuple[Point, Array]:
    """Move to near the minimum along `direction`; return the step's length too.

    The search finds the derivative's root by Newton's method in a bracket. Objective values would
    be too coarse for it in float32.
    """
    classes, penalised = problem.classes, problem.design.penalised[None] * direction
    change = problem.scores(direction)
    change -= classes.own(change)
    along, bend = xp.sum(point.theta * penalised), xp.sum(direction * penalised)
    start, trial = along + problem.total(by_row_dot(point.slope, change)), point.trial

    def refine(old: _Bracket) -> _Bracket:
        moved = change * (old.length * point.stiffness).astype(change.dtype)
        moved += trial
        slope = problem.loss.prox(moved, classes)
        derivative = along + old.length * bend + problem.total(by_row_dot(slope, change))
        found = (derivative >= SHORT * start) & (derivative <= BEYOND * start)
        below, above = (
            pick(derivative < 0, old.length, old.below),
            pick(derivative < 0, old.above, old.length),
        )

        def guess(_: Array) -> Array:
            q, scale = problem.loss.jacobian(slope, classes)
            bent = scale * by_row_dot(q, (change - by_row_dot(q, change)[None]) ** 2)
            root = old.length - derivative / (bend + point.stiffness * problem.total(bent))
            middle = pick(below == 0, above / SEARCH_STRIDE, (below * above) ** 0.5)
            # Where no row is curved, Newton's step has no bound.
            furthest = pick(above == xp.inf, below * SEARCH_STRIDE, above)
            return pick((root > below) & (root < furthest), root, xp.minimum(middle, furthest))

        length = masked_if(~found, guess, old.length)
        return _Bracket(length, slope, below, above, found, old.evaluations + 1)

    def searching(at: _Bracket) -> Array:
        return (start < 0) & ~at.found & (at.evaluations < SEARCH_LIMIT)

    one = xp.ones_like(start)
    ends = 0 * one, xp.inf * one
    last = while_loop(searching, refine, _Bracket(one, point.slope, *ends, one < 0, xp.int32(0)))
    change *= last.length
    change += point.leads
    theta = point.theta + last.length * direction
    moved = point._replace(theta=theta, leads=change, slope=last.slope)
    return select_lanes(last.found, moved, point), pick(last.found, last.length, 0 * one)
