"""The manual's banded ridge beside himalaya's random search, judged on rows that neither saw."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import Case, on_best_threads
from jaxlin import Linear

PAGE = Path(__file__).parents[2] / "docs" / "banded-ridge.md"
RUNS, RUN_ROWS, TEST_ROWS, TARGETS, CANDIDATES = 6, 200, 2000, 1000, 100
BAND = np.repeat(np.arange(4), [20, 60, 100, 120])
RUN = np.repeat(np.arange(RUNS), RUN_ROWS)
ALPHAS = np.logspace(0, 6, 13)


def recordings() -> tuple[np.ndarray, ...]:
    """The groups' weights differ in size by decades, and by a factor of about 1.6 from target to
    target. The signal is from 0.1 to 1 times the noise."""
    rng, d, split = np.random.default_rng(0), len(BAND), len(RUN)
    mixing = np.eye(d) + rng.normal(size=(d, d)) / np.sqrt(4 * d)
    X = rng.normal(size=(split + TEST_ROWS, d)) @ mixing
    sizes = np.array([1, 0.3, 0.1, 0.01])[:, None] * rng.lognormal(0, 0.5, (4, TARGETS))
    signal = X @ (sizes[BAND] * rng.normal(size=(d, TARGETS)))
    Y = signal / signal.std(axis=0) * np.logspace(-1, 0, TARGETS) + rng.normal(size=signal.shape)
    return tuple(part.astype(np.float32) for part in (X[:split], Y[:split], X[split:], Y[split:]))


def _ours(X: np.ndarray, Y: np.ndarray, *_: Any) -> Callable[[], Linear]:
    names: dict[str, Any] = {}
    exec(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)[0], names)
    return lambda: names["banded_ridge"](X, Y, BAND, RUN, ALPHAS)[1].model


def _himalaya(X: np.ndarray, Y: np.ndarray, *_: Any) -> Callable[[], Linear]:
    from himalaya.ridge import solve_group_ridge_random_search
    from himalaya.scoring import correlation_score

    search = partial(solve_group_ridge_random_search, score_func=correlation_score, cv=RUNS)
    groups = [X[:, band == BAND] for band in np.unique(BAND)]

    def fit() -> Linear:
        options = {"fit_intercept": True, "random_state": 0, "progress_bar": False}
        _, w, _, b = search(groups, Y, CANDIDATES, alphas=ALPHAS, return_weights=True, **options)
        return Linear(w.T, b)

    return fit


def _held_out_score(model: Linear, *data: np.ndarray) -> str:
    a, b = (part - part.mean(axis=0) for part in (np.asarray(model(data[2])), data[3]))
    correlations = (a * b).mean(axis=0) / a.std(axis=0) / b.std(axis=0)
    return f"held-out correlation {correlations.mean():.4f}"


def case() -> Case:
    title = f"banded ridge, {len(RUN)}×{len(BAND)}, 4 groups, {TARGETS} targets"
    contestants = {"jaxlin": _ours, "himalaya": on_best_threads(_himalaya)}
    return Case(title, recordings, contestants, _held_out_score, warm=False)
