"""A process fixes its device count at its start, so these checks run in one with eight."""

import json
import multiprocessing
import re
import runpy
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from references import close, logistic_solution, ridge_solution, svm_objective, svm_qp

import jaxlin
from jaxlin import logistic, ridge, svm

# Each of four devices holds enough rows to gather them, and each of eight few enough to mask.
ROWS = 1999
GRID = np.array([300.0, 3, 3000, 30], np.float32)
COLLECTIVE = r"= (\(.*?\)|\S+) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-sc)"


def problem(rows=ROWS):
    """Sorted by label, so that most devices see one class."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(rows, 5)) * [1, 1, 1, 10, 100] + 7).astype(np.float32)
    score = X[:, 0] - 7.5 + rng.normal(size=rows)
    order = np.argsort(score)
    return X[order], np.sign(score[order])


def make_mesh(shape, kind=AxisType.Explicit, names=("rows", "strengths")):
    devices = jax.devices()[: np.prod(shape)]
    return jax.make_mesh(shape, names[: len(shape)], (kind,) * len(shape), devices=devices)


def start_devices():
    jax.config.update("jax_num_cpu_devices", 8)
    jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="module")
def on_devices():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_devices) as pool:
        yield lambda *call: pool.submit(*call).result()


def sharded(verb, shape, options):
    mesh = make_mesh(shape, names=("data", "grid"))
    X, y, weight = jaxlin.shard_rows(mesh, *problem(), axis="data")
    grid = GRID if len(shape) == 1 else jax.device_put(GRID, NamedSharding(mesh, P("grid")))
    result = verb(X, y, grid, sample_weight=weight, **options)
    fit = getattr(result, "fit", result)
    assert fit.dual is None or fit.dual.addressable_shards[0].data.shape[-1] == len(y) / shape[0]
    family = sys.modules[verb.__module__.rpartition(".")[0]]
    objective = family.objective(fit.model, X, y, fit.strength, sample_weight=weight)
    np.testing.assert_allclose(objective, fit.objective, rtol=1e-5)
    return jax.device_get(result)


def test_a_logistic_fit_on_a_mesh(on_devices):
    fit = on_devices(sharded, logistic.fit, (4,), {})
    assert fit.converged.all()
    for w, C in zip(fit.model.w, GRID, strict=True):
        close(w, logistic_solution(*problem(), C)[0], "float32", float32=1e-2)


@pytest.mark.parametrize("shape", [(1,), (4,), (8,), (4, 2)], ids=str)
def test_fits_agree_on_any_mesh(on_devices, shape):
    X, y = problem()
    fit = on_devices(sharded, svm.fit, shape, {})
    assert fit.converged.all()
    assert not fit.dual[:, ROWS:].any()
    close(fit.model.w, [svm_qp(X, y, C)[0] for C in GRID], "float32")
    fit = on_devices(sharded, ridge.fit, shape, {})
    close(fit.model.w, [ridge_solution(X, y, alpha)[0] for alpha in GRID], "float32")


@pytest.mark.parametrize("shape", [(8,), (4, 2)], ids=str)
def test_training_has_a_true_gap(on_devices, shape):
    X, y = problem()
    fit = on_devices(sharded, svm.train, shape, {})
    assert fit.converged.all()
    for w, b, C, gap in zip(fit.model.w, fit.model.b, GRID, fit.gap, strict=True):
        assert 1 - svm_qp(X, y, C)[2] / svm_objective(w, b, X, y, C) <= gap


@pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
@pytest.mark.parametrize(
    ("verb", "options"),
    [(svm.cross_validate, {"folds": 3, "scoring": "neg_hinge"}), (ridge.cross_validate, {})],
)
def test_added_rows_change_no_fold(on_devices, verb, options):
    expected = verb(*problem(), GRID, **options)
    close(on_devices(sharded, verb, (4,), options).scores, expected.scores, "float32")


def slope(X, y, weight):
    return jax.grad(lambda C: svm.fit(X, y, C, sample_weight=weight).model.w[0])(GRID[1])


def exchanged(function, kind):
    """The sizes of all collectives for many rows, and the result for a few."""
    mesh = make_mesh((4,), kind)
    X, y, weight = jaxlin.shard_rows(mesh, *problem(200_000))
    with jax.set_mesh(mesh):
        text = jax.jit(function).lower(X, y, weight).compile().as_text()
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(re.findall(COLLECTIVE, text)))
    return [int(np.prod(json.loads(f"[{shape}]"))) for shape in shapes]


def sweep(verb, X, y, weight):
    return verb(X, y, GRID, sample_weight=weight)


@pytest.mark.parametrize(
    ("function", "kind", "most"),
    [
        (partial(sweep, svm.train), AxisType.Explicit, 200),
        # Exact fits read a sample of 256 rows, once.
        (partial(sweep, svm.fit), AxisType.Auto, 256 * 5),
        (partial(sweep, ridge.cross_validate), AxisType.Auto, 256 * 5),
        # A derivative gathers one number for each row, once, and never X.
        (slope, AxisType.Explicit, 200_000),
    ],
    ids=["train", "fit", "leave-one-out", "derivative"],
)
def test_no_exchange_grows_with_the_rows(on_devices, function, kind, most):
    assert 0 < max(on_devices(exchanged, function, kind)) <= most


@pytest.mark.parametrize("boolean", [False, True])
def test_added_rows_need_their_weights(on_devices, boolean):
    with pytest.raises(ValueError, match=rf"\[{ROWS}.* is nan"):
        on_devices(without_weights, boolean)


def without_weights(boolean):
    X, y = problem()
    rows = jaxlin.shard_rows(make_mesh((4,)), X, y > 0 if boolean else y)
    ridge.fit(rows.X, rows.y)


def test_two_processes():
    script = Path(__file__).parents[2] / "scripts" / "many_processes.py"
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    names = runpy.run_path(script)
    X, y = map(np.concatenate, zip(*map(names["own_rows"], range(2)), strict=True))
    assert run.stdout.count("converged") == 4
    w = json.loads(re.search(r"SVM weights: (.*)", run.stdout)[1])
    close(w, svm_qp(X, y, names["GRID"][-1])[0], "float32")
