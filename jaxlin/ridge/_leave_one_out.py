"""Ridge's leave-one-out scores, with the fits to all rows."""

from functools import partial
from typing import Any

from jax import Array

from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data, by_target, shape_lanes
from jaxlin._core.result import Fit
from jaxlin._engine.ridge.leave_one_out import LeaveOneOut, differentiable_leave_one_out
from jaxlin._verbs.scoring import Scorer, by_lane
from jaxlin.ridge._fit import report, settled, solve_tasks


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
    targets = by_target(data, labels=False)
    make = partial(LeaveOneOut, intercept, tol=tol, max_steps=max_steps)
    solution = solve_tasks(make, differentiable_leave_one_out, targets, alpha)
    fits = report(solution, targets, alpha, tol, solution.steps >= max_steps)
    predictions, y, weight = solution.extra, targets.y[None], xp.atleast_2d(targets.weight)[None]
    void = xp.isnan(fits.gap) | ~targets.valid[None]
    if data.y.ndim == 1:
        predictions, y, weight, void = predictions[:, 0], y[:, 0], weight[:, 0], void[:, 0]
    joint = data.y.ndim == 2 and not per_target
    scores = by_lane(scorer, predictions, y, weight, joint=joint)
    scores = xp.where(void.any(axis=1) if joint else void, xp.nan, scores)
    return shape_lanes(fits, data, alpha), scores[None]
