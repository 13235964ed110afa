"""The host's shortcut through the folds of tall data, against refits."""

import numpy as np
import pytest
from references import close, random_problem, ridge_objective, ridge_solution

from jaxlin import Penalty, ridge
from jaxlin.ridge import _held_out

pytestmark = pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
GRID = [1e-2, 1e9, 30]


@pytest.fixture
def trials(monkeypatch):
    """What the shortcut made of each fold, which it tries however small the problem."""
    seen, call = [], _held_out.Shortcut.__call__
    monkeypatch.setattr(_held_out, "SMALL_WORK", 0)
    monkeypatch.setattr(
        _held_out.Shortcut, "__call__", lambda *given: seen.append(call(*given)) or seen[-1]
    )
    return seen


def refits(X, Y, weight, run, intercept=True):
    for fold, k, t in np.ndindex(run.max() + 1, len(GRID), Y.shape[1]):
        problem = X, Y[:, t], GRID[k], weight * (run != fold)
        w, b = ridge_solution(*problem, intercept)
        error = np.average((X @ w + b - Y[:, t]) ** 2, weights=weight * (run == fold))
        yield (fold, k, t), problem, (w, b), error


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
def test_scores_models_and_gaps_are_those_of_refits(intercept, keep, trials, dtype):
    run, options = np.arange(90) % 3, {"fit_intercept": intercept, "fold_models": keep}
    for seed in range(6):
        X, y, weight = random_problem(seed, 90, 7, decades=2)
        Y = np.c_[y + 10, X[:, 2] + y].astype(np.float32).astype(float)
        junk = (np.where(weight[:, None] > 0, part, np.nan) for part in (X, Y))
        cv = ridge.cross_validate(
            *junk, GRID, folds=run, per_target=True, sample_weight=weight, **options
        )
        for lane, problem, (w, b), error in refits(X, Y, weight, run, intercept):
            close(-cv.fold_scores[lane], error, dtype)
            if keep and (trial := trials[lane[0] - 3]) is not None:
                model = cv.fold_models[lane]
                close(model.w, w, dtype, float32=2e-3)
                found = ridge_objective(model.w, model.b, *problem)
                assert 1 - ridge_objective(w, b, *problem) / found <= trial.gap[lane[1:]]
    assert np.mean([trial is not None for trial in trials]) > (0.5 if keep else 0.9)


@pytest.mark.parametrize("size", [1e9, 1e20])
def test_a_fold_whose_sums_cancel_is_left_to_the_solver(size, trials, x64):
    rng, run = np.random.default_rng(0), np.arange(60) // 30
    X = rng.normal(size=(60, 3))
    Y = X.sum(axis=1, keepdims=True) + rng.normal(size=(60, 1))
    X[0, 0] = size
    cv = ridge.cross_validate(X, Y, GRID, folds=run)
    assert trials[0] is None
    close(cv.fold_models.w[0, 0, 0], ridge_solution(X[30:], Y[30:, 0], GRID[0])[0], "float64")


def test_one_target_with_scales_and_a_column_that_only_one_fold_has(trials):
    rng, run = np.random.default_rng(0), np.arange(60) // 20
    X = np.c_[rng.normal(size=(60, 3)), run == 0].astype(np.float32).astype(float)
    y, scale = X.sum(axis=1) + rng.normal(size=60), np.array([4, 0.25, 1, 16])
    cv = ridge.cross_validate(X, y, GRID, folds=run, penalty=Penalty(scale))
    assert None not in trials
    for lane, _, (w, _), error in refits(X / np.sqrt(scale), y[:, None], np.ones(60), run):
        close(-cv.fold_scores[lane[:2]], error, "float32")
        close(cv.fold_models.w[lane[:2]], w / np.sqrt(scale), "float32")
