"""First-order sweeps of the SVM: one target, with all lanes in step and sharing each product."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._core.design import describe
from jaxlin._core.matrix import Matrix
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._solvers import quasi_newton
from jaxlin._solvers.certificate import certify
from jaxlin._solvers.lagrangian import Problem
from jaxlin._solvers.quasi_newton import Goal, Trained
from jaxlin._solvers.svm_lanes import balanced, prepare, report
from jaxlin._solvers.whitening import Whitening, whiten

# Lanes go in groups whose vectors hold about this many entries, which bounds the memory...
GROUP_ENTRIES = 2**22
# ...but a product costs little less for fewer lanes than these.
LEAST_GROUP = 8

TrainLane = Callable[[Problem, Whitening, Array, Goal, Array], tuple[Trained, Any]]
"""Like `quasi_newton.train`, and also says whether the lane diverged."""


def by_default(*lane: Any) -> tuple[Trained, None]:
    return quasi_newton.train(*lane), None


def sweep(
    train_lane: TrainLane,
    X: Matrix,
    y: Array,
    weight: Array,
    valid: Array,
    C: Array,
    start: Linear | None,
    goal: Goal,
    *,
    intercept: bool,
    squared: bool,
) -> Fit:
    setup = prepare(y, weight, valid, C, intercept=intercept)
    design = describe(X, setup.weight, intercept=intercept)
    whitening = whiten(design, setup.weight, 1 / (setup.costs * setup.weight.sum()))

    def run(lane: tuple[Array, ...]) -> tuple[Trained, Any]:
        cost, scale, theta, wanted = lane
        problem = Problem(design, y, setup.weight, cost, squared)
        return train_lane(problem, Whitening(whitening.basis, scale), theta, goal, wanted)

    theta = (
        jnp.zeros((len(C), design.width), y.dtype) if start is None else design.from_model(start)
    )
    group = min(max(GROUP_ENTRIES // sum(X.shape), LEAST_GROUP), len(C))
    lanes, diverged = lax.map(
        run, (setup.costs, whitening.scale, theta, setup.open), batch_size=group
    )
    model, dual = (
        design.to_model(lanes.theta),
        setup.costs[:, None] * setup.weight[None] * lanes.share,
    )
    dual = balanced(y, dual) if intercept else dual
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
