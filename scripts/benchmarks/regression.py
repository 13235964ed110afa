"""Ridge and least squares beside scikit-learn."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV

from benchmarks.contest import Case
from benchmarks.data import Library
from jaxlin import ridge

ALPHAS = np.logspace(-3, 5, 32)


def _error(alpha: float, w: Any, X: np.ndarray, y: np.ndarray) -> str:
    centred = X - X.mean(axis=0, dtype=float)
    exact = np.linalg.solve(centred.T @ centred + alpha * np.eye(X.shape[1]), centred.T @ y)
    return f"w within {np.linalg.norm(w - exact) / np.linalg.norm(exact):.0e} of a float64 solve"


def cases(library: Library) -> Iterator[Case]:
    def ten_targets() -> tuple[np.ndarray, np.ndarray]:
        X, labels = library.classes("fashion")
        return X, np.where(labels[:, None] == np.arange(10), 1, -1).astype(np.float32)

    def best(result: Any, *_: np.ndarray) -> str:
        if isinstance(result, RidgeCV):
            return f"alpha {result.alpha_:.3g}, score {result.best_score_:.6f}"
        return f"alpha {result.best_strength:.3g}, score {result.scores.max():.6f}"

    contestants = {
        "jaxlin cross_validate": lambda X, y: lambda: ridge.cross_validate(X, y, ALPHAS),
        "RidgeCV": lambda X, y: lambda: RidgeCV(ALPHAS).fit(X, y),
    }
    yield Case("fashion, leave-one-out", ten_targets, contestants, best)
    for name, alpha, peer in (
        ("fashion", 1.0, Ridge()),
        ("fashion", 0.0, LinearRegression()),
        ("a9a", 1.0, Ridge()),
    ):
        contestants = {
            "jaxlin fit": lambda X, y, alpha=alpha: lambda: ridge.fit(X, y, alpha).model.w,
            type(peer).__name__: lambda X, y, peer=peer: lambda: peer.fit(X, y).coef_,
        }
        yield Case(
            f"{name}, alpha {alpha:g}",
            partial(library.binary, name),
            contestants,
            partial(_error, alpha),
        )
