"""The optax sweep over C of a loss of labels."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxlin._arrays import checks
from jaxlin._arrays.progress import Progress
from jaxlin._arrays.running import compiled, is_concrete
from jaxlin._arrays.sharded import by_strength
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core import slabs
from jaxlin._core.data import Data, by_target, check_data, check_init, check_strength, shape_lanes
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._core.scaled import in_scaled_columns
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.descent import by_default, sweep
from jaxlin._engine.linear.whitening import Whitening
from jaxlin._engine.problem import Goal, Options, Problem, Task
from jaxlin._engine.solvers import quasi_newton
from jaxlin._engine.solvers.quasi_newton import Point, Trained
from jaxlin._verbs.joint import check_classes
from jaxlin._verbs.train_joint import sweep_joint
from jaxlin._verbs.train_mapped import check_rows, train_mapped
from jaxlin._verbs.training import (
    DEFAULT_TOL,
    DUAL_SHARE,
    DUAL_STEPS,
    LinearLane,
    Recipe,
    check_recipe,
)
from jaxlin.losses import Loss
from jaxlin.penalty import refuse_selection


def train_as(
    caller: str,
    loss: Loss,
    X: Any,
    y: Any,
    C: Any,
    sample_weight: Any,
    fit_intercept: Any,
    penalty: Any,
    optimizer: Any,
    steps: Any,
    tol: Any,
    init: Any,
    batch_size: Any,
    key: Any,
    precondition: Any,
    progress: Any,
) -> Fit:
    """The arguments are those of `svm.train`. Messages name `caller`."""
    options = Options(loss, checks.flag("fit_intercept", fit_intercept))
    shown = None if progress is None else checks.flag("progress", progress)
    if _stays_in_file(X, batch_size):
        if penalty is not None or loss.joint:
            what = "joint loss" if loss.joint else "penalty"
            raise ValueError(f"A run from a file takes no {what}; load X with `np.array(X)`.")
        _require_concrete(caller, y, C, sample_weight, tol, init, key)
        X, y = np.asarray(checks.numeric("X", X)), checks.numeric("y", y)
        slabs.check_shapes(X, y)
        dtype = checks.float_type(X)
        grid = np.asarray(check_strength("C", C, dtype, zero_allowed=False))
        recipe, key = check_recipe(optimizer, steps, batch_size, key, precondition, len(X))
        limit = np.asarray(checks.tolerance(tol, dtype, DEFAULT_TOL))
        assert key is not None
        with Progress(caller, shown=shown, logged=True) as meter:
            rows = check_rows(X, y, sample_weight, meter)
            result = train_mapped(options, recipe, rows, y.shape[1:], grid, init, limit, key)
    elif shown:
        raise ValueError(
            "progress follows only a run from a file; pass an `np.memmap` and batch_size, or "
            "leave progress out. Other runs are one compiled call."
        )
    else:
        data = check_data(X, y, sample_weight, labels=True, penalty=penalty)
        check_classes(loss, data)
        refuse_selection(data.penalty, "train", "Use `fit`, whose zeros are exact.")
        strength = check_strength("C", C, data.X.dtype, zero_allowed=False)
        recipe, key = check_recipe(optimizer, steps, batch_size, key, precondition, len(data.X))
        start = None if init is None else check_init(init, data, strength)
        target = checks.tolerance(tol, data.X.dtype, DEFAULT_TOL)
        result = _guarded(options, recipe, data, strength, start, target, key)
    warn_on_failure(result.status, result.gap, caller)
    return result


def _stays_in_file(X: Any, batch_size: int | None) -> bool:
    """Whether `X` is mapped, and a batch is only a part of it."""
    if batch_size is None or slabs.mapping(X) is None or X.ndim != 2:
        return False
    return checks.count("batch_size", batch_size) < len(X)


def _require_concrete(caller: str, *arguments: object) -> None:
    if not is_concrete(arguments):
        raise TypeError(
            f"X is memory-mapped, and compiled code cannot read a file. Call {caller} outside "
            "`jit`, `vmap` and `grad`, with a 1-D C for a sweep, or load X with `np.array(X)`."
        )


@compiled(0, 1)
def _guarded(
    options: Options, recipe: Recipe, data: Data, C: Array, start: Linear | None, *rest: Any
) -> Fit:
    def run(data: Data, start: Linear | None) -> Fit:
        advice = "Use `svm.fit` or `logistic.fit`, whose derivative is the optimum's."
        return refuse_derivative(
            partial(sweep_joint if options.loss.joint else _sweep, options, recipe),
            advice,
            data,
            C,
            start,
            *rest,
        )

    return in_scaled_columns(run, data, start)


def _sweep(
    options: Options,
    recipe: Recipe,
    data: Data,
    C: Array,
    start: Linear | None,
    tol: Array,
    key: Array | None,
) -> Fit:
    def by_recipe(
        y: Array,
        problem: Problem,
        whitening: Whitening,
        start: Point,
        goal: Goal,
        wanted: Array,
    ) -> tuple[Trained, Array]:
        costs, loss = problem.cost * problem.weight, options.loss.value
        unit = costs.sum() * options.loss.curvature
        lane = LinearLane(problem.design, y, costs, 0.5, loss, whitening, 1.0, unit)
        run = lane.train(start.theta, recipe, key)
        judge = quasi_newton.train(
            problem,
            whitening,
            start._replace(theta=run.params),
            Goal(DUAL_SHARE * goal.tol, DUAL_STEPS),
            wanted,
        )
        return Trained(judge.end._replace(theta=run.params), run.steps, run.history), run.diverged

    targets, goal = by_target(data, labels=True), Goal(tol, recipe.steps)

    def train_target(y: Array, weight: Array, valid: Array, start: Linear | None) -> Fit:
        task = Task(targets.X, y, weight, valid)
        train_lane = by_default if recipe.is_default else partial(by_recipe, y)
        train_grid = partial(sweep, train_lane, options, task, goal=goal)
        return by_strength(train_grid, targets.X, C.reshape(-1), start)

    # Targets go together, sharing each product, unless each needs long vectors or a d×d matrix.
    in_turn = is_matrix_free(data.X) or targets.weight.ndim == 2
    return shape_lanes(targets.map(train_target, start, at_once=1 if in_turn else None), data, C)
