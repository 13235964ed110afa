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
from sklearn.datasets import load_svmlight_file

import jaxlin
from benchmarks.contest import THREADS, Case, Variants
from benchmarks.data import Library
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
PEER_TEXT = """
import pickle, sys
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

data, out, jobs, *grid = sys.argv[1:]
X, y = load_svmlight_file(data)
X.indices, X.indptr = X.indices.astype("int32"), X.indptr.astype("int32")
search = GridSearchCV(LinearSVC(), {"C": list(map(float, grid))}, n_jobs=int(jobs)).fit(X, y)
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


def _our_sweep(data: Path, family: str, grid: np.ndarray, out: Path | None = None) -> float:
    out = out or data.with_suffix("")
    options = "--target", "y", "--model", family, "--out", out, "--no-plots", "--strengths", *grid
    _python("-m", "jaxlin", "sweep", data, "--solver", "exact", *options)
    with open(out / "results.csv", encoding="utf-8-sig") as file:
        return max(float(row["score"]) for row in csv.DictReader(file))


def _peer_sweep(data: Path, family: str, grid: np.ndarray, jobs: int = 1) -> float:
    return float(_python("-c", PEER_SWEEP, data, data.with_suffix(".pickle"), family, jobs, *grid))


def _best(score: float, *_: Any) -> str:
    return f"best score {score:.4f}"


def sweep_case(family: str, source: Source, folder: Path) -> Case:
    def ours(X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
        # An installed package has its bytecode, as scikit-learn has.
        compileall.compile_dir(PACKAGE, quiet=1)
        data, unit = _write(folder, X, y), len(y) if family == "svm" else 1
        return lambda: _our_sweep(data, family, unit * SEARCH_GRID)

    def peer(jobs: int, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
        data = _write(folder, X, y)
        return lambda: _peer_sweep(data, family, SEARCH_GRID, jobs)

    script = Variants({f"{jobs} jobs": partial(peer, jobs) for jobs in THREADS})
    contestants = {"jaxlin": ours, "GridSearchCV script": script}
    return Case(
        f"jaxlin sweep, {family}, {source}", source, contestants, _best, "commands", warm=False
    )


def news_case(library: Library) -> Case:
    """Twenty classes of raw counts, with each side's default loss, which is the squared hinge."""
    data, out = library.folder / "libsvm/news20.gz", library.cache / "news20"

    def ours(_: Any, y: np.ndarray) -> Callable[[], float]:
        compileall.compile_dir(PACKAGE, quiet=1)
        return partial(_our_sweep, data, "svm", len(y) * SEARCH_GRID, out)

    def peer(*_: Any) -> Callable[[], float]:
        arguments = data, out.with_suffix(".pickle"), max(THREADS), *SEARCH_GRID
        return lambda: float(_python("-c", PEER_TEXT, *arguments))

    load, contestants = (
        partial(load_svmlight_file, data),
        {"jaxlin": ours, "GridSearchCV script": peer},
    )
    return Case(
        "jaxlin sweep, news20, 20 classes", load, contestants, _best, "commands", warm=False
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
