"""A point of a joint problem, and the line search from it.

A loss with kinks becomes a sequence of smooth problems by the augmented Lagrangian, as in
`solvers/lagrangian`: a row's slope is the point of the simplex nearest to
`multiplier + stiffness · leads`. Leads are updated by each step's change, never recomputed.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import pick, select_lanes, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide
from jaxlin._engine.joint.problem import Problem, by_row_dot
from jaxlin._engine.solvers.lagrangian import SEARCH_LIMIT, SEARCH_STRIDE

# The search ends where the derivative is between these shares of its first value.
SHORT, BEYOND = 0.3, -0.1
# A secant step goes at most this far across its bracket, so that both ends move.
FURTHEST = 0.8


class Point(NamedTuple):
    theta: Array
    leads: Array
    slope: Array
    multiplier: Array | None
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
    """A length and the derivative there, which is negative."""
    above: Array
    found: Array
    evaluations: Array


def descend(problem: Problem, point: Point, direction: Array) -> tuple[Point, Array]:
    """Move to near the minimum along `direction`; return the step's length too.

    The search finds the root of the derivative, as objective values are too coarse in float32.
    """
    classes, penalised = problem.classes, problem.design.penalised[None] * direction
    change = problem.scores(direction).astype(direction.dtype, copy=False)
    change -= classes.own(change)
    along, bend = xp.sum(point.theta * penalised), xp.sum(direction * penalised)
    start, trial = along + problem.total(by_row_dot(point.slope, change)), point.trial

    def refine(old: _Bracket) -> _Bracket:
        moved = change * (old.length * point.stiffness)
        moved += trial
        slope = problem.loss.prox(moved, classes)
        derivative = along + old.length * bend + problem.total(by_row_dot(slope, change))
        found = (derivative >= SHORT * start) & (derivative <= BEYOND * start)
        here = xp.stack([old.length, derivative])
        below, above = pick(derivative < 0, here, old.below), pick(derivative < 0, old.above, here)
        share = xp.fmin(xp.fmax(below[1] / (below[1] - above[1]), 1 / SEARCH_STRIDE), FURTHEST)
        stride = xp.fmin(divide(start, xp.minimum(start - below[1], 0), xp.inf), SEARCH_STRIDE)
        between = below[0] + share * (above[0] - below[0])
        length = pick(found, old.length, pick(above[0] == xp.inf, stride * below[0], between))
        return _Bracket(length, slope, below, above, found, old.evaluations + 1)

    def searching(at: _Bracket) -> Array:
        return (start < 0) & ~at.found & (at.evaluations < SEARCH_LIMIT)

    one = xp.ones_like(start)
    ends = xp.stack([0 * one, start]), xp.full(2, xp.inf, one.dtype)
    last = while_loop(searching, refine, _Bracket(one, point.slope, *ends, one < 0, xp.int32(0)))
    change *= last.length
    change += point.leads
    theta = point.theta + last.length * direction
    moved = point._replace(theta=theta, leads=change, slope=last.slope)
    return select_lanes(last.found, moved, point), pick(last.found, last.length, 0 * one)
