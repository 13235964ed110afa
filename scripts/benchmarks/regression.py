"""Ridge and least squares beside scikit-learn and plain NumPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV

from benchmarks import banded
from benchmarks.contest import Case, on_best_threads
from benchmarks.data import Library
from benchmarks.inputs import ONE, Generated, Public, Source, signs
from benchmarks.verbs import best_score, failures, fitting, group_of, lanes, through, title_of
from jaxlin import Linear, estimators, ridge

ALPHAS = np.logspace(-3, 3, 16)
FASHION_ALPHAS = np.logspace(-3, 5, 32)


def numpy_ridge(X: np.ndarray, y: np.ndarray, grid: np.ndarray) -> Linear:
    """The normal equations on the shorter side, with one eigendecomposition for a whole grid."""
    mean, level, tall = X.mean(axis=0), y.mean(axis=0), X.shape[0] >= X.shape[1]
    X, y, grid = X - mean, (y - level).reshape(len(y), -1), grid.astype(X.dtype)
    gram, right = (X.T @ X, X.T @ y) if tall else (X @ X.T, y)
    if len(grid) == 1:
        solved = np.linalg.solve(gram + grid * np.eye(len(gram), dtype=X.dtype), right).T
    else:
        values, vectors = np.linalg.eigh(gram)
        scaled = (right.T @ vectors) / (values + grid[:, None, None])
        solved = scaled.reshape(-1, len(gram)) @ vectors.T
    w = (solved if tall else solved @ X).reshape(len(grid), -1, X.shape[1])
    return Linear(w, level - w @ mean)


def _sklearn_ridge(X: Any, y: np.ndarray, grid: np.ndarray, tol: float = 1e-4) -> Linear:
    fits = [Ridge(alpha, tol=tol).fit(X, y) for alpha in grid]
    return Linear(np.array([f.coef_ for f in fits]), np.array([f.intercept_ for f in fits]))


def ridge_case(
    library: Library,
    source: Source,
    grid: np.ndarray = ALPHAS,
    *,
    verb: str = "fit",
    interface: str = "eager",
) -> Case:
    dense = not getattr(source, "entries_a_row", 0)
    title = title_of(f"ridge.{verb}{'' if grid.any() else ' at alpha 0'}", grid, interface, source)

    def ours(X: Any, y: np.ndarray) -> Any:
        if interface == "estimator":
            return partial(estimators.Ridge(grid[0]).fit, X, y)
        return through(interface, getattr(ridge, verb), X, y, grid)

    def exact(X: Any, y: np.ndarray) -> np.ndarray:
        X, y = X.astype(float), y.astype(float)
        solved = numpy_ridge(X, y, grid) if dense else _sklearn_ridge(X, y, grid, tol=1e-9)
        return lanes(solved, grid, X.shape[1])[0]

    def judge(result: Any, X: Any, y: np.ndarray) -> str:
        w = library.remember(title, partial(exact, X, y))
        error = np.linalg.norm(lanes(result, grid, X.shape[1])[0] - w, axis=-1)
        return f"w within {np.max(error / np.linalg.norm(w, axis=-1)):.0e}{failures(result)}"

    if len(grid) == 1:
        estimator = Ridge(grid[0]) if grid.any() else LinearRegression()
        name, peer = type(estimator).__name__, fitting(estimator)
    else:
        # On a dense grid, a loop of `Ridge` repeats what NumPy does once.
        name, solve = ("NumPy", numpy_ridge) if dense else ("Ridge", _sklearn_ridge)
        peer = partial(partial, solve, grid=grid)
    contestants = {"jaxlin": ours, name: on_best_threads(peer)}
    return Case(title, source, contestants, judge, group_of("ridge", grid, interface, source))


def ridge_search(interface: str, source: Source, folds: int | None = None) -> Case:
    scoring = None if folds is None else "neg_mean_squared_error"
    contestants = {
        "jaxlin": fitting(estimators.RidgeCV(ALPHAS, cv=folds, scoring=scoring))
        if interface == "estimator"
        else partial(through, interface, partial(ridge.cross_validate, folds=folds), grid=ALPHAS),
        "RidgeCV": on_best_threads(fitting(RidgeCV(ALPHAS, cv=folds, scoring=scoring))),
    }
    splits = "leave-one-out" if folds is None else f"{folds} folds"
    title = f"ridge.cross_validate {splits}, {interface}, {source}"
    return Case(title, source, contestants, best_score)


def _numpy_folds(X: np.ndarray, y: np.ndarray, grid: np.ndarray, folds: int) -> tuple[float, Any]:
    """The best alpha's score and model, with one eigendecomposition for each fold."""
    errors = np.zeros(len(grid))
    for held_out in np.array_split(np.arange(len(X)), folds):
        rows, targets = np.delete(X, held_out, axis=0), np.delete(y, held_out, axis=0)
        mean, level = rows.mean(axis=0), targets.mean(axis=0)
        rows -= mean
        values, vectors = np.linalg.eigh(rows.T @ rows)
        right = vectors.T @ (rows.T @ (targets - level))
        left, wanted = (X[held_out] - mean) @ vectors, y[held_out] - level
        for lane, alpha in enumerate(grid.astype(X.dtype)):
            errors[lane] += np.mean((left / (values + alpha) @ right - wanted) ** 2) / folds
    return -errors.min(), numpy_ridge(X, y, grid[[errors.argmin()]])


def _many_targets() -> Case:
    source, grid, folds = Generated(1200, 300, real_targets=1000), np.logspace(-3, 3, 13), 6
    search = partial(ridge.cross_validate, alpha=grid, folds=folds)
    contestants = {
        "jaxlin": lambda X, y: partial(search, X, y, fold_models=False),
        "jaxlin with fold_models": lambda X, y: partial(search, X, y),
        "NumPy eigh": on_best_threads(lambda X, y: partial(_numpy_folds, X, y, grid, folds)),
    }
    return Case(f"ridge.cross_validate {folds} folds, {source}", source, contestants, best_score)


def ten_targets(library: Library) -> tuple[np.ndarray, np.ndarray]:
    X, labels = library.classes("fashion")
    return X, signs(labels).astype(np.float32)


def cases(library: Library) -> Iterator[Case]:
    real = partial(Generated, real_targets=1)
    generated = real(20000, 100, "float64"), real(100000, 200), real(1500, 1500), real(300, 10000)
    for source in *generated, Public(library, "a9a"), Public(library, "fashion"):
        yield ridge_case(library, source, ONE)
    yield ridge_case(library, Public(library, "fashion"), np.zeros(1))
    contestants = {
        "jaxlin": lambda X, y: partial(ridge.cross_validate, X, y, FASHION_ALPHAS),
        "RidgeCV": fitting(RidgeCV(FASHION_ALPHAS)),
    }
    title = "ridge.cross_validate leave-one-out, fashion, 10 targets"
    yield Case(title, partial(ten_targets, library), contestants, best_score)
    yield _many_targets()
    yield banded.case()
