"""First-order sweeps, as `train` runs them: one target and a grid of C.

Lanes advance in step and share each product with `X`. On a CPU, sparse lanes instead go in
ascending order of C, each from its neighbour's optimum.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._arrays import device
from jaxlin._arrays.control import map_groups, scan, select_lanes
from jaxlin._arrays.precision import divide
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._engine.batching import LANE_VECTORS
from jaxlin._engine.certificate import certify
from jaxlin._engine.linear.whitening import Whitening, whiten
from jaxlin._engine.problem import Answers, Goal, Options, Problem, Setup, Task, prepare, report
from jaxlin._engine.solvers import quasi_newton
from jaxlin._engine.solvers.method import LONGEST_JUMP
from jaxlin._engine.solvers.newton_path import WARM_STIFFNESS
from jaxlin._engine.solvers.quasi_newton import Point, Trained, cold

# A product costs little less for fewer lanes than these.
LEAST_GROUP = 8
# A warm start softens the hinge by this factor, so that rows can cross the margin in bulk.
SOFTENING = 0.3

TrainLane = Callable[[Problem, Whitening, Point, Goal, Array], tuple[Trained, Any]]
"""Like `quasi_newton.train`, and also says whether the lane diverged."""


def _follow(end: Point, ratio: Array) -> Point:
    """Start from the optimum at `ratio` times the cost: duals keep their size, or their bound."""
    dual = jnp.where(abs(end.dual) == 1, end.dual, end.dual * ratio)
    return Point(end.theta, dual, jnp.minimum(SOFTENING * ratio * end.stiffness, WARM_STIFFNESS))


def by_default(*lane: Any) -> tuple[Trained, Array]:
    return quasi_newton.train(*lane), jnp.array(False)


def sweep(
    train_lane: TrainLane, options: Options, task: Task, C: Array, start: Linear | None, goal: Goal
) -> Fit:
    intercept, (X, y), setup = options.intercept, task[:2], prepare(options, task, C)
    design = describe(X, setup.weight, intercept=intercept)
    whitening = whiten(design, setup.weight, 1 / (setup.costs * setup.weight.sum()))

    def run(
        lane: tuple[Array, ...], previous: tuple[Array, Point] | None = None
    ) -> tuple[Trained, Any]:
        cost, scale, theta, wanted = lane
        problem = setup.problem(design, cost)
        point = cold(problem, theta)
        if previous is not None:
            last_cost, end = previous
            point = select_lanes(
                last_cost * LONGEST_JUMP >= cost, _follow(end, last_cost / cost), point
            )
        return train_lane(problem, Whitening(whitening.basis, scale), point, goal, wanted)

    def run_next(
        previous: tuple[Array, Point], lane: tuple[Array, ...]
    ) -> tuple[tuple[Array, Point], tuple[Trained, Any]]:
        result = run(lane, previous if start is None and train_lane is by_default else None)
        finished = lane[3] & (result[0].steps < goal.max_steps)
        return (jnp.where(finished, lane[0], 0), result[0].end), result

    theta = (
        jnp.zeros((len(C), design.width), y.dtype) if start is None else design.from_model(start)
    )
    inputs = setup.costs, whitening.scale, theta, setup.open
    if isinstance(X, SparseMatrix) and device.on_cpu():
        # Most lanes need far fewer steps than the slowest, which outweighs sharing the products.
        order, zero = jnp.argsort(setup.costs), jnp.zeros((), y.dtype)
        nothing = zero, Point(theta[0], 0 * y, zero)
        results = scan(run_next, nothing, jax.tree.map(lambda leaf: leaf[order], inputs))[1]
        lanes, diverged = jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], results)
    else:
        group = device.lanes_at_once(len(C), LANE_VECTORS * sum(X.shape) * y.itemsize, LEAST_GROUP)
        lanes, diverged = map_groups(run, inputs, group)
    model = design.to_model(lanes.end.theta)
    dual = _balanced(setup, lanes.end.dual) if intercept else lanes.end.dual
    answers = Answers(model, dual, *certify(design, setup, setup.costs, model, dual)[:2])
    ends = {"exhausted": lanes.steps >= goal.max_steps, "diverged": diverged}
    return report(setup, C, answers, lanes.steps, goal.tol, history=lanes.history, **ends)


def _balanced(setup: Setup, dual: Array) -> Array:
    """Make `Σ weight · dual = 0`, as a free bias demands.

    Duals between their bounds take up the difference if they can, so that the others stay exactly
    at theirs. Failing that, those of the heavier sign shrink.
    """

    def total(values: Array) -> Array:
        return jnp.sum(setup.weight[None] * values, axis=1, keepdims=True)

    room = jnp.minimum(dual - setup.terms.low[None], setup.terms.high[None] - dual)
    share = divide(total(dual), total(room), jnp.inf)
    positive, negative = total(jnp.maximum(dual, 0)), total(jnp.maximum(-dual, 0))
    shrink = divide(jnp.minimum(positive, negative), jnp.where(dual > 0, positive, negative))
    return jnp.where(abs(share) < 1, dual - share * room, dual * shrink)
