import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit

from jaxlin import GridEdgeWarning
from jaxlin.estimators import LinearSVC, LinearSVCCV
from jaxlin.estimators._calibration import calibrate

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning"),
]

GRID = np.logspace(-3, 1, 10)
IRIS, SPECIES = load_iris(return_X_y=True)


def logistic(rows, offset=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    chance = expit(X @ [2, -1, 0] + offset)
    return X, np.where(rng.random(rows) < chance, "yes", "no"), chance


def mean_margin(model, X, y):
    return np.mean(np.where(y == model.classes_[1], 1, -1) * np.tanh(model.decision_function(X)))


@pytest.mark.parametrize(
    ("data", "options", "search"),
    [
        (logistic(101)[:2], {}, {}),
        (logistic(101)[:2], {"loss": "hinge"}, {"scoring": "roc_auc", "cv": 3}),
        (logistic(101)[:2], {}, {"scoring": mean_margin, "cv": ShuffleSplit(2, random_state=0)}),
        ((IRIS[25:], SPECIES[25:]), {"class_weight": "balanced"}, {"scoring": "f1_macro", "cv": 3}),
        ((IRIS, SPECIES), {"loss": "hinge", "class_weight": {2: 3}}, {"cv": 3}),
    ],
)
def test_agrees_with_grid_search(data, options, search):
    ours = LinearSVCCV(GRID, **options, **search).fit(*data)
    theirs = GridSearchCV(LinearSVC(**options), {"C": GRID}, **search).fit(*data)
    assert_allclose(ours.scores_.mean(axis=0), theirs.cv_results_["mean_test_score"], atol=1e-6)
    assert theirs.best_params_["C"] == ours.C_
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert_allclose(ours.coef_, theirs.best_estimator_.coef_, atol=1e-6)
    assert_array_equal(ours.support_, theirs.best_estimator_.support_)


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_weights_and_groups_reach_the_folds(scoring):
    X, y, _ = logistic(90)
    weight, groups = np.linspace(0.1, 9, 90), np.arange(90) % 6
    model = LinearSVCCV(GRID, cv=GroupKFold(3), scoring=scoring).fit(X, y, weight, groups=groups)
    train, test = next(GroupKFold(3).split(X, y, groups))
    right = LinearSVC(C=GRID[2]).fit(X[train], y[train], weight[train]).predict(X[test]) == y[test]
    parts = [y[test] == name for name in model.classes_] if scoring else [slice(None)]
    expected = np.mean([np.average(right[part], weights=weight[test][part]) for part in parts])
    assert model.scores_[0, 2] == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_default_grid_follows_the_scale_of_the_data(scale):
    X, y, _ = logistic(101)
    X = np.column_stack([X, np.full(101, 0.1)])
    plain, scaled = LinearSVCCV().fit(X, y), LinearSVCCV().fit(X * scale, y)
    assert_allclose(scaled.Cs_ * scale**2, plain.Cs_)
    assert_allclose(scaled.predict_proba(X * scale), plain.predict_proba(X), atol=1e-6)


def test_a_best_C_at_the_edge_of_a_given_grid_warns():
    with pytest.warns(GridEdgeWarning, match="edge of Cs"):
        model = LinearSVCCV(np.logspace(-5, -2, 10)).fit(IRIS, SPECIES)
    assert model.Cs_[-1] == model.C_


def test_unconverged_folds_warn_once():
    with pytest.warns(ConvergenceWarning, match="of 51 fits") as caught:
        LinearSVCCV(loss="hinge", max_iter=1).fit(*logistic(101)[:2])
    assert len(caught) == 1


def test_a_fold_with_one_class_does_not_spoil_the_search():
    X, y, _ = logistic(60)
    folds = [(np.flatnonzero(y == "no"), np.arange(60)), (np.arange(40), np.arange(40, 60))]
    model = LinearSVCCV(cv=folds, class_weight="balanced").fit(X, y)
    assert_allclose(model.scores_[0], np.mean(y == "no"))
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize(("offset", "class_weight"), [(0, None), (-3, None), (-3, "balanced")])
def test_probabilities_are_near_the_true_ones(offset, class_weight):
    X, y, _ = logistic(2000, offset)
    model = LinearSVCCV(class_weight=class_weight).fit(X, y)
    X, _, chance = logistic(2000, offset, seed=1)
    assert np.abs(model.predict_proba(X)[:, 1] - chance).mean() < 0.025


def test_calibration_is_not_fooled_by_an_overfitted_model():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(230, 28)), rng.integers(2, size=230)
    model = LinearSVCCV().fit(X[:30], y[:30])
    assert log_loss(y[30:], model.predict_proba(X[30:])) < 0.8


def test_calibration_recovers_a_softmax():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20000, 3))
    truth = softmax(2 * scores + [1, 0, -1], axis=1)
    codes = (truth.cumsum(axis=1) < rng.random((20000, 1))).sum(axis=1)
    assert_allclose(
        calibrate(scores, codes, np.ones(20000)).probabilities(scores), truth, atol=0.03
    )


@pytest.mark.parametrize("scores", [np.full(100, -1.0), np.linspace(1, -1, 100)])
def test_useless_scores_give_the_class_shares(scores):
    calibration = calibrate(scores[:, None], (np.arange(100) >= 80).astype(int), np.ones(100))
    assert_allclose(calibration.probabilities(scores[:, None])[:, 1], 0.2, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": 0}, "Cs is 0"),
        ({"Cs": [1, -1]}, "Cs is"),
        ({"cv": []}, "cv gives no split"),
        ({"scoring": ["accuracy", "f1"]}, "scoring is"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LinearSVCCV(**options).fit(IRIS, SPECIES)
