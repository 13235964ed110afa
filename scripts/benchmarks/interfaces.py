"""What the estimators add to the functions they call, and how they fare in scikit-learn's tools."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, learning_curve
from sklearn.svm import LinearSVC

from benchmarks.contest import Case, on_best_threads
from benchmarks.data import Library
from benchmarks.inputs import SEARCH_GRID, Generated, Public
from benchmarks.sweeps import GRID, SQUARED, svm_search
from benchmarks.verbs import fitting
from jaxlin import estimators, ridge, svm

# From an estimator and the data to an accuracy.
WRAPPERS: dict[str, Callable[[Any, np.ndarray, np.ndarray], float]] = {
    "GridSearchCV": lambda svc, X, y: GridSearchCV(svc, {"C": SEARCH_GRID}).fit(X, y).best_score_,
    "learning_curve": lambda svc, X, y: learning_curve(svc, X, y)[2].mean(),
    "RFE": lambda svc, X, y: RFE(svc).fit(X, y).score(X, y),
}


def wrappers() -> Iterator[Case]:
    source = Generated(5000, 60, "float64")
    for name, wrapper in WRAPPERS.items():
        contestants = {
            "jaxlin": partial(partial, wrapper, estimators.LinearSVC()),
            "LinearSVC": on_best_threads(partial(partial, wrapper, LinearSVC())),
        }
        title = f"{name} over LinearSVC, {source}"
        yield Case(
            title, source, contestants, lambda score, *_: f"accuracy {score:.4f}", "wrappers"
        )


def cases(library: Library) -> Iterator[Case]:
    a9a = Public(library, "a9a")
    for loss in "hinge", SQUARED:
        contestants = {
            "jaxlin LinearSVC": fitting(estimators.LinearSVC(loss=loss)),
            "svm.fit": lambda X, y, loss=loss: partial(svm.fit, X, y, len(y), loss=loss),
        }
        yield Case(f"a9a, estimator, {loss}", a9a, contestants)
        yield svm_search("estimator", a9a, loss, GRID)
    contestants = {
        "jaxlin Ridge": fitting(estimators.Ridge()),
        "ridge.fit": lambda X, y: partial(ridge.fit, X, y, 1.0),
    }
    yield Case("a9a, estimator, ridge", a9a, contestants)
    yield from wrappers()
