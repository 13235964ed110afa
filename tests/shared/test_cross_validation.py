import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import XB, close, ridge_solution, svm_qp, yB
from scipy.optimize import minimize
from sklearn import metrics
from sklearn.model_selection import KFold, StratifiedKFold

import jaxlin
from jaxlin import GridEdgeWarning, losses, ridge, svm
from jaxlin._arrays.running import solver
from jaxlin._core.data import check_data
from jaxlin._verbs import scoring, selection
from jaxlin._verbs.folds import make_folds

any_grid = pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")


@pytest.mark.parametrize("classes", [2, 4])
def test_counted_folds_are_scikit_learns(classes):
    for seed in range(5):
        labels = np.random.default_rng(seed).integers(classes, size=47)
        y = labels == 1 if classes == 2 else svm.one_vs_rest(labels, classes)
        data = check_data(np.ones((47, 1)), y, None, labels=True)
        for stratified, splitter in (True, StratifiedKFold(4)), (False, KFold(4)):
            ours = make_folds(4, data, stratified=stratified).validation
            for mask, (_, index) in zip(ours, splitter.split(labels, labels), strict=True):
                np.testing.assert_array_equal(np.flatnonzero(mask), index)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (scoring.accuracy, lambda y, s, **w: metrics.accuracy_score(y > 0, s > 0, **w)),
        (
            scoring.balanced_accuracy,
            lambda y, s, **w: metrics.balanced_accuracy_score(y > 0, s > 0, **w),
        ),
        (scoring.roc_auc, metrics.roc_auc_score),
        (scoring.neg_hinge, lambda *a, **w: -metrics.hinge_loss(*a, **w)),
        (scoring.neg_mean_squared_error, lambda *a, **w: -metrics.mean_squared_error(*a, **w)),
        (scoring.neg_mean_absolute_error, lambda *a, **w: -metrics.mean_absolute_error(*a, **w)),
        (scoring.r2, metrics.r2_score),
    ],
)
def test_scorers_with_ties_and_weights(ours, theirs):
    scores, weight = XB[:, 0].round(), np.arange(60.0) % 4
    score = solver()(lambda *arrays: scoring.by_lane(ours, *arrays, joint=False))
    expected = [theirs(yB, lane, sample_weight=weight) for lane in (scores, -scores)]
    for run in score, jax.jit(score):
        found = run(np.float32([scores, -scores]), np.float32([yB]), np.float32([weight]))
        np.testing.assert_allclose(found, expected, atol=1e-5)


@any_grid
def test_svm_scores_equal_refits_eagerly_and_under_jit():
    grid, splits = np.array([60.0, 0.5, 6.0]), list(StratifiedKFold(5).split(XB, yB))

    def held_out(C, train, validation):
        w, b, _ = svm_qp(XB[train], yB[train], C)
        return metrics.roc_auc_score(yB[validation], XB[validation] @ w + b)

    expected = [np.mean([held_out(C, *split) for split in splits]) for C in grid]
    traced = jax.jit(lambda X, y: svm.cross_validate(X, y, grid, scoring="roc_auc"))(XB, yB)
    for cv in traced, svm.cross_validate(XB, yB, grid, folds=iter(splits), scoring="roc_auc"):
        np.testing.assert_allclose(cv.scores, expected, atol=1e-6)
        assert cv.best_strength == grid[cv.best_index] == grid[np.argmax(expected)]
        close(cv.fit.model.w, svm_qp(XB, yB, float(cv.best_strength))[0], "float32")


def test_the_default_C_grid_follows_the_scale_and_survives_a_rare_class():
    labels = np.r_[2, (yB[1:] > 0).astype(int)]
    small, large = (svm.cross_validate(XB * scale, svm.one_vs_rest(labels, 3)) for scale in (1, 64))
    np.testing.assert_allclose(large.strengths * 64**2, small.strengths, rtol=1e-4)
    np.testing.assert_allclose(large.scores, small.scores, atol=0.02)
    assert small.scores[small.best_index] > 0.75


@any_grid
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(25, 4), (12, 30)])
def test_leave_one_out_equals_refits(shape, intercept, dtype):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) + 2, rng.normal(size=(shape[0], 2))
    X[1] = X[2]
    weight, grid = np.arange(shape[0]) % 4, [0, 1e-3, 30]

    def error(alpha, target, row):
        w, b = ridge_solution(
            X, y[:, target], alpha, weight * (np.arange(len(y)) != row), intercept
        )
        return (y[row, target] - X[row] @ w - b) ** 2

    errors = np.array([[[error(a, t, i) for i in range(len(y))] for t in range(2)] for a in grid])
    cv = ridge.cross_validate(
        X, y, grid, sample_weight=weight, fit_intercept=intercept, per_target=True
    )
    close(cv.scores, -errors @ weight / weight.sum(), dtype)
    np.testing.assert_array_equal(cv.best_index, (errors @ weight).argmin(axis=0))
    np.testing.assert_array_equal(cv.fit.strength, cv.best_strength)


@any_grid
def test_ridge_folds_equal_refits():
    cv = ridge.cross_validate(XB, yB, [1.0, 10.0], folds=3, scoring="r2")
    for fold, (train, validation) in enumerate(KFold(3).split(XB)):
        w, b = ridge_solution(XB[train], yB[train], 10)
        expected = metrics.r2_score(yB[validation], XB[validation] @ w + b)
        assert cv.fold_scores[fold, 1] == pytest.approx(expected, abs=1e-5)


def test_the_default_alpha_grid_finds_what_a_users_grid_misses():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(30, 5))
    y = Z.sum(1) + 2 * rng.normal(size=30)
    assert 3e4 < ridge.cross_validate(100 * Z, y).best_strength < 3e5
    with pytest.warns(GridEdgeWarning, match="alpha=None"):
        ridge.cross_validate(100 * Z, y, [0.1, 1, 10])


def test_a_failed_lane_never_wins_and_a_tie_goes_to_the_simpler_model():
    grid, scores = np.float32([1, 2, 3, 4]), np.float32([[np.nan, 0.9, 0.5, 0.5]])
    status = np.array([[0, 3, 0, 0]])
    assert selection.choose("largest", grid, scores, status)[1] == 3
    assert selection.choose("smallest", grid, scores, status)[1] == 2


def log_cosh(scores, y):
    return jnp.logaddexp(scores - y, y - scores) - np.log(2)


@any_grid
@pytest.mark.parametrize("loss", [losses.huber(0.5), log_cosh], ids=["huber", "own"])
def test_any_loss_is_scored_by_its_held_out_mean(loss, x64):
    y, grid = XB @ [1, 2] + yB, np.array([0.3, 30])

    def held_out(C, train, validation):
        def mean_loss(theta, rows):
            return float(loss(XB[rows] @ theta[:2] + theta[2], y[rows]).mean())

        best = minimize(
            lambda theta: theta[:2] @ theta[:2] / 2 + C * mean_loss(theta, train), [0] * 3
        )
        return -mean_loss(best.x, validation)

    def scores(grid):
        return jaxlin.cross_validate(loss, XB, y, grid, folds=3).scores

    expected = [np.mean([held_out(C, *split) for split in KFold(3).split(XB)]) for C in grid]
    np.testing.assert_allclose(scores(grid), expected, rtol=1e-4)
    total, slopes = jax.value_and_grad(lambda grid: scores(grid).sum())(grid)
    assert total == pytest.approx(sum(expected), rel=1e-4)
    differences = (scores(1.001 * grid) - scores(0.999 * grid)) / (0.002 * grid)
    np.testing.assert_allclose(slopes, differences, rtol=1e-2)


def test_a_loss_of_labels_is_scored_by_accuracy():
    cv = jaxlin.cross_validate(losses.hinge, XB, yB, [60.0])
    for score, (train, test) in zip(cv.fold_scores, StratifiedKFold(5).split(XB, yB), strict=True):
        w, b, _ = svm_qp(XB[train], yB[train], 60)
        assert score[0] == pytest.approx(np.mean(np.sign(XB[test] @ w + b) == yB[test]))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_default_grid_follows_the_scale_of_the_targets(scale):
    y = scale * (XB @ [1, 2] + 0.1 * np.random.default_rng(1).normal(size=60))
    cv = jaxlin.cross_validate(losses.epsilon_insensitive(0.01 * scale), XB, y)
    np.testing.assert_allclose(cv.fit.model.w / scale, [1, 2], atol=0.06)


@any_grid
def test_a_users_scorer_gets_every_row():
    def of_even_rows(scores, y, weight):
        return -jnp.average((scores - y) ** 2, weights=weight * (np.arange(60) % 2 == 0))

    cv = ridge.cross_validate(XB, yB, [1.0], folds=2, scoring=of_even_rows)
    w, b = ridge_solution(XB[30:], yB[30:], 1)
    assert cv.fold_scores[0, 0] == pytest.approx(-np.mean((XB @ w + b - yB)[:30:2] ** 2), rel=1e-5)


def test_a_concrete_call_compiles_nothing(caplog):
    X, Y = XB[:53], np.column_stack([yB, XB.sum(axis=1) > 0.5, -yB])[:53]
    with jax.log_compiles():
        svm.cross_validate(X, Y > 0, scoring="roc_auc", sample_weight=np.arange(53) % 3)
        jaxlin.cross_validate(losses.huber(1.0), X, Y[:, 0])
        for folds in None, 3:
            ridge.cross_validate(X, Y, folds=folds, per_target=True)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text
