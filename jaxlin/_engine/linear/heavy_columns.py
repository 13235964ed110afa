"""The columns that carry most of a sparse matrix, as a block that the host factorises.

Frequent words and unscaled columns make the top of the spectrum. The other columns seldom meet in a
row, so a diagonal stands for them well.
"""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from jaxlin._arrays import lapack
from jaxlin._arrays.control import add_diagonal
from jaxlin._arrays.matrix import BLOCK_ENTRIES
from jaxlin._arrays.precision import epsilon, signed_gram

# With this many columns for the cube root of the non-zeros, a factorisation costs about a product.
SIDE = 2.0
# A row of heavy columns alone gets this share of the median diagonal.
FLOOR = 0.03
# The jitter, in roundings of the largest diagonal that the kept sum has had.
JITTER = 64.0
# A sparse product of two entries costs about this many of BLAS's.
SPARSE_COST = 200
# In a product of two sparse matrices it costs this many times more again.
PAIR_COST = 4
# The sizes that a growing block goes through.
COUNTS = 64, 128, 256, 512, 1024, 2048, 4096


def cost(X: scipy.sparse.csr_array, count: int) -> float:
    """Of choosing and factorising that many columns, in products of a sparse entry."""
    rows = X.shape[0]
    gram = min(rows * count * (1 + count / SPARSE_COST), PAIR_COST * X.nnz**2 / rows)
    return 12 * X.nnz + gram + count**3 / SPARSE_COST + 16 * count**2


def affordable(X: scipy.sparse.csr_array, work: float) -> int:
    """The most columns that this `work` pays for."""
    counts = (min(count, X.shape[1]) for count in COUNTS)
    return max((count for count in counts if cost(X, count) <= work), default=0)


def heaviest(mass: np.ndarray, count: int) -> np.ndarray:
    """In ascending order."""
    heavy = np.flatnonzero(mass > 0)
    if count < len(heavy):
        heavy = heavy[np.argpartition(-mass[heavy], count)[:count]]
    return np.sort(heavy)


def squares(X: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape)


def block(X: scipy.sparse.csr_array, columns: np.ndarray, intercept: bool) -> Any:
    """Those columns, and a last one of ones for the bias."""
    ones = scipy.sparse.csr_array(np.ones((X.shape[0], int(intercept))))
    return scipy.sparse.hstack([X[:, columns], ones], format="csr")


def split_kernel(X: scipy.sparse.csr_array, intercept: bool) -> tuple[Any, np.ndarray]:
    """A `block` `H` and a positive diagonal `D`, with `D + H Hᵀ` near the rows' products."""
    entries, light = squares(X), np.ones(X.shape[1])
    lengths = entries @ light
    mass = entries.T @ np.where(lengths > 0, 1 / lengths, 0)
    columns = heaviest(mass, int(SIDE * X.nnz ** (1 / 3)))
    light[columns] = 0
    rest = entries @ light
    known = next((part[part > 0] for part in (rest, lengths) if part.any()), 1)
    return block(X, columns, intercept), rest + FLOOR * np.median(known)


class KeptGram:
    """`Hᵀ diag(weight) H`, at the cost of the rows whose weight has changed."""

    def __init__(self, H: scipy.sparse.csr_array) -> None:
        self.H, self.weight = H, np.zeros(H.shape[0])
        self.gram, self.peak = np.zeros(2 * H.shape[1:]), np.zeros(H.shape[1])

    def update(self, weight: np.ndarray) -> bool:
        """Returns whether anything changed."""
        changed = np.flatnonzero(weight != self.weight)
        if len(changed) > np.count_nonzero(weight):
            self.gram[:], self.weight[:], self.peak[:] = 0, 0, 0
            self._add(np.flatnonzero(weight), weight)
        elif len(changed):
            self._add(changed, weight)
        return len(changed) > 0

    def _add(self, index: np.ndarray, weight: np.ndarray) -> None:
        rows, change, side = self.H[index], (weight - self.weight)[index], len(self.gram)
        if len(index) > side and PAIR_COST * SPARSE_COST * rows.nnz**2 < (len(index) * side) ** 2:
            self.gram += (rows.T @ (rows * change[:, None])).toarray()
        else:
            size = max(BLOCK_ENTRIES // max(side, 1), side)
            for at in range(0, len(index), size):
                part = rows if len(index) <= size else rows[at : at + size]
                self.gram += signed_gram(part.toarray(), change[at : at + size])
        self.weight, self.peak = weight.copy(), np.maximum(self.peak, self.gram.diagonal())

    def solver(self, diagonal: np.ndarray) -> Any:
        """For the system with this diagonal added."""
        if not len(self.gram):
            return np.copy
        jitter = JITTER * epsilon(float) * self.peak
        factor = lapack.cholesky(add_diagonal(self.gram, diagonal + jitter))
        return partial(lapack.solve_cholesky, np.asfortranarray(factor))
