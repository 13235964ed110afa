"""Sparse matrices: SciPy's on the host, and for XLA a layout whose one pass serves many lanes.

There each row is cut into chunks of a few entries. A product gathers a chunk's entries from a
table whose lanes are adjacent in memory, then adds the chunks of each row. A second copy, by
columns, serves the transpose, so that neither product scatters.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.custom_batching import custom_vmap

from jaxlin._arrays.control import map_groups, take
from jaxlin._arrays.manual import varying
from jaxlin._arrays.sharded import is_split

CHUNK = 8
# This many float32 lanes fill a cache line. Beyond a few, any other number is slower.
SLAB = 16
FEW_LANES = 4
# A d×d or n×n matrix up to this size is quick to factorise...
DENSE_SIDE = 2048
# ...so a sparse matrix with such a side is made dense, if it has at most this many entries.
DENSE_ENTRIES = 2**26
# Beyond this size on both sides, dense data also gets solvers that form no such matrix.
DIRECT_SIDE = 2**14


class Chunks(NamedTuple):
    values: Array
    """`(CHUNK, chunks)`, padded with zeros."""
    columns: Array
    owner: Array
    """The row of each chunk, in ascending order."""

    @classmethod
    def cut(cls, matrix: scipy.sparse.csr_array) -> "Chunks":
        dtype = matrix.dtype
        lengths = np.diff(matrix.indptr)
        counts = -(-lengths // CHUNK)
        # Rounding the size up lets matrices with about as many non-zeros share a compilation.
        unit = 2 ** max(int(counts.sum()).bit_length() - 5, 0)
        size = max(-(-int(counts.sum()) // unit) * unit, 1)
        slots = np.repeat(CHUNK * (np.cumsum(counts) - counts) - matrix.indptr[:-1], lengths)
        slots += np.arange(matrix.nnz)
        values, index = np.zeros((size, CHUNK), dtype), np.zeros((size, CHUNK), np.int32)
        values.ravel()[slots], index.ravel()[slots] = matrix.data, matrix.indices
        owner = np.full(size, len(lengths) - 1, np.int32)
        owner[: counts.sum()] = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
        with jax.ensure_compile_time_eval():
            return cls(*jax.device_put((values.T, index.T, owner)))

    def with_values(self, values: Array) -> "Chunks":
        return self._replace(values=values)

    def join(self, shape: tuple[int, int]) -> scipy.sparse.csr_array:
        """The inverse of `cut`."""
        values, index = (np.asarray(part).T.flatten() for part in (self.values, self.columns))
        starts = CHUNK * np.searchsorted(np.asarray(self.owner), np.arange(shape[0] + 1))
        matrix = scipy.sparse.csr_array((values, index, starts.astype(index.dtype)), shape)
        matrix.eliminate_zeros()
        return matrix

    def times(self, vectors: Array, rows: int) -> Array:
        """`(..., columns)` to `(..., rows)`."""

        def product(table: Array) -> Array:
            terms = (self.values[k, :, None] * take(table, self.columns[k]) for k in range(CHUNK))
            return jax.ops.segment_sum(
                sum(terms), self.owner, rows, indices_are_sorted=True, mode="promise_in_bounds"
            )

        def unused(table: Array) -> Array:
            return varying(jnp.zeros((rows, table.shape[1]), table.dtype))

        def times_slab(slab: Array) -> Array:
            # The branch is always taken. It stops XLA from fusing the transpose into the gathers,
            # which would scatter each entry's lanes across memory and take four times as long.
            return jax.lax.cond(self.owner[0] >= 0, product, unused, slab.T).T

        lanes = vectors.reshape(-1, vectors.shape[-1])
        if len(lanes) <= FEW_LANES:
            sums = times_slab(lanes)
        else:
            padded = jnp.pad(lanes, ((0, -len(lanes) % SLAB), (0, 0)))
            slabs = map_groups(times_slab, padded.reshape(-1, SLAB, lanes.shape[1]), 1)
            sums = slabs.reshape(-1, rows)[: len(lanes)]
        return sums.reshape(*vectors.shape[:-1], rows)

    def times_by_lane(self, vectors: Array, rows: int) -> Array:
        """`times` with a `vmap` that keeps lanes adjacent. It has no reverse-mode derivative."""
        product = custom_vmap(lambda chunks, vectors: chunks.times(vectors, rows))

        @product.def_vmap
        def by_lane(
            _: int, batched: list[Any], chunks: Chunks, vectors: Array
        ) -> tuple[Array, bool]:
            if not any(batched[0]):
                return product(chunks, vectors), True
            axes = jax.tree.map(lambda axis: 0 if axis else None, tuple(batched))
            return jax.vmap(lambda chunks, vectors: chunks.times(vectors, rows), axes)(
                chunks, vectors
            ), True

        return product(self, vectors)


@dataclass(frozen=True, eq=False)
class Compressed:
    """What `Chunks` is to XLA, on the host."""

    matrix: Any

    @property
    def values(self) -> np.ndarray:
        return self.matrix.data

    def with_values(self, values: np.ndarray) -> "Compressed":
        old = self.matrix
        return Compressed(type(old)((values, old.indices, old.indptr), old.shape))

    def times(self, vectors: Any, rows: int) -> Any:
        if vectors.ndim == 1:
            return self.matrix @ vectors
        lanes = vectors.reshape(-1, vectors.shape[-1])
        if len(lanes) == 2:
            # SciPy's product with several vectors pays only from three on.
            return np.stack([self.matrix @ lane for lane in lanes]).reshape(*vectors.shape[:-1], -1)
        return (self.matrix @ lanes.T).T.reshape(*vectors.shape[:-1], rows)

    times_by_lane = times


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A sparse `X` that can pass through `jit`. A pytree; `jaxlin.prepare` makes one."""

    by_row: Chunks | Compressed
    by_column: Chunks | Compressed
    shape: tuple[int, int] = field(metadata={"static": True})

    ndim = 2

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.by_row.values.dtype

    def map(self, function: Callable[[Any], Any]) -> "SparseMatrix":
        """Apply to every entry a function that keeps 0."""
        rows = self.by_row.with_values(function(self.by_row.values))
        if isinstance(rows, Compressed):
            return self.from_csr(rows.matrix)
        columns = self.by_column.with_values(function(self.by_column.values))
        return SparseMatrix(rows, columns, self.shape)

    def scale_columns(self, factor: Any) -> "SparseMatrix":
        rows, columns = self.by_row, self.by_column
        if isinstance(rows, Compressed):
            return self.map(lambda values: values * factor[rows.matrix.indices])
        assert isinstance(columns, Chunks)
        return SparseMatrix(
            rows.with_values(rows.values * take(factor, rows.columns)),
            columns.with_values(columns.values * take(factor, columns.owner)[None]),
            self.shape,
        )

    def astype(self, dtype: Any) -> "SparseMatrix":
        return self if dtype == self.dtype else self.map(lambda values: values.astype(dtype))

    @classmethod
    def from_csr(cls, matrix: scipy.sparse.csr_array) -> "SparseMatrix":
        return cls(Compressed(matrix), Compressed(matrix.T), matrix.shape)

    def compressed(self) -> "SparseMatrix":
        """For the host."""
        if isinstance(self.by_row, Compressed):
            return self
        return self.from_csr(self.by_row.join(self.shape))

    @property
    def csr(self) -> scipy.sparse.csr_array:
        """On the host."""
        assert isinstance(self.by_row, Compressed)
        return self.by_row.matrix

    def take_rows(self, index: np.ndarray) -> "SparseMatrix":
        return self.from_csr(self.csr[index])

    def in_chunks(self) -> "SparseMatrix":
        """For XLA."""
        if not isinstance(self.by_row, Compressed):
            return self
        matrix = self.by_row.matrix
        return SparseMatrix(Chunks.cut(matrix), Chunks.cut(matrix.T.tocsr()), self.shape)


def is_sparse(X: Any) -> bool:
    # Whoever has one of JAX's sparse matrices has imported their module, which is slow to load.
    theirs = sys.modules.get("jax.experimental.sparse")
    return scipy.sparse.issparse(X) or (
        theirs is not None and isinstance(X, theirs.BCOO | theirs.BCSR)
    )


def to_csr(X: Any) -> scipy.sparse.csr_array:
    """A concrete sparse matrix as SciPy's, with each entry once. The input is left as it is."""
    if not scipy.sparse.issparse(X):
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        X = X.update_layout(n_batch=0, n_dense=0)
        index, values = np.asarray(X.indices), np.asarray(X.data)
        values = values.astype(np.float32) if values.itemsize < 4 else values
        # JAX pads with indices that are out of range.
        real = (index < X.shape).all(axis=1)
        X = scipy.sparse.coo_array((values[real], tuple(index[real].T)), shape=X.shape)
    matrix = scipy.sparse.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def is_better_dense(shape: tuple[int, ...]) -> bool:
    return min(shape) <= DENSE_SIDE and shape[0] * shape[1] <= DENSE_ENTRIES


def is_matrix_free(X: Any) -> bool:
    """Whether solvers must do with products by `X` alone."""
    if is_split(X):
        # A matrix of the rows' products would bring all rows to every device.
        return X.shape[1] > (DIRECT_SIDE if len(X) > X.shape[1] else DENSE_SIDE)
    return isinstance(X, SparseMatrix) or min(X.shape) > DIRECT_SIDE
