"""Sweeps of binary logistic regression and of support vector regression, beside scikit-learn."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVR

import jaxlin
from benchmarks.contest import THREADS, Case, Variants
from benchmarks.data import Library
from benchmarks.inputs import Generated, Public
from benchmarks.svm_peers import variants_of
from benchmarks.sweeps import GRID
from benchmarks.verbs import failures, lanes
from jaxlin import losses

EPSILON = 0.1
Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _case(
    library: Library,
    title: str,
    load: Callable[[], Any],
    loss: losses.Loss,
    formula: Formula,
    peers: dict[str, Variants],
) -> Case:
    def objectives(result: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        w, b = (part[:, 0] for part in lanes(result, GRID, X.shape[1]))
        return (w**2).sum(axis=1) / 2 + GRID * formula(X @ w.T + b, y[:, None]).sum(axis=0)

    def judge(result: Any, X: np.ndarray, y: np.ndarray) -> str:
        def bound() -> np.ndarray:
            fit = jaxlin.fit(loss, X, y, len(y) * GRID, tol=2e-6)
            return objectives(fit, X, y) * (1 - np.asarray(fit.gap, float))

        excess = 1 - library.remember(title, bound) / objectives(result, X, y)
        return f"within {excess.max():.0e} of the optimum{failures(result)}"

    ours = {"jaxlin": lambda X, y: partial(jaxlin.fit, loss, X, y, len(y) * GRID)}
    return Case(title, load, ours | peers, judge, title.partition(",")[0] + "s", race=True)


def logistic(library: Library) -> Iterator[Case]:
    def peer(solver: str, forms: tuple[str, ...], threads: list[int]) -> Variants:
        def make(*_: Any) -> Callable[[float], Any]:
            return lambda C: LogisticRegression(C=C, solver=solver, max_iter=1000)

        return variants_of(make, "logistic", GRID, forms, threads)

    def formula(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, -y * scores)

    peers = {name: peer(name, ("dense", "CSR"), THREADS) for name in ("newton-cholesky", "lbfgs")}
    peers["liblinear"] = peer("liblinear", ("float64 CSR",), [1])
    for source in (Public(library, name) for name in ("a9a", "ijcnn1.t", "fashion")):
        yield _case(library, f"logistic sweep, {source}", source, losses.logistic, formula, peers)


def svr(library: Library) -> Iterator[Case]:
    def housing() -> tuple[np.ndarray, np.ndarray]:
        path = library.folder / "tables/california_housing.csv"
        table = np.genfromtxt(path, delimiter=",", skip_header=1, usecols=range(9))
        table = table[~np.isnan(table).any(axis=1)]
        table = ((table - table.mean(axis=0)) / table.std(axis=0)).astype(np.float32)
        return table[:, :-1].copy(), table[:, -1].copy()

    def make(*_: Any) -> Callable[[float], Any]:
        return lambda C: LinearSVR(C=C, epsilon=EPSILON)

    def formula(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.maximum(abs(y - scores) - EPSILON, 0)

    loss, generated = losses.epsilon_insensitive(EPSILON), Generated(100000, 100, real_targets=1)
    peers = {"LinearSVR": variants_of(make, "svr", GRID, ("float64",), [1])}
    for name, load in ("california_housing", housing), (generated, generated):
        yield _case(library, f"SVR sweep, {name}", load, loss, formula, peers)
