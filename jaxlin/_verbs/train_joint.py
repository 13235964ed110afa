"""The optax sweep over C of a joint loss."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._arrays import device
from jaxlin._arrays.control import map_groups
from jaxlin._arrays.sharded import by_strength
from jaxlin._core.data import Data, in_range
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._engine.batching import LANE_VECTORS
from jaxlin._engine.joint import quasi_newton
from jaxlin._engine.joint.certificate import certify, report
from jaxlin._engine.joint.problem import set_up
from jaxlin._engine.linear.whitening import Whitening, whiten
from jaxlin._engine.problem import Goal, Options, Task
from jaxlin._verbs.joint import as_one_task
from jaxlin._verbs.training import DUAL_SHARE, DUAL_STEPS, LinearLane, Recipe


def sweep_joint(
    options: Options,
    recipe: Recipe,
    data: Data,
    C: Array,
    start: Linear | None,
    tol: Array,
    key: Array | None,
) -> Fit:
    def sweep(task: Task, C: Array, start: Linear | None) -> tuple[Fit, None]:
        def on_device(C: Array, start: Linear | None) -> Fit:
            return _sweep(options, recipe, task, C, start, tol, key)

        return by_strength(on_device, task.X, C, start), None

    return as_one_task(sweep, data, C, start)[0]


def _sweep(
    options: Options,
    recipe: Recipe,
    task: Task,
    C: Array,
    start: Linear | None,
    tol: Array,
    key: Array | None,
) -> Fit:
    setup, valid = set_up(options, task), task.valid & in_range(C, zero_allowed=False)
    whole, design, usable = setup.whole, setup.design, jnp.where(valid, C, 1)
    loss, classes = whole.loss, whole.classes
    shared = whiten(design, whole.share, 1 / (usable * loss.curvature))
    y = classes.members(len(task.y)).astype(C.dtype)

    def by_row(scores: Array, y: Array) -> Array:
        rows = replace(classes, label=y.argmax(axis=0)[None])
        return loss.by_row(loss.leads(scores, rows), rows)

    def run(lane: tuple[Array, ...]) -> Any:
        C, scale, theta, wanted = lane
        problem, whitening = replace(whole, C=C), Whitening(shared.basis, scale)
        theta = problem.level(theta)
        if recipe.is_default:
            goal = Goal(tol, jnp.where(wanted, recipe.steps, 0))
            end = quasi_newton.train(problem, whitening, theta, goal, recipe.steps)
            taken = jnp.arange(recipe.steps) < end.steps
            history = jnp.where(taken, end.history, end.measure.bound.objective)
            theta, steps, diverged = end.point.theta, end.steps, jnp.array(False)
        else:
            unit = C * loss.curvature
            trained = LinearLane(design, y, C * whole.share, 0.5, by_row, whitening, 1.0, unit)
            theta, _, history, steps, diverged = trained.train(theta, recipe, key)
            theta, goal = (
                problem.level(theta),
                Goal(DUAL_SHARE * tol, jnp.where(wanted, DUAL_STEPS, 0)),
            )
            end = quasi_newton.train(problem, whitening, theta, goal, DUAL_STEPS)
        return (
            certify(setup, C, design.to_model(theta), end.point.slope)[0],
            steps,
            history,
            diverged,
        )

    theta = jnp.zeros((len(C), *whole.sums.shape), C.dtype)
    if start is not None:
        theta = design.from_model(start)
    lanes = usable, shared.scale, theta, valid & (whole.present.sum() > 1)
    group = device.lanes_at_once(len(C), LANE_VECTORS * len(y) * sum(task.X.shape) * C.itemsize)
    answers, steps, history, diverged = map_groups(run, lanes, group)
    ends = {"exhausted": steps >= recipe.steps, "diverged": diverged, "history": history}
    return report(setup, C, valid, answers, steps, tol, **ends)
