import re
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from references import svm_gap, svm_objective, svm_qp

from jaxlin import ConvergenceWarning, Linear, Status, svm
from jaxlin._core import slabs

N, D = 300, 4
GRID = np.array([1.0, 300.0])
OPTIONS = {"batch_size": 16, "steps": 210}


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_ENTRIES", 2**10)


@pytest.fixture
def mapped(tmp_path):
    def save(X):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, X)
        return np.load(path, mmap_mode="r")

    return save


def sorted_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, D))
    y = np.where(X.sum(axis=1) + rng.normal(size=N) > 0.5, 1, -1)
    order = np.argsort(y)
    return ((X[order] + 5) * np.logspace(-1, 2, D)).astype(np.float32), y[order]


def excess(lane, X, y, weight=None, squared=False, intercept=True):
    C = float(lane.strength)
    reached = svm_objective(lane.model.w, lane.model.b, X, y, C, weight, squared)
    assert lane.objective == pytest.approx(reached, rel=1e-6)
    w, b, *_ = svm_qp(X, y, C, weight, squared, intercept)
    return 1 - svm_objective(w, b, X, y, C, weight, squared) / reached


def test_sorted_labels_converge_with_a_true_gap_and_progress(mapped, capsys):
    X, y = sorted_classes()
    fit = svm.train(mapped(X), y, GRID, progress=True, **OPTIONS)
    shown = capsys.readouterr()
    assert "2 of 2 lanes converged" in shown.err
    assert not shown.out
    assert (fit.history.shape, fit.dual.shape, fit.model.w.dtype) == ((2, 210), (2, N), "float32")
    for lane in fit:
        assert excess(lane, X, y) <= lane.gap <= 1e-3
        assert svm_gap(lane, X, y, float(lane.strength)) == pytest.approx(float(lane.gap), abs=2e-5)
        # The minibatch steps alone come close.
        assert lane.history[-1] <= 1.05 * lane.objective
    again = svm.train(mapped(X), y, GRID, progress=False, **OPTIONS)
    np.testing.assert_array_equal(again.model.w, fit.model.w)
    assert not capsys.readouterr().err
    other = svm.train(mapped(X), y, GRID, key=jax.random.key(1), **OPTIONS)
    assert (other.history != fit.history).any()


def test_weights_targets_and_the_squared_hinge(mapped):
    X, y = sorted_classes()
    weight = np.random.default_rng(1).choice([0, 1, 4], size=(N, 2))
    weight[:140] = 0
    spoiled, labels = X.copy(), np.column_stack([y, np.ones(N)])
    spoiled[:140], labels[:140] = np.nan, 7
    options = OPTIONS | {"sample_weight": weight, "loss": "squared_hinge"}
    fit = svm.train(mapped(spoiled), labels, GRID, **options)
    for lane in fit[:, 0]:
        assert excess(lane, X[140:], y[140:], weight[140:, 0], squared=True) <= lane.gap <= 1e-3
    np.testing.assert_array_equal(fit.status[:, 1], Status.ONE_CLASS)
    np.testing.assert_array_equal(fit.model[0, 1].flat, [0, 0, 0, 0, 1])


def test_an_own_optimizer_keeps_its_model_or_the_start(mapped):
    X, y = sorted_classes()
    options = OPTIONS | {
        "fit_intercept": False,
        "optimizer": optax.sgd(0.01),
        "precondition": False,
    }
    start = Linear(np.full(D, -1e-4, np.float32), 0)
    with pytest.warns(ConvergenceWarning, match="learning rate"):
        fit = svm.train(mapped(X), y, [1e-4, 300], init=start, **options)
    assert fit.objective[0] == fit.history[0, -1]
    assert fit.status[1] == Status.DIVERGED
    np.testing.assert_array_equal(fit.model.w[1], start.w)
    for lane in fit:
        true = excess(lane, X, y, intercept=False)
        assert true <= lane.gap <= max(1.5 * true, 2e-3)


def test_bad_input_is_named(mapped):
    X, y = sorted_classes()
    with pytest.raises(ValueError, match=r"y\[0\] is 0"):
        svm.train(mapped(X), y + 1, GRID, **OPTIONS)
    with pytest.raises(ValueError, match="X has 300 rows"):
        svm.train(mapped(X), y[1:], GRID, **OPTIONS)
    with pytest.raises(ValueError, match="Column 0 of X varies"):
        svm.train(mapped(X + np.array([1.7e9, 0, 0, 0])), y, GRID, **OPTIONS)
    with pytest.raises(TypeError, match="memory-mapped"):
        jax.jit(lambda C: svm.train(mapped(X), y, C, **OPTIONS))(GRID)
    with pytest.raises(ValueError, match="progress follows only"):
        svm.train(X, y, GRID, progress=True)
    X[290, 3] = np.nan
    with pytest.raises(ValueError, match=r"X\[290, 3\] is nan"):
        svm.train(mapped(X), y, GRID, **OPTIONS)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's account of mapped pages")
def test_the_file_is_neither_copied_nor_left_resident(mapped, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_ENTRIES", 2**17)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((50_000, 128), np.float32)
    X, y = mapped(rows), rows[:, 0] + rows[:, 1] > 0
    options = {"batch_size": 256, "steps": 50, "tol": 1.0}
    svm.train(X, y, 1.0, **options)
    tracemalloc.start()
    try:
        svm.train(X, y, 1.0, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    pattern = rf"{re.escape(str(X.filename))}\n.*?^Rss:\s*(\d+)"
    resident = re.search(pattern, Path("/proc/self/smaps").read_text(), re.S | re.M)[1]
    assert max(peak, 1024 * int(resident)) < X.nbytes / 4
