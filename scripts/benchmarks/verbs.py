"""How the cases of both families call a verb, read its result and name themselves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.contest import Contestant
from benchmarks.inputs import Source
from jaxlin import Fit, Linear


def through(interface: str, solve: Callable[..., Any], X: Any, y: Any, grid: Any) -> Any:
    """The call of `solve(X, y, grid)` from arrays in host memory. One strength is a scalar."""
    if interface == "vmap":
        solve = jax.vmap(solve, (None, None, 0))
    grid = grid[0] if len(grid) == 1 else grid
    return partial(solve if interface == "eager" else jax.jit(solve), X, y, grid)


def fitting(estimator: Any) -> Contestant:
    return lambda X, y: partial(estimator.fit, X, y)


def lanes(result: Any, grid: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Any contestant's `w` and `b` in float64, with lanes `(K, T)`."""
    model = result.model if isinstance(result, Fit) else result
    w, b = (model.w, model.b) if isinstance(model, Linear) else (model.coef_, model.intercept_)
    w, b = np.asarray(w, float), np.asarray(b, float)
    return w.reshape(len(grid), -1, columns), b.reshape(len(grid), -1)


def failures(result: Any) -> str:
    failed = np.sum(~np.asarray(result.converged)) if isinstance(result, Fit) else 0
    return f", {failed} of {result.gap.size} lanes not converged" if failed else ""


def title_of(verb: str, grid: np.ndarray, interface: str, source: Source) -> str:
    return f"{verb}{' sweep' if len(grid) > 1 else ''}, {interface}, {source}"


def group_of(family: str, grid: np.ndarray, interface: str, source: Source) -> str:
    if getattr(source, "entries_a_row", 0) or interface in ("jit", "vmap"):
        return ""
    return f"dense {family} sweeps" if len(grid) > 1 else f"single {family} fits"


def best_score(result: Any, *_: Any) -> str:
    """Of a search, of a `CrossValidation`, or the first of a pair."""
    if isinstance(result, tuple):
        return f"best score {result[0]:.5f}"
    score = result.best_score_ if hasattr(result, "best_score_") else np.max(result.scores)
    return f"best score {score:.5f}"
