"""Ridge's leave-one-out predictions and scores, with the fits to all rows."""

from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxlin._arrays import checks
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import solver
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import Data, Targets, by_target, shape_lanes
from jaxlin._core.result import Fit
from jaxlin._engine.ridge.leave_one_out import LeaveOneOut, differentiable_leave_one_out
from jaxlin._verbs.scoring import Scorer, by_lane
from jaxlin.penalty import refuse_selection
from jaxlin.ridge._fit import MAX_STEPS, report, settled, solve_tasks, usable_scale


def check_left_out(data: Data, remedy: str = "folds=5") -> None:
    refuse_selection(data.penalty, "Leave-one-out", f"Pass {remedy}.")
    if is_matrix_free(data.X):
        raise ValueError(f"X has shape {data.X.shape}, too large for leave-one-out; pass {remedy}.")


def predict_left_out(intercept: bool, data: Data, alpha: Any, tol: Any = None) -> tuple[Fit, Array]:
    """For a checked 1-D grid, the fits to all rows, and `(K, n, *T)` predictions: each row's, from
    the fit to the others. A lane is converged only if these can be trusted too.

    Those of a row without weight mean nothing.
    """
    limits = checks.tolerance(tol, data.X.dtype), np.int32(MAX_STEPS)
    return settled(partial(_predict, intercept), data, alpha, *limits)


def score_left_out(
    intercept: bool,
    scorer: Scorer,
    per_target: bool,
    data: Data,
    alpha: Any,
    tol: Any,
    max_steps: Any,
) -> tuple[Fit, Array]:
    """The fits to all rows, with lanes `(K, *T)`, and their scores as those of a single fold.

    The scores are `(1, K)`, or `(1, K, T)` with `per_target`. A lane is converged only if its score
    can be trusted too.
    """
    return settled(partial(_score, intercept, scorer, per_target), data, alpha, tol, max_steps)


def _solve(
    intercept: bool, data: Data, alpha: Array, tol: Array, max_steps: Array
) -> tuple[Targets, Fit, Array]:
    targets, scale = usable_scale(by_target(data, labels=False), data.penalty)
    make = partial(LeaveOneOut, intercept, tol=tol, max_steps=max_steps, scale=scale)
    solution = solve_tasks(make, differentiable_leave_one_out, targets, alpha)
    fits = report(solution, targets, alpha, tol, solution.steps >= max_steps)
    return targets, fits, solution.extra


@solver(0)
def _predict(intercept: bool, data: Data, alpha: Array, *limits: Array) -> tuple[Fit, Array]:
    _, fits, predictions = _solve(intercept, data, alpha, *limits)
    predictions = xp.where(xp.isnan(fits.gap)[..., None], xp.nan, predictions)
    return shape_lanes(fits, data, alpha), predictions.swapaxes(1, 2).reshape(-1, *data.y.shape)


@solver(0, 1, 2)
def _score(
    intercept: bool,
    scorer: Scorer,
    per_target: bool,
    data: Data,
    alpha: Array,
    tol: Array,
    max_steps: Array,
) -> tuple[Fit, Array]:
    targets, fits, predictions = _solve(intercept, data, alpha, tol, max_steps)
    y, weight = targets.y[None], xp.atleast_2d(targets.weight)[None]
    void = xp.isnan(fits.gap) | ~targets.valid[None]
    if data.y.ndim == 1:
        predictions, y, weight, void = predictions[:, 0], y[:, 0], weight[:, 0], void[:, 0]
    joint = data.y.ndim == 2 and not per_target
    scores = by_lane(scorer, predictions, y, weight, joint=joint)
    scores = xp.where(void.any(axis=1) if joint else void, xp.nan, scores)
    return shape_lanes(fits, data, alpha), scores[None]
