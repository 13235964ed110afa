"""Pad small problems to a few shapes, as compiling a new shape costs far more than solving it.

A row of zero weight is a deleted row, and a column of zeros gets a coefficient of zero, so the
optimum does not move.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxlin._arrays.matrix import as_matrix

# All tiny problems share one of these. Wide ones stay wide, for the solvers' row-space methods.
TINY_TALL = (256, 32)
TINY_WIDE = (32, 64)
# Past this many entries, the copy and the extra rows would cost a noticeable time.
MAX_PADDED_ENTRIES = 2**17


def bucket(rows: int, columns: int) -> tuple[int, int]:
    wide = columns >= rows
    tiny = TINY_WIDE if wide else TINY_TALL
    if rows <= tiny[0] and columns <= tiny[1]:
        return tiny
    rounded = 1 << (rows - 1).bit_length()
    rounded = min(rounded, columns) if wide else rounded
    return (rounded if rounded * columns <= MAX_PADDED_ENTRIES else rows), columns


class Padded(NamedTuple):
    """`X` as the solvers get it, and the shape of the real data in its top left corner."""

    X: Any
    rows: int
    columns: int
    small: bool

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """`values`, with zeros for the added rows."""
        if len(self.X) == self.rows:
            return values
        added = np.zeros((len(self.X) - self.rows, *values.shape[1:]), values.dtype)
        return np.concatenate([values, added])

    def weights(self, weight: np.ndarray | None) -> np.ndarray | None:
        if weight is None:
            # Small problems always have weights, so that one program serves both kinds of call.
            return self.by_row(np.ones(self.rows)) if self.small else None
        return self.by_row(weight)


def pad(X: Any) -> Padded:
    rows, columns = X.shape
    if sparse.issparse(X):
        with jax.enable_x64(bool(X.dtype == np.float64)):
            return Padded(as_matrix(X), rows, columns, small=False)
    shape = bucket(rows, columns)
    if shape != X.shape:
        X = np.pad(X, ((0, shape[0] - rows), (0, shape[1] - columns)))
    return Padded(X, rows, columns, X.size <= MAX_PADDED_ENTRIES)
