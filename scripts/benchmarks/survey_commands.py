"""The survey's cases that run the command line, beside a scikit-learn script on the same file."""

import csv
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import Case
from benchmarks.survey_fits import SEARCH_GRID
from benchmarks.survey_inputs import Source
from benchmarks.survey_table import COMMANDS

# It saves the best pipeline and prints its score. Only the SVM repays a process for each core.
PEER_SWEEP = """
import pickle, sys
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

data, out, family, *grid = sys.argv[1:]
table = np.loadtxt(data, delimiter=",", skiprows=1)
model, name, scoring = {
    "svm": (LinearSVC(loss="hinge"), "model__C", "accuracy"),
    "ridge": (Ridge(), "model__alpha", "neg_mean_squared_error"),
}[family]
pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
jobs = -1 if family == "svm" else 1
search = GridSearchCV(pipeline, {name: list(map(float, grid))}, scoring=scoring, n_jobs=jobs)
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
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _write(folder: Path, X: np.ndarray, y: np.ndarray) -> Path:
    header = ",".join(["y", *(f"x{column}" for column in range(X.shape[1]))])
    np.savetxt(folder / "survey.csv", np.c_[y, X], "%.6g", ",", header=header, comments="")
    return folder / "survey.csv"


def _our_sweep(data: Path, family: str, grid: np.ndarray) -> float:
    out = data.with_suffix("")
    options = "--target", "y", "--model", family, "--out", out, "--no-plots", "--strengths", *grid
    _python("-m", "jaxlin", "sweep", data, *options)
    with open(out / "results.csv", encoding="utf-8-sig") as file:
        return max(float(row["score"]) for row in csv.DictReader(file))


def _peer_sweep(data: Path, family: str, grid: np.ndarray) -> float:
    return float(_python("-c", PEER_SWEEP, data, data.with_suffix(".pickle"), family, *grid))


def sweep_case(family: str, source: Source, folder: Path) -> Case:
    def ours(X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
        data, unit = _write(folder, X, y), len(y) if family == "svm" else 1
        return lambda: _our_sweep(data, family, unit * SEARCH_GRID)

    def peer(X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
        data = _write(folder, X, y)
        return lambda: _peer_sweep(data, family, SEARCH_GRID)

    def judge(score: float, *_: np.ndarray) -> str:
        return f"best score {score:.4f}"

    contestants = {"jaxlin": ours, "GridSearchCV script": peer}
    return Case(f"jaxlin sweep, {family}, {source}", source, contestants, judge, COMMANDS)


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
    return Case(f"jaxlin predict, {source}", source, contestants, judge, COMMANDS)
