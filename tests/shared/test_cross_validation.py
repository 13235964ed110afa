import jax
import numpy as np
import pytest
from references import XB, close, ridge_solution, svm_qp, yB
from sklearn import metrics
from sklearn.model_selection import KFold, StratifiedKFold

from jaxlin import GridEdgeWarning, ridge, svm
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
    grid, scores = np.array([1.0, 2, 3, 4]), np.array([[np.nan, 0.9, 0.5, 0.5]])
    status = np.array([[0, 3, 0, 0]])
    assert selection.choose(grid, scores, status, larger_is_simpler=True).best == 3
    assert selection.choose(grid, scores, status, larger_is_simpler=False).best == 2
