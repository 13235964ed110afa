"""Sweeps of the softmax and of Crammer and Singer's hinge, beside scikit-learn."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.svm import LinearSVC

import jaxlin
from benchmarks import episodes
from benchmarks.contest import THREADS, Case, on_best_threads
from benchmarks.data import Library
from benchmarks.inputs import Public
from benchmarks.svm_peers import variants_of
from benchmarks.sweeps import GRID
from benchmarks.verbs import failures, fitting, lanes
from jaxlin import logistic, losses

# For rows of unit length.
PROBE_GRID = np.logspace(-2, 3, 16)
CLASSES = {"banking77": 77, "fashion": 10, "dna.scale": 3, "letter.scale": 26}
PEERS = {
    "softmax": ("LogisticRegression", ("dense",), THREADS),
    "crammer_singer": ("LinearSVC", ("float64 CSR", "float64"), [1]),
}


def _estimator(loss: str, _: int) -> Callable[[float], Any]:
    if loss == "softmax":
        return lambda C: LogisticRegression(C=C, max_iter=1000)
    return lambda C: LinearSVC(C=C, multi_class=loss)


def _ours(verb: Callable[..., Any], grid: np.ndarray, X: Any, y: np.ndarray, **options: Any) -> Any:
    return verb(X, logistic.one_vs_rest(y, y.max() + 1), len(y) * grid, **options)


def _accuracy(library: Library, name: str, w: np.ndarray, b: np.ndarray) -> float:
    X, labels = library.classes(f"{name}.t")
    return np.mean((X @ w.T + b).argmax(axis=1) == np.unique(labels, return_inverse=True)[1])


def _sweep(library: Library, loss: str, name: str) -> Case:
    source, grid = Public(library, name, CLASSES[name]), PROBE_GRID if name == "banking77" else GRID
    title, fit = (
        f"{loss} sweep, {source}",
        partial(_ours, partial(jaxlin.fit, getattr(losses, loss)), grid),
    )

    def objectives(result: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        def objective(C: float, w: np.ndarray, b: np.ndarray) -> float:
            scores, other = X @ w.T + b, np.arange(len(w)) != y[:, None]
            top = logsumexp(scores, axis=1) if loss == "softmax" else (scores + other).max(axis=1)
            return np.sum(w**2) / 2 + C * np.sum(top - scores[~other])

        return np.array(list(map(objective, grid, *lanes(result, grid, X.shape[1]))))

    def judge(result: Any, X: np.ndarray, y: np.ndarray) -> str:
        def bound() -> np.ndarray:
            exact = result if isinstance(result, jaxlin.Fit) else fit(X, y)
            return objectives(exact, X, y) * (1 - np.asarray(exact.gap, float))

        excess = 1 - library.remember(title, bound) / objectives(result, X, y)
        best = max(map(partial(_accuracy, library, name), *lanes(result, grid, X.shape[1])))
        note = f"within {excess.max():.0e} of the optimum, best test accuracy {best:.2%}"
        return note + failures(result)

    peer, *ways = PEERS[loss]
    contestants = {"jaxlin": lambda X, y: partial(fit, X, y)}
    contestants[peer] = variants_of(_estimator, loss, grid, *ways)
    return Case(title, source, contestants, judge, f"{loss} sweeps", warm=False)


def _search(library: Library, name: str) -> Case:
    def judge(result: Any, *_: Any) -> str:
        ours = isinstance(result, jaxlin.CrossValidation)
        w, b = lanes(result.fit if ours else result, np.ones(1), source()[0].shape[1])
        return f"test accuracy {_accuracy(library, name, w[0], b[0]):.2%}"

    # Four fifths of the rows have scikit-learn's C.
    search = partial(_ours, logistic.cross_validate, 0.8 * PROBE_GRID, loss="softmax")
    peer = fitting(LogisticRegressionCV(Cs=PROBE_GRID, max_iter=1000, scoring="accuracy"))
    source = Public(library, name, CLASSES[name])
    contestants = {"jaxlin": lambda X, y: partial(search, X, y)}
    contestants["LogisticRegressionCV"] = on_best_threads(peer)
    return Case(f"softmax, 5 folds, {source}", source, contestants, judge, warm=False)


def many_classes(rows: int, features: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of about unit length, in classes that overlap most within groups of ten."""
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    centres = rng.standard_normal((classes, features), np.float32)
    centres = 0.1 * centres + 0.3 * centres[np.arange(classes) // 10]
    X = rng.standard_normal((rows, features), np.float32) + centres[y]
    return X / np.float32(features**0.5), y


def cases(library: Library) -> Iterator[Case]:
    for name in "banking77", "fashion":
        yield _sweep(library, "softmax", name)
    yield _search(library, "banking77")
    for name in "dna.scale", "letter.scale", "banking77":
        yield _sweep(library, "crammer_singer", name)
    yield from episodes.cases(library)
    probe = partial(_ours, logistic.fit, np.logspace(-1, 2, 4), loss="softmax")
    yield Case(
        "softmax, 4 strengths, 50000×768, 1000 classes",
        partial(many_classes, 50000, 768, 1000),
        {"jaxlin": lambda X, y: partial(probe, X, y)},
        lambda fit, *_: f"gap {np.max(fit.gap):.0e}{failures(fit)}",
        warm=False,
    )
