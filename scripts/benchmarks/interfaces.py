"""What the estimators add to the functions they call, and how they fare in scikit-learn's tools."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model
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


def _quality(model: Any, X: np.ndarray, y: np.ndarray) -> str:
    return f"training score {model.score(X, y):.5f}, {np.count_nonzero(model.coef_)} coefficients"


def replacements(library: Library) -> Iterator[Case]:
    """Each estimator beside scikit-learn's own, with the same arguments."""
    a9a, dna = Public(library, "a9a"), Public(library, "dna.scale", classes=3)
    small, tall = Generated(500, 20, real_targets=1), Generated(50000, 200, real_targets=1)
    for name, options, sources in (
        ("LogisticRegression", {"max_iter": 1000}, (a9a, dna)),
        ("LogisticRegressionCV", {"max_iter": 1000, "scoring": "neg_log_loss"}, (a9a, dna)),
        ("Lasso", {"alpha": 1e-4}, (small, tall)),
        ("LassoCV", {}, (small, tall)),
    ):
        contestants = {
            "jaxlin": fitting(getattr(estimators, name)(**options)),
            name: on_best_threads(fitting(getattr(linear_model, name)(**options))),
        }
        for source in sources:
            yield Case(f"{name}, {source}", source, contestants, _quality, "estimators")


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
    yield from replacements(library)
    yield from wrappers()
