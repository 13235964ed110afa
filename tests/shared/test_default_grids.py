"""Default grids and losses give the right model, through the functions, estimators and command."""

import json

import jax
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import jaxlin
from jaxlin import ridge, svm
from jaxlin.cli.main import main
from jaxlin.estimators import LinearSVC, LinearSVCCV, RidgeCV

pytestmark = pytest.mark.filterwarnings("error")


def small_beside_large(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([1e6 * rng.normal(size=(rows, 3)), rng.uniform(0, 0.1, rows)])
    return X, 100 * X[:, 3]


def small_difference():
    """Both columns are large, and only their difference matters."""
    rng = np.random.default_rng(0)
    a, k = rng.integers(3_900_000, 4_100_000, 300), rng.integers(2, size=300)
    return np.column_stack([a, a + k]).astype(float), k.astype(float)


def overlapping_classes():
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    return rng.normal(size=(3000, 2)) + np.outer(labels, [0.3, 0]), labels


@pytest.fixture
def sweep(tmp_path):
    def sweep(X, y, *options):
        np.savez(tmp_path / "d.npz", X=X, y=y)
        out = tmp_path / "out"
        assert not main(["sweep", str(tmp_path / "d.npz"), "--no-plots", f"--out={out}", *options])
        summary = json.loads((out / "results.json").read_text())
        return jaxlin.load(out / "model.npz").model, summary

    return sweep


@pytest.mark.parametrize("folds", [None, 5])
def test_ridge_reaches_a_small_column(folds, dtype):
    X, y = (part.astype(dtype) for part in small_beside_large())
    assert ridge.cross_validate(X, y, folds=folds).fit.model.w[3] == pytest.approx(100, rel=1e-3)
    assert RidgeCV(None, cv=folds).fit(X, y).coef_[3] == pytest.approx(100, rel=1e-3)


def test_the_svm_reaches_a_small_column(dtype):
    (X, y), (fresh, truth) = small_beside_large(), small_beside_large(2000, seed=1)
    X = X.astype(dtype)
    assert svm.score(svm.cross_validate(X, y > 5).fit.model, fresh, truth > 5) > 0.97
    assert LinearSVCCV().fit(X, y > 5).score(fresh, truth > 5) > 0.97


def test_a_traced_grid_reaches_a_small_column():
    X, y = small_beside_large()
    assert jax.jit(ridge.cross_validate)(X, y).fit.model.w[3] == pytest.approx(100, rel=1e-3)
    assert jax.jit(svm.cross_validate)(X, y > 5).scores.max() > 0.95


def test_the_command_reaches_a_small_column(sweep, capsys):
    X, y = small_beside_large()
    assert sweep(X, y, "--model=ridge")[0].w[3] == pytest.approx(100, rel=1e-3)
    assert sweep(X, y > 5)[1]["best"]["score"] > 0.97
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("folds", [None, 5])
def test_ridge_reaches_a_small_difference_of_large_columns(folds, dtype):
    X, k = (part.astype(dtype) for part in small_difference())
    cv = ridge.cross_validate(X, k, folds=folds)
    np.testing.assert_allclose(cv.fit.model.w, [-1, 1], rtol=1e-2)


def test_the_svm_reaches_a_small_difference_of_large_columns(x64):
    X, k = small_difference()
    assert svm.cross_validate(X, k > 0).scores.max() == 1


def test_a_column_of_rounding_errors_takes_little_of_the_grid():
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    dust = 1e-16 * np.random.default_rng(0).normal(size=len(X))
    plain, dusty = (LinearSVCCV().fit(rows, y) for rows in (X, np.column_stack([X, dust])))
    assert dusty.best_score_ > plain.best_score_ - 0.01


def test_a_default_grid_grows_while_its_edge_wins():
    X, y = small_beside_large()
    X = X / X.std(axis=0)

    def spread_of_15(scores, y, weight):
        return -((jax.numpy.log(jax.numpy.std(scores)) - np.log(15)) ** 2)

    # The classes are separable, so the scores' spread rises with C.
    cv = svm.cross_validate(X, y > 5, scoring=spread_of_15, loss="squared_hinge")
    assert len(cv.strengths) > 16 and 0 < cv.best_index < len(cv.strengths) - 1
    assert np.all(np.diff(cv.strengths) > 0) and cv.fit.strength == cv.best_strength
    given = svm.cross_validate(X, y > 5, cv.strengths, scoring=spread_of_15, loss="squared_hinge")
    np.testing.assert_allclose(cv.fold_scores, given.fold_scores, atol=1e-2)
    np.testing.assert_allclose(cv.fold_models.w, given.fold_models.w, rtol=1e-2, atol=1e-2)


def test_jit_chooses_as_a_plain_call_does():
    X, y = load_breast_cancer(return_X_y=True)
    plain, traced = (call(X, y == 1) for call in (svm.cross_validate, jax.jit(svm.cross_validate)))
    assert traced.best_strength == pytest.approx(float(plain.best_strength), rel=1e-3)
    assert traced.fit.converged


def test_overlapping_classes_do_not_get_the_null_model(sweep):
    X, labels = overlapping_classes()
    model, summary = sweep(X, labels)
    assert np.mean((X @ model.w.T + model.b).argmax(axis=1) == labels) >= 0.4
    assert summary["settings"]["loss"] == "squared_hinge"
    Y = svm.one_vs_rest(labels, 3)
    assert svm.score(svm.cross_validate(X, Y).fit.model, X, Y) >= 0.4
    for estimator in LinearSVC(), LinearSVCCV():
        assert estimator.fit(X, labels).score(X, labels) >= 0.4


def test_the_command_keeps_a_null_hinge_only_if_it_was_named(sweep, capsys):
    X, labels = (part[:600] for part in overlapping_classes())
    options = "--positive=2", "--scoring=roc_auc", "--strengths", "1", "10"
    model, summary = sweep(X, labels, *options)
    assert model.w[0] > 0.05 and summary["best"]["score"] > 0.57
    assert "squared hinge" in capsys.readouterr().err
    model, summary = sweep(X, labels, *options, "--loss=hinge")
    assert abs(model.w).max() < 1e-4 and summary["settings"]["loss"] == "hinge"
