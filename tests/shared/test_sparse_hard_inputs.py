"""Text, raw counts, unscaled columns and repeated rows, on the host's sparse solvers."""

import jax
import numpy as np
import pytest
from references import logistic_solution, ridge_solution, svm_gap, svm_qp
from scipy import sparse

from jaxlin import Linear, logistic, ridge, svm
from jaxlin._arrays import sparse as layout
from jaxlin._engine import duplicates
from jaxlin._engine.solvers import forward_backward, newton_path


@pytest.fixture(autouse=True)
def matrix_free(monkeypatch):
    monkeypatch.setattr(layout, "DENSE_SIDE", 0)


def problem(kind, rows=240, columns=400):
    """Zipf columns, of which many are empty or occur once, and noisy labels."""
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((rows, columns)) < 3 / np.arange(1, columns + 1))
    scores = X @ rng.normal(size=columns) + rng.normal(size=rows)
    if kind == "text":
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    elif kind == "counts":
        X *= np.ceil(rng.pareto(1.2, X.shape))
    elif kind == "year and income":
        X[:, 0], X[:, 1] = rng.integers(1990, 2025, rows), np.round(rng.lognormal(10.5, 0.7, rows))
        scores += (X[:, 0] - 2007) / 5 + X[:, 1] / 2e4
    else:
        X[: rows // 3], X[-5:] = X[rows // 3 : rows // 3 * 2], 0
    return X.astype(np.float32).astype(float), np.where(scores > np.median(scores), 1.0, -1.0)


KINDS = "text", "counts", "year and income", "twins"


def is_near(w, exact):
    return np.linalg.norm(w - exact) <= 0.01 * np.linalg.norm(exact)


def check_duals(fit, X, y, grid, squared=False, weight=None):
    """The gap comes from the duals alone, once they balance to their rounding."""
    fit = jax.device_get(fit)
    assert fit.converged.all(), fit
    for lane, C in zip(fit, grid, strict=True):
        assert abs(lane.dual @ y) <= 1e-6 * lane.dual.sum()
        assert svm_gap(lane, X, y, C, weight, squared) <= 2e-4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_dual_method_needs_no_rescaling_and_no_fallback(kind, loss, monkeypatch):
    monkeypatch.delattr(newton_path.Newton, "solve")
    X, y = problem(kind)
    grid = len(y) * np.array([0.01, 0.1, 1])
    fit = svm.fit(sparse.csr_array(X), y, grid, loss=loss)
    assert fit.converged.all()
    w, _, least = svm_qp(X[:, X.any(axis=0)], y, grid[-1], squared=loss != "hinge")
    assert is_near(np.asarray(fit.model.w)[-1, X.any(axis=0)], w)
    assert 1 - least / fit.objective[-1] <= fit.gap[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_logistic_regression_needs_no_rescaling(kind):
    X, y = problem(kind)
    fit = logistic.fit(sparse.csr_array(X), y, [3.0, 300.0])
    assert fit.converged.all()
    assert is_near(np.asarray(fit.model.w)[1], logistic_solution(X, y, 300.0)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_ridge_needs_no_rescaling(kind):
    X, y = problem(kind)
    fit = ridge.fit(sparse.csr_array(X), y, [0.01, 10])
    assert fit.converged.all()
    for w, alpha in zip(np.asarray(fit.model.w), [0.01, 10], strict=True):
        assert is_near(w, ridge_solution(X, y, alpha)[0])


def test_newton_takes_over_tall_heavy_tailed_counts(monkeypatch):
    monkeypatch.setattr(forward_backward, "STEP_LIMIT", 2)
    X, y = problem("counts", 1200, 150)
    check_duals(svm.fit(sparse.csr_array(X), y, [1200.0]), X, y, [1200.0])


def test_working_sets_leave_most_rows_out(monkeypatch):
    sizes, solve_on = [], forward_backward.ForwardBackward._solve_on

    def record(self, index, *others):
        sizes.append(len(index))
        solve_on(self, index, *others)

    monkeypatch.setattr(forward_backward.ForwardBackward, "_solve_on", record)
    X, _ = problem("text", 3000, 1000)
    y = np.where(X[:, 30] + X[:, 60] > 0, 1.0, -1.0)
    weight, grid = np.arange(3000) % 4, 3000 * np.logspace(0, 2, 5)
    X[weight == 0] *= 1e30
    fit = svm.fit(sparse.csr_array(X), y, grid, sample_weight=weight)
    check_duals(fit, X, y, grid, weight=weight)
    assert np.median(sizes) < np.count_nonzero(weight) / 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_start_loses_what_no_row_touches(form):
    X, y = problem("text", 40, 600)
    fit = svm.fit(form(X), y, 40.0, init=Linear(np.ones(600), np.zeros(())))
    assert fit.converged
    assert is_near(np.asarray(fit.model.w), svm_qp(X, y, 40.0)[0])


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_repeated_rows_of_a_mostly_zero_matrix_are_merged(loss, monkeypatch):
    counted, merge = [], duplicates.merge

    def record(*arguments):
        setup, leader = merge(*arguments)
        counted.append(np.count_nonzero(setup.weight))
        return setup, leader

    monkeypatch.setattr(duplicates, "merge", record)
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((11_000, 100)) < 0.02)
    y = np.where(X @ rng.normal(size=100) + 0.3 * rng.normal(size=len(X)) > 1, 1.0, -1.0)
    weight, grid = rng.integers(3, size=len(X)), [1e2, 1e4]
    fit = svm.fit(X, y, grid, sample_weight=weight, loss=loss)
    check_duals(fit, X, y, grid, loss != "hinge", weight)
    assert counted == [len(np.unique(np.c_[X, y][weight > 0], axis=0))]
