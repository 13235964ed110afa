"""The cases' inputs, generated or public, and their common grids."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from benchmarks.data import Library

# The columns are this many hidden factors plus noise of about the same size.
FACTORS = 8
# With this spread of their logarithms, the columns' scales span about two decades.
SCALE_SPREAD = 1.0
LABEL_NOISE = 0.5
# In scikit-learn's units.
ONE = np.ones(1)
SEARCH_GRID = np.logspace(-3, 1, 6)


@dataclass(frozen=True)
class Generated:
    """`(X, y)` with correlated, unevenly scaled, uncentred columns. `y` is ±1, or real."""

    rows: int
    columns: int
    dtype: str = "float32"
    real_targets: int = 0
    entries_a_row: int = 0
    """If positive, `X` is sparse, like tf-idf: a few common columns and many rare ones."""
    tasks: int = 0
    """If positive, `X` and `y` have a leading axis of independent problems."""

    def __str__(self) -> str:
        return (
            (f"{self.tasks} tasks of " if self.tasks else "")
            + f"{self.rows}×{self.columns}"
            + (" sparse" if self.entries_a_row else "")
            + (f", {self.real_targets} targets" if self.real_targets > 1 else "")
            + f", {self.dtype}"
        )

    def __call__(self) -> tuple[Any, np.ndarray]:
        rng = np.random.default_rng([self.rows, self.columns])
        if not self.tasks:
            return _problem(self, rng)
        X, y = zip(*(_problem(self, rng) for _ in range(self.tasks)), strict=True)
        return np.stack(X), np.stack(y)


@dataclass(frozen=True)
class Public:
    """`(X, y)` from a public set. `y` is class indices, or ±1 as `Library.binary` gives them."""

    library: Library
    name: str
    classes: int = 2
    dtype: str = "float32"
    rows: int | None = None

    def __str__(self) -> str:
        part = f", {self.rows} rows" if self.rows else ""
        classes = f", {self.classes} classes" if self.classes > 2 else ""
        return f"{self.name}{part}{classes}, {self.dtype}"

    def __call__(self) -> tuple[Any, np.ndarray]:
        X, y = (self.library.binary if self.classes == 2 else self.library.classes)(self.name)
        y = y if self.classes == 2 else np.unique(y, return_inverse=True)[1]
        return X[: self.rows].astype(self.dtype, copy=False), y[: self.rows]


Source = Generated | Public


def signs(y: np.ndarray) -> np.ndarray:
    """One-vs-rest labels for class indices; labels that are ±1 already stay."""
    return y if y.min() < 0 else np.where(y[:, None] == np.arange(y.max() + 1), 1, -1)


def _problem(source: Generated, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    X = (_sparse if source.entries_a_row else _dense)(source, rng).astype(source.dtype)
    scores = X @ rng.normal(size=(source.columns, source.real_targets or 1))
    scores = scores / scores.std(axis=0) + LABEL_NOISE * rng.normal(size=scores.shape)
    y = scores if source.real_targets else np.where(scores > np.quantile(scores, 0.7), 1, -1)
    return X, y.squeeze().astype(source.dtype)


def _dense(source: Generated, rng: np.random.Generator) -> np.ndarray:
    rows, columns = source.rows, source.columns
    X = rng.normal(size=(rows, FACTORS)) @ rng.normal(size=(FACTORS, columns)) / FACTORS**0.5
    X += rng.standard_normal((rows, columns), np.float32)
    X += rng.normal(size=columns)
    scales = rng.lognormal(0, SCALE_SPREAD, columns)
    # Rows of about the same length in every case let one grid of strengths suit them all.
    X *= scales / np.linalg.norm(scales)
    return X


def _sparse(source: Generated, rng: np.random.Generator) -> Any:
    count = source.rows * source.entries_a_row
    columns = (source.columns ** rng.random(count)).astype(np.int32)
    rows = np.arange(source.rows, dtype=np.int32).repeat(source.entries_a_row)
    shape = source.rows, source.columns
    return normalize(sparse.csr_matrix((np.log(2.0 + columns), (rows, columns)), shape))
