"""Labelled rows that stay in their file."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin._arrays import checks
from jaxlin._arrays.progress import Progress
from jaxlin._core import slabs

# Enough evenly spaced rows to place a column's mean, and to show what a cast does to it.
SAMPLE_ROWS = 1024


class MappedRows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    """`(T, n)`, and ±1 throughout."""
    share: np.ndarray
    """`(T, n)` in float64: weights that sum to 1. A view, where rows or targets agree."""
    live: np.ndarray
    """`(n,)`: the rows that some target weighs. The others may hold anything, and read as 0."""
    progress: Progress

    @property
    def dtype(self) -> np.dtype:
        return checks.float_type(self.X)

    def take(self, index: np.ndarray) -> np.ndarray:
        return self._clear(slabs.gather(self.X, index), index, self.dtype)

    def sample_index(self) -> np.ndarray:
        index = np.flatnonzero(self.live)
        return index[:: -(-len(index) // SAMPLE_ROWS)].copy()

    def walk(self, task: str, size: int) -> Iterator[slice]:
        for rows in slabs.slices(len(self.X), size):
            self.progress.report(f"{task}, {rows.start / len(self.X):.0%} read")
            yield rows

    def read(self, rows: slice, dtype: np.dtype) -> np.ndarray:
        return self._clear(slabs.read(self.X, rows, dtype), rows, dtype)

    def checked_slabs(self, size: int) -> Iterator[tuple[slice, np.ndarray]]:
        """One pass that refuses bad values, as `check_data` would."""
        witnesses = slabs.gather(self.X, self.sample_index())
        low, high, narrowed = witnesses[0], witnesses[0], not np.can_cast(self.X.dtype, self.dtype)
        for rows in self.walk("checking and whitening", size):
            values, live = slabs.read(self.X, rows), self.live[rows]
            with slabs.numbered_from(rows.start):
                checks.require_finite("X", values, self.dtype, live)
            if narrowed and live.any():
                low = np.minimum(low, values[live].min(axis=0))
                high = np.maximum(high, values[live].max(axis=0))
            yield rows, self._clear(values, rows, self.dtype)
        # A cast is judged against a column's whole range, which no one slab shows.
        checks.require_faithful_cast("X", np.vstack([low, high, witnesses]), self.dtype)

    def _clear(self, values: np.ndarray, rows: slice | np.ndarray, dtype: np.dtype) -> np.ndarray:
        values[~self.live[rows]] = 0
        # A value that overflows here is refused by `checked_slabs`.
        with np.errstate(over="ignore"):
            return values.astype(dtype, copy=False)
