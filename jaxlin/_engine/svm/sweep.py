"""First-order sweeps of the SVM: one target and a grid of C.

Lanes advance in step and share each product with `X`. On a CPU, sparse lanes instead go in
ascending order of C, each from its neighbour's optimum.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays import device
from jaxlin._arrays.control import map_groups, select_lanes
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._engine.linear.whitening import Whitening, whiten
from jaxlin._engine.svm import quasi_newton
from jaxlin._engine.svm.certificate import certify
from jaxlin._engine.svm.lagrangian import Problem
from jaxlin._engine.svm.lanes import (
    LANE_VECTORS,
    LONGEST_JUMP,
    WARM_STIFFNESS,
    Goal,
    Options,
    Task,
    balanced,
    prepare,
    report,
)
from jaxlin._engine.svm.quasi_newton import Point, Trained, cold

# A product costs little less for fewer lanes than these.
LEAST_GROUP = 8
# A warm start softens the hinge by this factor, so that rows can cross the margin in bulk.
SOFTENING = 0.3

TrainLane = Callable[[Problem, Whitening, Point, Goal, Array], tuple[Trained, Any]]
"""Like `quasi_newton.train`, and also says whether the lane diverged."""


def _follow(end: Point, ratio: Array) -> Point:
    """Start from the optimum at `ratio` times the cost: duals keep their size, or their bound."""
    share = jnp.where(end.share == 1, 1, end.share * ratio)
    return Point(end.theta, share, jnp.minimum(SOFTENING * ratio * end.stiffness, WARM_STIFFNESS))


def by_default(*lane: Any) -> tuple[Trained, None]:
    return quasi_newton.train(*lane), None


def sweep(
    train_lane: TrainLane, options: Options, task: Task, C: Array, start: Linear | None, goal: Goal
) -> Fit:
    (intercept, squared), (X, y) = options, task[:2]
    setup = prepare(task, C, intercept=intercept)
    design = describe(X, setup.weight, intercept=intercept)
    whitening = whiten(design, setup.weight, 1 / (setup.costs * setup.weight.sum()))

    def run(
        lane: tuple[Array, ...], previous: tuple[Array, Point] | None = None
    ) -> tuple[Trained, Any]:
        cost, scale, theta, wanted = lane
        problem = Problem(design, y, setup.weight, cost, squared)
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
        results = lax.scan(run_next, nothing, jax.tree.map(lambda leaf: leaf[order], inputs))[1]
        lanes, diverged = jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], results)
    else:
        group = device.lanes_at_once(len(C), LANE_VECTORS * sum(X.shape) * y.itemsize, LEAST_GROUP)
        lanes, diverged = map_groups(run, inputs, group)
    model = design.to_model(lanes.end.theta)
    costs = setup.costs[:, None] * setup.weight[None]
    dual = costs * lanes.end.share
    dual = balanced(y, dual, jnp.inf if squared else costs) if intercept else dual
    proof = certify(design, y, setup.weight, setup.costs, model, dual, squared)
    return report(
        setup,
        C,
        model,
        dual,
        proof.objective,
        proof.gap,
        lanes.steps,
        goal.tol,
        exhausted=lanes.steps >= goal.max_steps,
        diverged=diverged,
        history=lanes.history if goal.history else None,
    )
