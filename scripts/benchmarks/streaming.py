"""Fits from a memory-mapped file of `STREAMING_GB` gigabytes, 8 by default, and their memory."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contest import Case, memory
from benchmarks.data import Library
from jaxlin import Fit, ridge, svm

FEATURES = 256
ROW_BYTES = 4 * FEATURES
WRITTEN_AT_ONCE = 2**13
# The part that is also fitted in memory.
PART_ROWS = 200_000
ALPHAS = np.logspace(-3, 5, 32)
C = np.logspace(0, 3, 4)


def generated(folder: Path, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Columns whose scales span four decades, each offset by a hundred times its spread."""
    paths = folder / f"stream-{rows}-X", folder / f"stream-{rows}-y"
    if not paths[1].exists() or paths[1].stat().st_size < 4 * rows:
        rng = np.random.default_rng(0)
        scale = np.logspace(-2, 2, FEATURES, dtype=np.float32)
        w = rng.standard_normal(FEATURES, np.float32) / FEATURES**0.5
        with paths[0].open("wb") as X, paths[1].open("wb") as y:
            for start in range(0, rows, WRITTEN_AT_ONCE):
                Z = rng.standard_normal((min(WRITTEN_AT_ONCE, rows - start), FEATURES), np.float32)
                ((Z + 100) * scale).tofile(X)
                (Z @ w + rng.standard_normal(len(Z), np.float32)).tofile(y)
    shapes = (rows, FEATURES), (rows,)
    X, y = (
        np.memmap(path, np.float32, "r", shape=s) for path, s in zip(paths, shapes, strict=True)
    )
    return X, y


def streamed_ridge(X: np.ndarray, y: np.ndarray) -> Fit:
    return ridge.fit_summary(ridge.summarise(X, y), ALPHAS)


def _outcome(fit: Fit, *_: np.ndarray) -> str:
    return (
        f"whole process {memory('VmHWM') / 1e6:.0f} MB, gap {fit.gap.max():.1e}, "
        f"{fit.converged.sum()}/{fit.gap.size} converged"
    )


def _against_memory(fit: Fit, X: np.ndarray, y: np.ndarray) -> str:
    outcome = _outcome(fit)
    X, y = X[:PART_ROWS], y[:PART_ROWS]
    streamed, loaded = streamed_ridge(X, y).model.w, ridge.fit(X, y, ALPHAS).model.w
    error = np.linalg.norm(streamed - loaded, axis=1) / np.linalg.norm(loaded, axis=1)
    return f"{outcome}; on {len(X)} rows, w within {error.max():.0e} of ridge.fit's"


def cases(library: Library) -> Iterator[Case]:
    gigabytes = float(os.environ.get("STREAMING_GB", 8))
    load = partial(generated, library.cache, int(gigabytes * 1e9 / ROW_BYTES))
    contestants = {"jaxlin fit_summary": lambda X, y: partial(streamed_ridge, X, y)}
    yield Case(f"{gigabytes:g} GB, ridge, 32 alphas", load, contestants, _against_memory)
    contestants = {"jaxlin train": lambda X, y: partial(svm.train, X, y > 0, C, batch_size=1024)}
    yield Case(f"{gigabytes:g} GB, SVM, 4 values of C", load, contestants, _outcome)
