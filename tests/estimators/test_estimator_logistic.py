import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as reference
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier

from jaxlin import GridEdgeWarning
from jaxlin.estimators import LogisticRegression, LogisticRegressionCV

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 5))
THREE = np.array(list("abc"))[(1.5 * X[:, :3] + rng.gumbel(size=(90, 3)) + [1, 0, 0]).argmax(1)]
TWO = np.where(THREE == "a", "a", "b")
WEIGHT = rng.uniform(0.5, 3, 90)
CS = [0.003, 0.3, 30]
EXACT = {"tol": 1e-12, "solver": "newton-cg"}
CLASSES = pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])


@CLASSES
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"class_weight": {"a": 0.2}}, {"class_weight": "balanced"}],
    ids=str,
)
def test_agrees_with_scikit_learn(y, options):
    ours = LogisticRegression(C=0.4, **options).fit(X, y, WEIGHT)
    theirs = reference.LogisticRegression(C=0.4, **EXACT, **options).fit(X, y, WEIGHT)
    for name in "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4, strict=True)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert_allclose(ours.predict_log_proba(X), np.log(ours.predict_proba(X)))
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.n_iter_.shape == (1,)


@pytest.mark.parametrize(
    ("options", "ratio"),
    [
        ({"l1_ratio": 1}, 1),
        ({"penalty": "l1"}, 1),
        ({"penalty": "l1", "l1_ratio": None}, 1),
        ({"l1_ratio": 0.6}, 0.6),
        ({"penalty": "elasticnet", "l1_ratio": 0.6}, 0.6),
    ],
    ids=str,
)
def test_l1_meets_its_optimality_conditions(options, ratio):
    model = LogisticRegression(C=0.05, **options).fit(X, TWO, WEIGHT)
    dual, w = 0.05 * WEIGHT * ((TWO == "b") - model.predict_proba(X)[:, 1]), model.coef_[0]
    pull = dual @ X - (1 - ratio) * w
    assert_allclose(pull[w != 0], ratio * np.sign(w[w != 0]), atol=1e-5)
    assert abs(pull[w == 0]).max() < ratio and abs(dual.sum()) < 1e-6 and w.any()


def test_l1_on_three_classes_names_a_remedy_that_works():
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        LogisticRegression(l1_ratio=1).fit(X, THREE)
    assert OneVsRestClassifier(LogisticRegression(l1_ratio=1)).fit(X, THREE).score(X, THREE) > 0.6


def test_alpha_is_the_inverse_of_C():
    assert_allclose(
        *(LogisticRegression(**o).fit(X, TWO).coef_ for o in ({"alpha": 4}, {"C": 0.25}))
    )
    model = LogisticRegressionCV(alphas=[4, 0], cv=2).fit(X, TWO)
    assert_allclose([model.Cs_, model.alphas_], [[0.25, np.inf], [4, 0]])


@CLASSES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{"C": np.inf, "l1_ratio": 1}, {"penalty": None}], ids=str)
def test_no_penalty_is_maximum_likelihood_at_any_scale(y, dtype, options):
    MNLogit = pytest.importorskip("statsmodels.discrete.discrete_model").MNLogit
    best = MNLogit(np.unique(y, return_inverse=True)[1], np.c_[X, np.ones(90)]).fit(disp=False)
    scale = np.array([1e-9, 1e-3, 1, 1e3, 1e9])
    model = LogisticRegression(**options).fit((X * scale).astype(dtype), y)
    theta = np.c_[model.coef_ * scale, model.intercept_]
    assert_allclose(theta[1:] - theta[0] if y is THREE else theta, best.params.T, atol=2e-3)


@CLASSES
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_no_penalty_shares_dependent_columns_and_drops_constant_ones(y, form):
    plain = LogisticRegression(C=np.inf).fit(X, y).coef_
    model = LogisticRegression(C=np.inf).fit(form(np.c_[X, X[:, 0], np.full(90, 0.1)]), y)
    half = plain[:, :1] / 2
    assert_allclose(model.coef_, np.c_[half, plain[:, 1:], half, 0 * half], atol=2e-2)


@pytest.mark.parametrize("classes", [2, 3])
def test_no_penalty_on_separable_classes_warns(classes):
    y = X[:, :classes].argmax(axis=1)
    with pytest.warns(ConvergenceWarning, match="separable") as caught:
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert len(caught) == 1 and log_loss(y, model.predict_proba(X)) < 1e-6


@CLASSES
def test_a_warm_start_saves_steps_and_changes_nothing_else(y):
    model = LogisticRegression(warm_start=True).fit(X, y)
    steps, coef = model.n_iter_, model.coef_
    assert model.fit(X, y).n_iter_ < steps
    assert_allclose(model.coef_, coef, atol=1e-4)
    assert_allclose(model.fit(X[:, :2], y).coef_, LogisticRegression().fit(X[:, :2], y).coef_)


@CLASSES
@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "balanced_accuracy"])
def test_cross_validation_agrees_with_scikit_learn(y, refit, scoring):
    options = {"Cs": CS, "cv": 3, "scoring": scoring, "refit": refit}
    ours = LogisticRegressionCV(**options).fit(X, y, WEIGHT)
    theirs = reference.LogisticRegressionCV(**options, **EXACT).fit(X, y, WEIGHT)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3, strict=True)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-4)
    for name in "scores_", "coefs_paths_":
        found, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            found, expected = [found[label] for label in expected], list(expected.values())
        # scikit-learn's versions differ in whether they keep an axis of one ratio.
        assert_allclose(np.squeeze(found), np.squeeze(expected), atol=1e-3)


def test_classes_are_balanced_over_all_rows_and_only_for_training():
    train, test = np.arange(50), np.arange(50, 90)
    options = {"cv": [(train, test)], "scoring": "neg_log_loss", "use_legacy_attributes": False}
    model = LogisticRegressionCV(Cs=[1.0], class_weight="balanced", **options).fit(X, THREE)
    factors = {label: 30 / np.sum(label == THREE) for label in "abc"}
    fold = reference.LogisticRegression(class_weight=factors, **EXACT).fit(X[train], THREE[train])
    assert_allclose(model.scores_, -log_loss(THREE[test], fold.predict_proba(X[test])), rtol=1e-4)


@pytest.mark.parametrize("legacy", [True, False])
def test_ratios_are_searched_as_by_a_grid_search(legacy):
    options, ratios = {"cv": KFold(4), "scoring": "neg_log_loss"}, [0, 1]
    model = LogisticRegressionCV(Cs=CS, l1_ratios=ratios, use_legacy_attributes=legacy, **options)
    search = GridSearchCV(LogisticRegression(), {"C": CS, "l1_ratio": ratios}, **options).fit(
        X, TWO
    )
    model.fit(X, TWO)
    scores = model.scores_["b"] if legacy else model.scores_.swapaxes(1, 2)
    assert_allclose(scores.mean(axis=0).ravel(), search.cv_results_["mean_test_score"], rtol=1e-5)
    assert {"C": model.C_, "l1_ratio": model.l1_ratio_} == search.best_params_
    paths = model.coefs_paths_["b"] if legacy else model.coefs_paths_
    shapes = ((1,), (4, 3, 2, 6), (1, 4, 3, 2)) if legacy else ((), (4, 2, 3, 1, 6), (4, 2, 3))
    assert (np.shape(model.C_), paths.shape, model.n_iter_.shape) == shapes


@CLASSES
def test_the_grid_follows_the_data_or_warns(y):
    options = {"cv": 2, "scoring": "neg_log_loss"}
    assert (
        LogisticRegressionCV(Cs=None, **options).fit(1e-6 * X, y).predict_proba(1e-6 * X).max()
        > 0.9
    )
    with pytest.warns(GridEdgeWarning, match="Cs=None"):
        LogisticRegressionCV(Cs=3, **options).fit(1e-4 * X, y)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_probabilities_are_scored_on_a_single_row(scoring):
    options = {"Cs": [1.0], "cv": [(np.arange(1, 90), [0])], "use_legacy_attributes": False}
    model = LogisticRegressionCV(scoring=scoring, **options).fit(X, TWO)
    rest = reference.LogisticRegression(**EXACT).fit(X[1:], TWO[1:])
    (chance,) = rest.predict_proba(X[:1])[0, rest.classes_ == TWO[0]]
    expected = np.log(chance) if "log" in scoring else -((1 - chance) ** 2)
    assert_allclose(model.scores_, expected, rtol=1e-5)


def test_a_class_that_a_fold_lacks_is_never_predicted_there():
    y, folds = np.where(np.arange(90) == 0, "d", THREE), [(np.arange(1, 60), np.arange(60, 90))]
    options = {"Cs": [1.0], "cv": folds, "scoring": "neg_log_loss", "use_legacy_attributes": False}
    model, without = (LogisticRegressionCV(**options).fit(X, labels) for labels in (y, THREE))
    assert_allclose(model.scores_, without.scores_, atol=1e-4)
    assert len(model.coef_) == 4


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(C=0), "C is 0"),
        (LogisticRegression(C=[1, 2]), "pass one number"),
        (LogisticRegression(C=2, alpha=1), "only one of them"),
        (LogisticRegression(None, C=2), "contradicts C"),
        (LogisticRegression("l2", l1_ratio=0.5), "contradicts l1_ratio"),
        (LogisticRegression("elasticnet", l1_ratio=None), "needs l1_ratio"),
        (LogisticRegression("none"), "penalty is 'none'"),
        (LogisticRegression(solver="sgd"), "solver is 'sgd'"),
        (LogisticRegressionCV(l1_ratios=[2]), "from 0 to 1"),
        (LogisticRegressionCV(Cs=3, alphas=3), "only one of them"),
    ],
    ids=str,
)
def test_bad_options_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, TWO)
