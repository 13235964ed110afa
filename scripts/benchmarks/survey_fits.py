"""The survey's cases that fit or cross-validate, in process."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from benchmarks import sweeps
from benchmarks.contest import Case, Contestant
from benchmarks.survey_inputs import Source, signs
from jaxlin import Fit, Linear, estimators, ridge, svm

# In scikit-learn's units.
SVM_GRID = sweeps.GRID
SEARCH_GRID = np.logspace(-3, 1, 6)
ALPHAS = np.logspace(-3, 3, 16)
ONE = np.ones(1)


def _through(interface: str, solve: Callable[..., Any], X: Any, y: Any, grid: Any) -> Any:
    """The call of `solve(X, y, grid)` from arrays in host memory. One strength is a scalar."""
    if interface == "vmap":
        solve = jax.vmap(solve, (None, None, 0))
    grid = grid[0] if len(grid) == 1 else grid
    return partial(solve if interface == "eager" else jax.jit(solve), X, y, grid)


def _fitting(estimator: Any) -> Contestant:
    return lambda X, y: partial(estimator.fit, X, y)


def _lanes(result: Any, grid: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Any contestant's `w` and `b` in float64, with lanes `(K, T)`."""
    model = result.model if isinstance(result, Fit) else result
    w, b = (model.w, model.b) if isinstance(model, Linear) else (model.coef_, model.intercept_)
    w, b = np.asarray(w, float), np.asarray(b, float)
    return w.reshape(len(grid), -1, columns), b.reshape(len(grid), -1)


def _failures(result: Any) -> str:
    failed = int((~result.converged).sum()) if isinstance(result, Fit) else 0
    return f", {failed} of {result.gap.size} lanes not converged" if failed else ""


def _title(verb: str, grid: np.ndarray, interface: str, source: Source) -> str:
    return f"{verb}{' sweep' if len(grid) > 1 else ''}, {interface}, {source}"


def _group(family: str, grid: np.ndarray, source: Source) -> str:
    dense = not getattr(source, "entries_a_row", 0)
    return f"dense {family} sweeps" if dense and len(grid) > 1 else ""


def svm_case(
    verb: str, interface: str, source: Source, grid: np.ndarray = SVM_GRID, loss: str = "hinge"
) -> Case:
    def ours(X: Any, y: np.ndarray) -> Any:
        if interface == "estimator":
            return partial(estimators.LinearSVC(C=grid[0], loss=loss).fit, X, y)
        solve = partial(getattr(svm, verb), loss=loss)
        return _through(interface, solve, X, signs(y), len(y) * grid)

    def objectives(result: Any, X: Any, y: np.ndarray) -> np.ndarray:
        w, b = _lanes(result, grid, X.shape[1])
        scores = (X @ w.reshape(b.size, -1).T).reshape(-1, *b.shape) + b
        slack = np.maximum(0, 1 - signs(y).reshape(len(y), 1, -1) * scores)
        total = (slack if loss == "hinge" else slack**2).sum(axis=0)
        return (w**2).sum(axis=-1) / 2 + grid[:, None] * total

    bounds: list[np.ndarray] = []

    def judge(result: Any, X: Any, y: np.ndarray) -> str:
        """The worst lane, against the lower bound that the first certified fit gives."""
        if not bounds:
            certified = isinstance(result, Fit | estimators.LinearSVC)
            fit = result if certified else svm.fit(X, signs(y), len(y) * grid, loss=loss)
            gap = np.asarray(fit.gap if isinstance(fit, Fit) else fit.gap_, float)
            bounds.append(objectives(fit, X, y) * (1 - gap.reshape(len(grid), -1)))
        excess = 1 - bounds[0] / objectives(result, X, y)
        return f"within {excess.max():.0e} of the optimum{_failures(result)}"

    peers = {name: peer for name, peer in sweeps.peers(grid, loss).items() if name != "ReHLine"}
    title = _title(f"svm.{verb}{'' if loss == 'hinge' else ' squared'}", grid, interface, source)
    return Case(title, source, {"jaxlin": ours, **peers}, judge, _group("SVM", grid, source))


def _numpy_ridge(X: np.ndarray, y: np.ndarray, grid: np.ndarray) -> Linear:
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


def ridge_case(verb: str, interface: str, source: Source, grid: np.ndarray = ALPHAS) -> Case:
    dense = not getattr(source, "entries_a_row", 0)

    def ours(X: Any, y: np.ndarray) -> Any:
        if interface == "estimator":
            return partial(estimators.Ridge(grid[0]).fit, X, y)
        return _through(interface, getattr(ridge, verb), X, y, grid)

    @cache
    def exact() -> np.ndarray:
        X, y = (part.astype(float) for part in source())
        solved = _numpy_ridge(X, y, grid) if dense else _sklearn_ridge(X, y, grid, tol=1e-9)
        return _lanes(solved, grid, X.shape[1])[0]

    def judge(result: Any, X: Any, _: np.ndarray) -> str:
        error = np.linalg.norm(_lanes(result, grid, X.shape[1])[0] - exact(), axis=-1)
        return f"w within {np.max(error / np.linalg.norm(exact(), axis=-1)):.0e}{_failures(result)}"

    contestants = {"jaxlin": ours}
    # On a dense grid, a loop of `Ridge` repeats what NumPy does once.
    if len(grid) == 1 or not dense:
        contestants["Ridge"] = lambda X, y: partial(_sklearn_ridge, X, y, grid)
    if dense and interface != "estimator":
        contestants["NumPy"] = lambda X, y: partial(_numpy_ridge, X, y, grid)
    title = _title(f"ridge.{verb}", grid, interface, source)
    return Case(title, source, contestants, judge, _group("ridge", grid, source))


def _best_score(result: Any, *_: Any) -> str:
    score = result.best_score_ if hasattr(result, "best_score_") else result.scores.max()
    return f"best score {score:.4f}"


def svm_search(interface: str, source: Source, loss: str = "hinge") -> Case:
    def ours(X: Any, y: np.ndarray) -> Any:
        if interface == "estimator":
            return partial(estimators.LinearSVCCV(SEARCH_GRID, loss=loss).fit, X, y)
        validate = partial(svm.cross_validate, loss=loss)
        return _through(interface, validate, X, signs(y), len(y) * SEARCH_GRID)

    def peer(X: Any, y: np.ndarray) -> Any:
        search = GridSearchCV(LinearSVC(loss=loss), {"C": SEARCH_GRID}, n_jobs=-1)
        return partial(search.fit, sparse.csr_matrix(X, dtype=float), y)

    title = f"svm.cross_validate{'' if loss == 'hinge' else ' squared'}, {interface}, {source}"
    return Case(title, source, {"jaxlin": ours, "GridSearchCV": peer}, _best_score)


def ridge_search(interface: str, source: Source, folds: int | None = None) -> Case:
    scoring = None if folds is None else "neg_mean_squared_error"
    contestants = {
        "jaxlin": _fitting(estimators.RidgeCV(ALPHAS, cv=folds, scoring=scoring))
        if interface == "estimator"
        else partial(_through, interface, partial(ridge.cross_validate, folds=folds), grid=ALPHAS),
        "RidgeCV": _fitting(RidgeCV(ALPHAS, cv=folds, scoring=scoring)),
    }
    splits = "leave-one-out" if folds is None else f"{folds} folds"
    title = f"ridge.cross_validate {splits}, {interface}, {source}"
    return Case(title, source, contestants, _best_score)
