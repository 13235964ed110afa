"""Preconditioned conjugate gradients, for lanes of vectors along the last axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide

Operator = Callable[[Array], Array]


class Search(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array
    active: Array
    steps: Array


def lane_dot(a: Array, b: Array) -> Array:
    return xp.sum(a * b, axis=-1, keepdims=True)


def conjugate_gradients(
    times: Operator, precondition: Operator, wanted: Array, reduction: Any, limit: Any
) -> Array:
    """Iterate from zero until the preconditioned residual's square has fallen by `reduction`."""
    return search(times, precondition, wanted, reduction, limit).solution


def search(
    times: Operator, precondition: Operator, wanted: Array, reduction: Any, limit: Any
) -> Search:
    """`conjugate_gradients`, with the state in which it ended."""

    def step(old: Search) -> Search:
        image = times(old.direction)
        bend = lane_dot(old.direction, image)
        active = old.active & (bend > 0)
        stride = xp.where(active, divide(old.size, bend), 0)
        residual = old.residual - stride * image
        scaled = precondition(residual)
        size = lane_dot(residual, scaled)
        active &= size > reduction * first
        direction = scaled + xp.where(active, divide(size, old.size), 0) * old.direction
        solution = old.solution + stride * old.direction
        return Search(solution, residual, direction, size, active, old.steps + 1)

    direction = precondition(wanted)
    first = lane_dot(wanted, direction)
    start = Search(xp.zeros_like(wanted), wanted, direction, first, first > 0, xp.int32(0))
    return while_loop(lambda at: at.active.any() & (at.steps < limit), step, start)
