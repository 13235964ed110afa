import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as reference
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold

from jaxlin import GridEdgeWarning
from jaxlin.estimators import ElasticNet, ElasticNetCV, Lasso, LassoCV

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning"),
]

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 8)) + 1
Y = X[:, :3] @ [[2, 1], [-1, 0], [0.5, -3]] + rng.normal(size=(40, 2)) + 5
WEIGHT = rng.uniform(0.5, 4, 40)
# Before 1.7, scikit-learn counted its alphas in a parameter of their own.
COUNT = "n_alphas" if reference.LassoCV().alphas is None else "alphas"


def assert_same(ours, y, weight, *attributes):
    options = ours.get_params() | {"tol": 1e-13, "max_iter": 10**5}
    if isinstance(options.get("alphas"), int):
        options[COUNT] = options.pop("alphas")
    theirs = getattr(reference, type(ours).__name__)(**options).fit(X, y, weight)
    ours.fit(X, y, weight)
    for name in ("coef_", "intercept_", *attributes):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5, err_msg=name)
    assert np.shape(ours.dual_gap_) == np.shape(theirs.dual_gap_)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y], ids=["flat", "column", "two"])
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_lasso_agrees_with_scikit_learn(y, weight):
    model = Lasso(0.2)
    assert_same(model, y, weight)
    assert 0 < model.sparse_coef_.nnz < model.coef_.size


@pytest.mark.parametrize(
    "options", [{}, {"l1_ratio": 1e-3}, {"positive": True}, {"fit_intercept": False}], ids=str
)
def test_elastic_net_agrees_with_scikit_learn(options):
    assert_same(ElasticNet(0.3, **options), Y, WEIGHT)


def test_the_ends_are_ridge_and_least_squares():
    ridge, plain = reference.Ridge(40 * 0.3).fit(X, Y), reference.LinearRegression().fit(X, Y)
    assert_allclose(ElasticNet(0.3, l1_ratio=0).fit(X, Y).coef_, ridge.coef_)
    assert_allclose(Lasso(0).fit(X, Y).coef_, plain.coef_, rtol=1e-6)


def test_dual_gap_bounds_scikit_learns_objective():
    wide = np.hstack([X, np.random.default_rng(1).normal(size=(40, 200))])

    def objective(model):
        return np.mean((Y[:, 0] - model.predict(wide)) ** 2) / 2 + 0.1 * abs(model.coef_).sum()

    with pytest.warns(ConvergenceWarning, match="max_iter"):
        rough = Lasso(0.1, max_iter=1).fit(wide, Y[:, 0])
    best = objective(reference.Lasso(0.1, tol=1e-12, max_iter=10**5).fit(wide, Y[:, 0]))
    assert 0 < objective(rough) - best <= rough.dual_gap_ <= objective(rough)


@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}], ids=str)
def test_lasso_cv_agrees_with_scikit_learn(options):
    model = LassoCV(alphas=8, eps=0.01, cv=3, **options)
    assert_same(model, Y[:, 0], WEIGHT, "alpha_", "alphas_", "mse_path_")


@pytest.mark.parametrize("alphas", [5, [0.1, 3, 0.01, 0.5]], ids=str)
def test_a_list_of_ratios_agrees_with_scikit_learn(alphas):
    model = ElasticNetCV(l1_ratio=[0.2, 1, 0.6], alphas=alphas, cv=3)
    assert_same(model, Y[:, 1], None, "alpha_", "alphas_", "mse_path_", "l1_ratio_")


def test_groups_reach_the_splitter():
    groups = np.arange(40) % 4
    model = LassoCV(alphas=3, cv=GroupKFold(4)).fit(X, Y[:, 0], groups=groups)
    listed = LassoCV(alphas=3, cv=list(GroupKFold(4).split(X, groups=groups))).fit(X, Y[:, 0])
    assert_array_equal(model.mse_path_, listed.mse_path_)


def test_the_grid_follows_the_data_or_warns():
    rng = np.random.default_rng(0)
    mixed = np.column_stack([1e3 * rng.normal(size=(100, 3)), rng.uniform(0, 0.1, 100)])
    y = 100 * mixed[:, 3] + 1e-3 * mixed[:, 0]
    assert LassoCV(alphas=None, cv=2).fit(mixed, y).coef_[3] == pytest.approx(100, rel=1e-2)
    with pytest.warns(GridEdgeWarning, match="alphas=None"):
        LassoCV(alphas=[1, 100, 1e4], cv=2).fit(mixed, 1e-3 * mixed[:, 0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Lasso(-1), "alpha is -1"),
        (Lasso([1, 2]), "pass one number"),
        (Lasso(selection="best"), "selection is 'best'"),
        (ElasticNet(l1_ratio=2), "from 0 to 1"),
        (ElasticNetCV(l1_ratio=[0, 1]), "pass a grid of alphas"),
        (LassoCV(eps=0), "eps is 0"),
        (LassoCV(alphas=0), "alphas is 0"),
    ],
    ids=str,
)
def test_bad_options_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y[:, 0])
