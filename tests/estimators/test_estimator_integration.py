"""What all the estimators owe to their inputs, to JAX and to scikit-learn's meta-estimators."""

import logging
import pickle
import re
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin
from jaxlin.estimators import (
    ElasticNetCV,
    Lasso,
    LinearRegression,
    LinearSVC,
    LinearSVCCV,
    LinearSVR,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning"),
]

rng = np.random.default_rng(0)
X = rng.normal(size=(61, 4))
y = (X.sum(axis=1) + rng.normal(size=61) > 0).astype(int)
FOLDS = [(np.arange(30), np.arange(30, 61)), (np.arange(30, 61), np.arange(30))]


@pytest.fixture(
    params=[
        LinearSVC(),
        LinearSVCCV(cv=FOLDS),
        LinearSVR(),
        LogisticRegression(),
        LogisticRegressionCV(Cs=[0.01, 1], cv=FOLDS),
        Lasso(0.02),
        ElasticNetCV(alphas=4, cv=FOLDS),
        LinearRegression(),
        Ridge(),
        RidgeCV(),
    ],
    ids=lambda model: type(model).__name__,
)
def model(request):
    return clone(request.param)


@pytest.mark.parametrize(
    ("given", "solved"),
    [("float64", "float64"), ("uint8", "float64"), ("float32", "float32"), ("float16", "float32")],
)
def test_float_type_follows_the_input_and_leaves_the_flag_alone(model, given, solved):
    flag, whole = jax.config.jax_enable_x64, np.round(20 * X + 100)
    model.fit(whole.astype(given), y)
    assert type(model.coef_) is np.ndarray and model.coef_.dtype == solved
    assert jax.config.jax_enable_x64 == flag
    assert_allclose(model.coef_, clone(model).fit(whole, y).coef_, rtol=1e-2)


@pytest.mark.parametrize("cell", [1e30, np.nan])
def test_a_row_of_zero_weight_may_hold_anything(model, cell):
    spoiled = clone(model).fit(np.vstack([X, [cell] * 4]), np.append(y, 1), np.arange(62) < 61)
    assert_allclose(spoiled.coef_, model.fit(X, y).coef_, rtol=1e-7)


def test_a_bad_cell_is_named(model):
    spoiled = X.copy()
    spoiled[7, 2] = np.inf
    with pytest.raises(ValueError, match=r"X\[7, 2\] is inf"):
        model.fit(spoiled, y)


@pytest.mark.parametrize("model", [Lasso(), Ridge(), LogisticRegression()], ids=str)
def test_a_fit_that_overflows_is_an_error(model):
    with pytest.raises(ValueError, match="overflowed"):
        model.fit(np.finfo(float).max * np.tanh(abs(X)), y)


def test_a_negative_weight_is_named(model):
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is negative"):
        model.fit(X, y, np.arange(61) - 1)


def test_read_only_inputs_and_pickling_after_predict(model):
    inputs = X.copy(), y.copy(), np.linspace(1, 2, 61)
    for array in inputs:
        array.flags.writeable = False
    before = model.fit(*inputs).predict(inputs[0])
    saved = pickle.dumps(model)
    assert_array_equal(pickle.loads(saved).predict(X), before)
    assert b"jax." not in saved
    assert model.coef_.flags.writeable


def test_sparse_input_gives_the_dense_fit(model):
    holes = X * (abs(X) > 1) * [1, 10, 100, 1000]
    expected = clone(model).fit(holes, y).predict(holes)
    assert_allclose(
        model.fit(sparse.csr_array(holes), y).predict(sparse.coo_array(holes)), expected
    )


@pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
def test_large_sparse_input_stays_sparse(model, monkeypatch):
    holes = X * (abs(X) > 0.5)
    if hasattr(model, "cv"):
        model.set_params(cv=3)
    expected = clone(model).fit(holes, y).coef_
    monkeypatch.setattr("jaxlin._arrays.sparse.DENSE_SIDE", 0)
    assert_allclose(model.fit(sparse.csr_array(holes), y).coef_, expected, atol=1e-4)


def test_data_frames_are_matched_by_name(model):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=list("abcd"))
    model.fit(frame, pandas.Series(y))
    assert list(model.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])


@pytest.mark.parametrize(("estimator", "name"), [(LinearSVC(), "C"), (Ridge(), "alpha")], ids=str)
def test_grid_search_compiles_nothing_new(estimator, name, caplog):
    estimator.fit(X[:20], y[:20])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        GridSearchCV(estimator, {name: [0.1, 1, 10]}).fit(X, y).predict(X)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text


def test_pipeline_in_a_parallel_grid_search():
    pipeline, grid = make_pipeline(StandardScaler(), LinearSVC()), {"linearsvc__C": [0.001, 1]}
    serial, parallel = (GridSearchCV(pipeline, grid, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert_allclose(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert parallel.best_score_ > 0.75


def test_calibrated_classifier():
    chance = CalibratedClassifierCV(LinearSVC()).fit(X, y).predict_proba(X)[:, 1]
    assert chance[y == 1].mean() > 0.6 > 0.4 > chance[y == 0].mean()


@pytest.mark.parametrize("half", [np.float16, jnp.bfloat16])
@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
def test_half_types_fit_and_predict_as_float32(model, half, kind):
    rows, weight = kind(X.astype(half)), kind(np.ones(61, half))
    wide = np.asarray(rows).astype(np.float32)
    expected = clone(model).fit(wide, y, np.ones(61)).predict(wide)
    assert_array_equal(model.fit(rows, kind(y.astype(half)), weight).predict(rows), expected)
    assert model.coef_.dtype == np.float32


def test_fits_in_threads_mute_no_warning(model):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = [joblib.delayed(clone(model).fit)(X, y) for _ in range(8)]
        joblib.Parallel(4, backend="threading")(fits)
        jaxlin.svm.fit(X, y > 0, 1e3, max_steps=1)
    assert caught[-1].category is jaxlin.ConvergenceWarning


def test_the_package_never_changes_the_warning_filters():
    sources = list(Path(jaxlin.__file__).parent.rglob("*.py"))
    changes = re.compile("catch_warnings|simplefilter|filterwarnings")
    assert sources and not [path for path in sources if changes.search(path.read_text("utf-8"))]
