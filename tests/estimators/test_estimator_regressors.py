import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from sklearn import linear_model as reference
from sklearn.model_selection import KFold

from jaxlin import GridEdgeWarning
from jaxlin.estimators import LinearRegression, Ridge, RidgeCV

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning"),
]

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 6)) + 3
Y = X @ rng.normal(size=(6, 3)) + rng.normal(size=(40, 3)) * [0.1, 4, 30]
WEIGHT = rng.uniform(0.5, 4, 40)
ALPHAS = (0.1, 5.0, 300.0)
TARGETS = pytest.mark.parametrize("y", [Y[:, 1], Y[:, 1:2], Y], ids=["flat", "column", "three"])


def assert_same(estimator, y, weight, *attributes):
    theirs = getattr(reference, type(estimator).__name__)(**estimator.get_params())
    estimator.fit(X, y, weight), theirs.fit(X, y, weight)
    for name in ("coef_", "intercept_", *attributes):
        assert np.shape(getattr(estimator, name)) == np.shape(getattr(theirs, name)), name
        assert_allclose(getattr(estimator, name), getattr(theirs, name), rtol=1e-8, err_msg=name)
    assert estimator.predict(X).shape == theirs.predict(X).shape


@pytest.mark.parametrize("kind", [LinearRegression, Ridge, RidgeCV])
def test_defaults_are_scikit_learns(kind):
    assert getattr(reference, kind.__name__)().get_params().items() <= kind().get_params().items()


@TARGETS
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_least_squares_and_ridge_agree_with_scikit_learn(y, weight):
    assert_same(LinearRegression(), y, weight, "rank_")
    assert_same(Ridge(2.5), y, weight)


def test_no_intercept():
    assert_same(Ridge(fit_intercept=False), Y[:, 0], WEIGHT)


@pytest.mark.parametrize("targets", [3, 19])
def test_an_array_of_alphas_is_one_for_each_target(targets):
    assert_same(Ridge(np.geomspace(0.1, 100, targets)), np.tile(Y, 7)[:, :targets], WEIGHT)


@TARGETS
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_leave_one_out_agrees_with_scikit_learn(y, weight):
    assert_same(RidgeCV(ALPHAS), y, weight, "alpha_", "best_score_")


@pytest.mark.parametrize("scoring", ["r2", "neg_root_mean_squared_error"])
def test_leave_one_out_scoring(scoring):
    assert_same(RidgeCV(ALPHAS, scoring=scoring), Y, None, "alpha_", "best_score_")


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_leave_one_out_takes_any_scorer(per_target, weight):
    model = RidgeCV(ALPHAS, scoring="explained_variance", alpha_per_target=per_target)
    assert_same(model, Y, weight, "alpha_", "best_score_")


@TARGETS
@pytest.mark.parametrize("scoring", [None, "r2"])
def test_stored_results_are_those_of_refits(y, scoring):
    weight = np.where(np.arange(40) == 5, 0, WEIGHT)
    stored = RidgeCV(ALPHAS, scoring=scoring, store_cv_results=True).fit(X, y, weight).cv_results_
    assert stored.shape == (*y.shape, 3)
    for k, alpha in enumerate(ALPHAS):
        left_out = reference.Ridge(alpha).fit(X[1:], y[1:], weight[1:]).predict(X[:1])[0]
        assert_allclose(
            stored[0, ..., k], left_out if scoring else weight[0] * (y[0] - left_out) ** 2
        )
    assert_allclose(stored[5], np.nan if scoring else 0)


def test_stored_results_follow_a_default_grid():
    model = RidgeCV(None, store_cv_results=True).fit(X, Y[:, 1])
    errors = model.cv_results_.mean(axis=0)
    assert model.alphas_[errors.argmin()] == model.alpha_
    assert model.best_score_ == pytest.approx(-errors.min())


@TARGETS
@pytest.mark.parametrize("alpha", [0, 7.0])
def test_positive_coefficients_agree_with_nnls(y, alpha):
    model = Ridge(alpha, positive=True) if alpha else LinearRegression(positive=True)
    model.fit(X, y, WEIGHT)
    root, centred = np.sqrt(WEIGHT), X - np.average(X, axis=0, weights=WEIGHT)
    rows = np.vstack([root[:, None] * centred, np.sqrt(alpha) * np.eye(6)])
    expected = np.array(
        [nnls(rows, np.append(root * one, np.zeros(6)))[0] for one in y.reshape(40, -1).T]
    )
    assert_allclose(model.coef_.reshape(-1, 6), expected, rtol=1e-6)
    assert not expected.all()
    residual = y.reshape(40, -1) - model.predict(X).reshape(40, -1)
    assert_allclose(WEIGHT @ residual, 0, atol=1e-7)


def test_partial_fit_refuses_positive():
    with pytest.raises(ValueError, match="positive=True in partial_fit"):
        Ridge(positive=True).partial_fit(X, Y)


def test_alpha_per_target():
    model = RidgeCV(ALPHAS, alpha_per_target=True)
    assert_same(model, Y, WEIGHT, "alpha_", "best_score_")
    assert len(set(model.alpha_)) > 1


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error", "neg_max_error"])
@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
def test_folds_agree_with_scikit_learn(scoring):
    model = RidgeCV(ALPHAS, cv=KFold(3, shuffle=True, random_state=0), scoring=scoring)
    assert_same(model, Y[:, 1], WEIGHT, "alpha_", "best_score_")


@pytest.mark.parametrize("cv", [None, 5])
def test_the_grid_follows_the_data_or_warns(cv):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(30, 5))
    y = Z.sum(axis=1) + 2 * rng.normal(size=30)
    assert 1e4 < RidgeCV(None, cv=cv).fit(100 * Z, y).alpha_ < 1e6
    with pytest.warns(GridEdgeWarning, match="edge of alphas") as caught:
        RidgeCV(cv=cv).fit(100 * Z, y)
    assert len(caught) == 1


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_unix_times_as_a_feature(dtype):
    x, y = (1.7e9 + np.arange(60)[:, None]).astype(dtype), np.arange(60) / 2
    model = LinearRegression().fit(x, y)
    assert_allclose(model.coef_, [0.5])
    assert_allclose(model.predict(x), y, atol=1e-5)
    # An alpha equal to the centred sum of squares halves the slope.
    assert_allclose(Ridge(17995).fit(x, y).coef_, [0.25])


def test_unix_times_as_the_target_of_float32_features():
    x, y = np.arange(60, dtype=np.float32)[:, None], 1.7e9 + np.arange(60) / 2
    assert_allclose(LinearRegression().fit(x, y).predict(x), y, rtol=0, atol=1e-5)


def test_wide_shifted_data_gets_the_minimum_norm_answer():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(5, 12)), rng.normal(size=5)
    model = LinearRegression().fit(noise + 100, y)
    assert model.rank_ == 4
    assert_allclose(model.coef_, np.linalg.pinv(noise - noise.mean(0), 1e-10) @ y, atol=1e-10)


def test_a_constant_column_is_dropped_and_a_tiny_one_kept():
    y = np.arange(30) / 7
    model = LinearRegression().fit(np.full((30, 1), 0.1), y)
    assert model.coef_[0] == 0 and model.intercept_ == pytest.approx(2.071429)
    model.fit(np.column_stack([np.cos(y), 1e-12 * y]), y)
    assert model.rank_ == 2 and model.coef_[1] == pytest.approx(1e12)


def test_alpha_survives_float32_rounding():
    x = 4096 * np.array([-1, -1, 1, 1], np.float32)
    assert_allclose(Ridge().fit(np.column_stack([x, x]), x).coef_, [0.5, 0.5], rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearRegression(tol=0.1), "does not support cutting off"),
        (Ridge(positive="yes"), "positive is 'yes'"),
        (Ridge(-1), "alpha is -1"),
        (Ridge([1, 2]), "one for each target"),
        (Ridge(solver="qr"), "solver is 'qr'"),
        (RidgeCV([]), "alphas is"),
        (RidgeCV(cv=3, store_cv_results=True), "store_cv_results=True needs leave-one-out"),
        (RidgeCV(scoring="best"), "'best'"),
        (RidgeCV(cv=3, alpha_per_target=True), "needs leave-one-out"),
    ],
    ids=str,
)
def test_bad_options_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
