"""Lasso and L1-logistic paths beside scikit-learn, skglm, celer and adelie, at equal duality gap.

Grids are scikit-learn's `alpha`, which weighs `‖w‖₁` beside the mean of `r² / 2` or the log loss.
Each peer first runs on a few rows, so that its compilation is left out. `ADELIE_PYTHON` names the
Python of an environment with adelie, which needs NumPy 1.
"""

import itertools
import os
import pickle
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, xlogy
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression, lasso_path
from sklearn.preprocessing import scale

from benchmarks.contest import Case, on_best_threads
from benchmarks.data import Library
from benchmarks.verbs import failures, lanes
from jaxlin import Linear, Penalty, logistic, ridge

STRENGTHS, TOL = 50, 1e-4
# Adelie stops on the size of its steps. These sizes bring its gaps near ours, by set and loss.
ADELIE_TOL = {"a9a": (1e-10, 1e-10), "colon": (5e-13, 5e-11), "reuters": (1e-13, 1e-12)}


def problem(library: Library, name: str) -> tuple[Any, np.ndarray, np.ndarray]:
    if name == "reuters":
        X, labels = load_svmlight_file(library.folder / "libsvm/reuters.trn.bz2", dtype=np.float32)
        y = np.where(labels == labels.max(), 1, -1).astype(np.float32)
    else:
        X, y = library.binary(name)
        X = scale(X.astype(float)).astype(np.float32) if name == "colon" else X
    largest = abs((y - y.mean()) @ X).max() / len(y)
    return X, y, largest * np.geomspace(1, 1e-2 if name == "colon" else 1e-3, STRENGTHS)


def _ours(logit: bool, X: Any, y: np.ndarray, grid: np.ndarray) -> Callable[[], Any]:
    verb, strengths = (logistic.fit, 1 / grid) if logit else (ridge.fit, len(y) * grid)
    return partial(verb, X, y, strengths, penalty=Penalty(l1_ratio=1.0), tol=TOL)


def _by_columns(X: Any) -> Any:
    return X.astype(float).tocsc() if sparse.issparse(X) else np.asfortranarray(X, float)


def _along(make: Callable[[Any], Any], X: Any, y: np.ndarray, grid: np.ndarray) -> Any:
    """An estimator with warm starts. It has `alpha` or `C`."""

    def run(X: Any, y: np.ndarray, grid: np.ndarray) -> Linear:
        estimator, models = make(X), []
        for alpha in grid:
            if isinstance(estimator, LogisticRegression):
                estimator.set_params(C=1 / (alpha * len(y)))
            else:
                # Skglm stops on the error of the gradient, which over alpha is about the gap.
                estimator.set_params(alpha=alpha, tol=TOL * alpha)
            estimator.fit(X, y)
            models.append(np.append(estimator.coef_, estimator.intercept_))
        return Linear(np.array(models)[:, :-1], np.array(models)[:, -1])

    X, y = _by_columns(X), y.astype(float)
    run(_by_columns(X[:60]), y[:60], grid[10:12])
    return partial(run, X, y, grid)


def _path(find: Callable[[], Any], X: Any, y: np.ndarray, grid: np.ndarray) -> Any:
    """A lasso path function, which takes centred data and a gap relative to `‖y‖²`."""
    objectives = np.asarray(_ours(False, X, y, grid[[0, -1]])().objective)
    X, y, tol = _by_columns(X), y.astype(float), TOL / 2 * objectives[1] / objectives[0]

    def run() -> Linear:
        mean = np.asarray(X.mean(axis=0)).ravel()
        centring = {"X_offset": mean, "X_scale": np.ones(len(mean))} if sparse.issparse(X) else {}
        rows = X if centring else X - mean
        w = find()(rows, y - y.mean(), alphas=grid, tol=tol, max_iter=10**5, **centring)[1].T
        return Linear(w, y.mean() - w @ mean)

    find()
    return run


def _sklearn_path() -> Any:
    return lasso_path


def _celer_path() -> Any:
    from celer import celer_path

    return partial(celer_path, pb="lasso")


def _skglm(logit: bool, _: Any) -> Any:
    import skglm

    return (skglm.SparseLogisticRegression if logit else skglm.Lasso)(warm_start=True)


def _liblinear(_: Any) -> Any:
    return LogisticRegression(l1_ratio=1, solver="liblinear", intercept_scaling=100, tol=TOL / 100)


def _adelie(logit: bool, tol: float, X: Any, y: np.ndarray, grid: np.ndarray) -> Any:
    script = Path(__file__).with_name("adelie_server.py")
    python = os.environ.get("ADELIE_PYTHON", "ADELIE_PYTHON")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([python, "-I", script], **pipes)
    X = _by_columns(X)
    parts = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X.ravel("F"),)

    def ask(question: Any) -> Any:
        pickle.dump(question, server.stdin)
        server.stdin.flush()
        return pickle.load(server.stdout)

    # Bytes and lists pass between versions of NumPy.
    ask(
        (
            logit,
            tol,
            X.shape,
            [(part.tobytes(), part.dtype.str) for part in parts],
            y.tolist(),
            grid.tolist(),
        )
    )

    def run() -> Linear:
        models = np.frombuffer(ask(None)).reshape(-1, X.shape[1] + 1)
        return Linear(models[:, :-1], models[:, -1])

    return run


def _judge(logit: bool, result: Any, X: Any, y: np.ndarray, grid: np.ndarray) -> str:
    """The gap of the model alone, whose residuals are balanced and scaled to make duals."""
    w, b = lanes(result, grid, X.shape[1])
    X, y = X.astype(float), y.astype(float)
    scores = (X @ w[:, 0].T).T + b
    dual = y * expit(-y * scores) if logit else y - scores
    size = abs(dual) if logit else np.ones_like(dual)
    dual -= size * dual.sum(axis=1, keepdims=True) / size.sum(axis=1, keepdims=True)
    dual /= np.maximum(abs(X.T @ dual.T).max(axis=0) / (len(y) * grid), 1)[:, None]
    if logit:
        value, lower = np.logaddexp(0, -y * scores), -xlogy(y * dual, y * dual)
        lower -= xlogy(1 - y * dual, 1 - y * dual)
    else:
        value, lower = (y - scores) ** 2 / 2, dual * (y - dual / 2)
    objective = value.mean(axis=1) + grid * abs(w[:, 0]).sum(axis=1)
    gap = 1 - lower.mean(axis=1) / objective
    return f"gap {gap.max():.0e}, {np.count_nonzero(w[-1])} columns in use{failures(result)}"


def cases(library: Library) -> Iterator[Case]:
    for logit, name in itertools.product((False, True), ADELIE_TOL):
        theirs = partial(_along, _liblinear) if logit else partial(_path, _sklearn_path)
        peers = {
            "scikit-learn": on_best_threads(theirs) if name == "a9a" and not logit else theirs,
            "adelie": partial(_adelie, logit, ADELIE_TOL[name][logit]),
            "skglm": partial(_along, partial(_skglm, logit)),
            **({} if logit else {"celer": partial(_path, _celer_path)}),
        }
        yield Case(
            f"{'L1-logistic' if logit else 'lasso'} path, {name}",
            partial(problem, library, name),
            {"jaxlin": partial(_ours, logit), **peers},
            partial(_judge, logit),
            group="L1 paths",
            race=True,
            warm=False,
        )
