"""Seeded hard problems. Their numbers are exact in float32, so a reference serves both types."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

FAMILIES = "svm", "ridge", "logistic"
LANES = 3
COLUMN_DECADES = 6
WEIGHT_DECADES = 6
# The decades that a grid lies in: of C / n for a classifier, and of alpha / mean weight for ridge.
LOG_STRENGTHS = {"svm": (-5, 5), "ridge": (-8, 6), "logistic": (-5, 5)}
# Without a factorisation, jaxlin promises speed only on data scaled as tf-idf is.
SPARSE_LOG_STRENGTHS = {"svm": (-3, 2), "ridge": (-3, 2), "logistic": (-3, 2)}
SPARSE_ROW_ENTRIES = 20


class Kind(NamedTuple):
    """What is fixed at compile time. Each kind costs a compilation, so there are few."""

    rows: int
    columns: int
    squared: bool = False
    """Whether an SVM has the squared hinge."""
    intercept: bool = True
    weighted: bool = True
    sparse: bool = False


SMALL = (
    Kind(6, 2),
    Kind(40, 5),
    Kind(40, 5, intercept=False, weighted=False),
    Kind(30, 30, weighted=False),
    Kind(20, 60),
    Kind(20, 60, squared=True, intercept=False),
    Kind(60, 150, weighted=False),
    Kind(200, 1),
    Kind(300, 40, squared=True),
    Kind(700, 30),
)
LARGE = (
    Kind(20_000, 60),
    Kind(460, 440),
    Kind(120, 700),
    Kind(2300, 2100, sparse=True),
    Kind(20_000, 60, squared=True, weighted=False),
    Kind(440, 460, squared=True, weighted=False),
    Kind(20_000, 60, weighted=False),
    Kind(2100, 2300, squared=True, weighted=False, sparse=True),
)
# One seed in this many is large. It is prime, so that every small kind gives up the same share.
LARGE_PERIOD = 41


class Problem(NamedTuple):
    family: str
    seed: int
    kind: Kind
    X: Any
    y: np.ndarray
    weight: np.ndarray
    strengths: np.ndarray
    column_rates: np.ndarray
    """A derivative by column scales is by `t`, where `X` becomes `X * (1 + t * column_rates)`."""
    weight_rates: np.ndarray
    """Likewise for the weights."""
    traits: tuple[str, ...]

    def __str__(self) -> str:
        rows, columns, squared, intercept, _, sparse = self.kind
        loss = ("squared hinge" if squared else "hinge") if self.family == "svm" else ""
        words = "sparse" * sparse, loss, "no bias" * (not intercept), *self.traits
        return f"{rows}x{columns} ({', '.join(filter(None, words))})"


def kind_of(seed: int) -> Kind:
    turn, place = divmod(seed, LARGE_PERIOD)
    return LARGE[turn % len(LARGE)] if place == LARGE_PERIOD - 1 else SMALL[seed % len(SMALL)]


def problem_of(family: str, seed: int) -> Problem:
    rng, kind = np.random.default_rng([FAMILIES.index(family), seed]), kind_of(seed)
    n, d, traits = kind.rows, kind.columns, []

    def has(trait: str, chance: float) -> bool:
        if drawn := rng.random() < chance:
            traits.append(trait)
        return drawn

    if kind.sparse:
        X = _sparse_rows(rng, n, d, one_hot=has("dummies", 0.5))
    else:
        X = rng.standard_t(2, (n, d)) if has("heavy tails", 0.2) else rng.normal(size=(n, d))
        if has("dummies", 0.3):
            width = rng.integers(1, d + 1)
            one_hot = np.eye(width)[rng.integers(width, size=n)]
            X[:, :width] = one_hot if rng.random() < 0.5 else X[:, :width] > 0.5
        if d > 1 and has("collinear", 0.2):
            copies = rng.integers(1, d // 2 + 1)
            X[:, -copies:] = X[:, :copies] + 10 ** rng.uniform(-7, -1) * X[:, -copies:]
    y = X @ rng.normal(size=d)
    y = y / max(y.std(), 1e-3) + rng.choice([0, 0.3, 2]) * rng.normal(size=n)
    if has("duplicates", 0.25):
        source = np.r_[: n // 2, rng.integers(n // 2, size=n - n // 2)]
        X, y = X[source], y[source] if rng.random() < 0.5 else y
    if not kind.sparse:
        if has("outliers", 0.2):
            X[rng.integers(n, size=rng.integers(1, 6))] *= 10 ** rng.uniform(1, 4)
        if has("offsets", 0.4):
            X += 10 ** rng.uniform(0, 2) * rng.normal(size=d)
        if has("scales", 0.7):
            X *= 10 ** rng.uniform(0, rng.uniform(0, COLUMN_DECADES), size=d)
    weight = np.ones(n)
    if kind.weighted and has("uneven weights", 0.4):
        weight = 10 ** (WEIGHT_DECADES * rng.uniform(-0.5, 0.5, size=n))
    elif kind.weighted and has("zero weights", 0.5):
        weight[3:] = rng.choice([0, 0.5, 1, 3], size=n - 3)
    if family != "ridge":
        y = np.where(y > np.quantile(y, rng.choice([0.5, 0.8, 0.95])), 1.0, -1.0)
        y[:2] = -1, 1
    else:
        y = (y + rng.choice([0, 100])) * 10 ** rng.uniform(-2, 3)
    low, high = (SPARSE_LOG_STRENGTHS if kind.sparse else LOG_STRENGTHS)[family]
    span = rng.uniform(0.2, 0.8) * (high - low)
    grid = 10 ** (rng.uniform(low, high - span) + np.linspace(0, span, LANES))
    strengths = grid * (weight.mean() if family == "ridge" else n)
    arrays = X, y, weight, strengths, rng.normal(size=d), rng.normal(size=n)
    exact = (array.astype(np.float32).astype(float) for array in arrays)
    return Problem(family, seed, kind, *exact, tuple(traits))


def _sparse_rows(rng: np.random.Generator, n: int, d: int, one_hot: bool) -> sp.csr_array:
    """One-hot fields, or unit rows of words with Zipf's frequencies."""
    shape = n, SPARSE_ROW_ENTRIES
    if one_hot:
        levels = d // SPARSE_ROW_ENTRIES
        columns = rng.integers(levels, size=shape) + levels * np.arange(SPARSE_ROW_ENTRIES)
        values = np.ones(shape)
    else:
        columns = (d ** rng.random(shape)).astype(int)
        values = rng.exponential(size=shape) * np.log1p(columns)
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    rows = np.arange(n).repeat(SPARSE_ROW_ENTRIES)
    return sp.csr_array((values.ravel(), (rows, columns.ravel())), (n, d))
