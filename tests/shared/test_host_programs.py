"""Living in other people's programs: many shapes, forked pools, and machines with a TPU."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from references import XB, ridge_solution, svm_qp, yB

from jaxlin.cli.main import main
from jaxlin.estimators import LinearRegression, LinearSVC, LinearSVCCV, Ridge, RidgeCV

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")

MANY_SHAPES = """
import resource
from pathlib import Path
import numpy as np
from jaxlin import ridge, svm
from jaxlin.estimators import LinearSVC, Ridge

X = np.random.default_rng(0).normal(size=(130, 11))
for shape in range(1100):
    rows = X[: 20 + shape // 10, : 1 + shape % 10]
    y = np.arange(len(rows)) % 2 == 0
    if shape % 4 < 2:
        (LinearSVC, Ridge)[shape % 4]().fit(rows, y).predict(rows)
    else:
        (svm, ridge)[shape % 2].fit(rows, y, 1.0).model(rows)
    if shape in (99, 1099):
        maps = Path("/proc/self/maps").read_text().count("\\n")
        print(maps, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""

FORK = """
import multiprocessing
import numpy as np
import jaxlin
from jaxlin import losses, ridge, svm
from jaxlin.estimators import LinearSVC, LinearSVCCV, Ridge, RidgeCV

def answers(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 30)).astype(np.float32)
    y = X[:, 0] + rng.normal(size=rows)
    classes = svm.one_vs_rest(np.digitize(y, [-1, 1]), 3)
    models = [
        svm.fit(X, y > 0, [1.0, 2.0, 3.0, 4.0])[1].model,
        ridge.fit(jaxlin.prepare(X), y, 1.0).model,
        svm.cross_validate(X, classes, [1.0], folds=2).fit.model,
        ridge.cross_validate(X, y).fit.model,
        jaxlin.fit(losses.huber(1.0), X, y, 1.0).model,
    ]
    estimators = LinearSVC(), LinearSVCCV([1.0], cv=2), Ridge(), RidgeCV(None)
    scores = [np.asarray(model(X))[:3].ravel() for model in models]
    fitted = [estimator.fit(X, y > 0) for estimator in estimators] + [Ridge().partial_fit(X, y)]
    return np.concatenate(scores + [estimator.coef_.ravel() for estimator in fitted])

def compiled(family):
    try:
        (svm, ridge)[family].train(np.eye(2), [-1, 1], 1.0)
    except RuntimeError as error:
        return "spawn" in str(error)

expected = [answers(rows) for rows in (50, 60_000)]
with multiprocessing.get_context("fork").Pool(1) as pool:
    for found, wanted in zip(pool.map_async(answers, (50, 60_000)).get(60), expected):
        print(np.allclose(found, wanted))
    print(*pool.map_async(compiled, (0, 1)).get(30))
"""


def printed(script):
    root = Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


@linux_only
def test_a_thousand_shapes_take_no_more_memory():
    maps, megabytes, later_maps, later_megabytes = map(int, printed(MANY_SHAPES))
    assert later_maps - maps < 50 and later_megabytes - megabytes < 20


@linux_only
def test_a_forked_pool_answers_or_names_spawn():
    assert printed(FORK) == ["True"] * 4


@pytest.fixture
def on_a_tpu(monkeypatch):
    """A program that is compiled for the default device fails, as float64 does on a TPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    jit = jax.jit

    def for_the_cpu_only(function, **options):
        def call(*arguments):
            assert jax.config.jax_default_device is not None
            return jit(function, **options)(*arguments)

        return call

    monkeypatch.setattr(jax, "jit", for_the_cpu_only)


def test_float64_estimators_run_on_the_cpu_beside_a_tpu(on_a_tpu, caplog):
    with jax.log_compiles():
        for model in LinearSVC(loss="hinge"), LinearSVCCV([1.0], loss="hinge"):
            np.testing.assert_allclose(model.fit(XB, yB).coef_[0], svm_qp(XB, yB, 60)[0], rtol=1e-5)
        for model in Ridge(1e-9), RidgeCV([1e-9]), RidgeCV([1e-9], cv=3), LinearRegression():
            np.testing.assert_allclose(model.fit(XB, yB).coef_, ridge_solution(XB, yB, 0)[0])
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("options", ["--model=svm", "--model=ridge", "--model=ridge --steps=50"])
def test_the_command_runs_on_the_cpu_beside_a_tpu(on_a_tpu, tmp_path, caplog, options):
    np.savez(tmp_path / "d.npz", X=XB, y=yB)
    arguments = ["sweep", str(tmp_path / "d.npz"), f"--out={tmp_path / 'out'}", "--no-plots"]
    with jax.log_compiles():
        assert not main(arguments + options.split())
    assert ("Compiling" in caplog.text) == ("steps" in options)
