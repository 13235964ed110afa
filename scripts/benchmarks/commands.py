"""Cases that run the command line, beside a scikit-learn script on the same file."""

import compileall
import csv
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxlin
from benchmarks.contest import THREADS, Case, Variants
from benchmarks.inputs import SEARCH_GRID, Source

PACKAGE = Path(jaxlin.__file__).parent
# It saves the best pipeline and prints its score.
PEER_SWEEP = """
import pickle, sys
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

data, out, family, jobs, *grid = sys.argv[1:]
table = np.loadtxt(data, delimiter=",", skiprows=1)
model, name, scoring = {
    "svm": (LinearSVC(loss="hinge"), "model__C", "accuracy"),
    "ridge": (Ridge(), "model__alpha", "neg_mean_squared_error"),
}[family]
pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
search = GridSearchCV(pipeline, {name: list(map(float, grid))}, scoring=scoring, n_jobs=int(jobs))
search.fit(table[:, 1:], table[:, 0])
with open(out, "wb") as file:
    pickle.dump(search.best_estimator_, file)
print(search.best_score_)
"""
PEER_PREDICT = """
import pickle, sys
import numpy as np

with open(sys.argv[1], "rb") as file:
    model = pickle.load(file)
table = np.loadtxt(sys.argv[2], delimiter=",", skiprows=1)
print("prediction", *model.predict(table[:, 1:]).tolist(), sep="\\n")
"""


def _python(*arguments: Any) -> str:
    """Run Python with the jaxlin that this process imported, which may be a baseline."""
    command = [sys.executable, "-P", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    return subprocess.check_output(command, env=environment, stderr=subprocess.PIPE, text=True)


def _write(folder: Path, X: np.ndarray, y: np.ndarray) -> Path:
    header = ",".join(["y", *(f"x{column}" for column in range(X.shape[1]))])
    np.savetxt(folder / "survey.csv", np.c_[y, X], "%.6g", ",", header=header, comments="")
    return folder / "survey.csv"


def _our_sweep(data: Path, family: str, grid: np.ndarray) -> float:
    out = data.with_suffix("")
    options = "--target", "y", "--model", family, "--out", out, "--no-plots", "--strengths", *grid
    _python("-m", "jaxlin", "sweep", data, "--solver", "exact", *options)
    with open(out / "results.csv", encoding="utf-8-sig") as file:
        return max(float(row["score"]) for row in csv.DictReader(file))


def _peer_sweep(data: Path, family: str, grid: np.ndarray, jobs: int = 1) -> float:
    return float(_python("-c", PEER_SWEEP, data, data.with_suffix(".pickle"), family, jobs, *grid))


def sweep_case(family: str, source: Source, folder: Path) -> Case:
    def ours(X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
        # An installed package has its bytecode, as scikit-learn has.
        compileall.compile_dir(PACKAGE, quiet=1)
        data, unit = _write(folder, X, y), len(y) if family == "svm" else 1
        return lambda: _our_sweep(data, family, unit * SEARCH_GRID)

    def peer(jobs: int, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
        data = _write(folder, X, y)
        return lambda: _peer_sweep(data, family, SEARCH_GRID, jobs)

    def judge(score: float, *_: np.ndarray) -> str:
        return f"best score {score:.4f}"

    script = Variants({f"{jobs} jobs": partial(peer, jobs) for jobs in THREADS})
    contestants = {"jaxlin": ours, "GridSearchCV script": script}
    return Case(
        f"jaxlin sweep, {family}, {source}", source, contestants, judge, "commands", warm=False
    )


def predict_case(source: Source, folder: Path) -> Case:
    """Ridge, fitted to the first rows."""

    def ours(X: np.ndarray, y: np.ndarray) -> Callable[[], str]:
        _our_sweep(_write(folder, X[:500], y[:500]), "ridge", np.ones(1))
        data = _write(folder, X, y)
        return lambda: _python("-m", "jaxlin", "predict", data.with_suffix("") / "model.npz", data)

    def peer(X: np.ndarray, y: np.ndarray) -> Callable[[], str]:
        _peer_sweep(_write(folder, X[:500], y[:500]), "ridge", np.ones(1))
        data = _write(folder, X, y)
        return lambda: _python("-c", PEER_PREDICT, data.with_suffix(".pickle"), data)

    def judge(printed: str, _: np.ndarray, y: np.ndarray) -> str:
        return f"mean squared error {np.mean((np.array(printed.split()[1:], float) - y) ** 2):.4f}"

    contestants = {"jaxlin": ours, "scikit-learn script": peer}
    return Case(f"jaxlin predict, {source}", source, contestants, judge, "commands", warm=False)
