"""A dense or sparse `X`: its checks, and its two products with lanes of vectors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike

from jaxlin._arrays import checks, sparse
from jaxlin._arrays.control import (
    stop_gradient,
)
from jaxlin._arrays.namespace import on_host, working_type, xp
from jaxlin._arrays.precision import inner, matmul
from jaxlin._arrays.running import rearrange
from jaxlin._arrays.sharded import ShardedMatrix, entries
from jaxlin._arrays.sparse import Compressed, SparseMatrix

# Entries in a block of consecutive rows: 1 MB in float32, which a core's cache holds.
BLOCK_ENTRIES = 2**18

Matrix = Any
"""An array, a `SparseMatrix` or a `ShardedMatrix`."""


def prepare(X: Any) -> Array | SparseMatrix:
    """Convert a SciPy, BCOO or BCSR matrix once, for use under `jit` or in many calls.

    A matrix that is small enough for the direct solvers comes back as a dense array.
    """
    matrix = as_matrix(X)
    dtype = checks.float_type(matrix)
    check_values(matrix, dtype, None)
    matrix = checks.cast(matrix, dtype)
    if isinstance(matrix, SparseMatrix):
        return matrix.in_chunks()
    return rearrange(lambda same: same, matrix)


def as_matrix(X: Any) -> Matrix:
    if isinstance(X, SparseMatrix | ShardedMatrix):
        return X
    if not sparse.is_sparse(X):
        return checks.numeric("X", X)
    if any(map(checks.is_traced, jax.tree.leaves(X))):
        raise TypeError("X is a traced sparse matrix; pass `jaxlin.prepare(X)` into `jit` instead.")
    if X.ndim != 2:
        raise ValueError(f"X has shape {X.shape}; a sparse X must be a matrix.")
    with jax.ensure_compile_time_eval():
        matrix = sparse.to_csr(X)
    dtype = checks.float_type(checks.numeric("X", matrix.data))
    if sparse.is_better_dense(matrix.shape):
        return matrix.toarray()
    # Only a column without zeros can vary by far less than its size.
    for column in np.flatnonzero(np.bincount(matrix.indices) == matrix.shape[0]):
        checks.require_faithful_cast(f"Column {column} of X", matrix[:, [column]].data, dtype)
    with np.errstate(over="ignore"):
        return SparseMatrix.from_csr(matrix).astype(dtype)


def check_values(X: Matrix, dtype: DTypeLike, live: np.ndarray | None) -> bool:
    """Refuse bad values in the `live` rows. Returns whether all rows are known to be finite."""
    if not isinstance(X, SparseMatrix):
        X = entries(X)
        finite = checks.require_finite("X", X, dtype, live)
        if X.ndim == 2:
            checks.require_faithful_cast(
                "X", X, dtype, live if live is None or live.any() else None
            )
        return finite
    if checks.is_traced(X.by_row.values):
        return False
    if np.isfinite(np.asarray(X.by_row.values)).all():
        return True
    cells = cast(Compressed, X.compressed().by_row).matrix.tocoo()
    bad = ~np.isfinite(cells.data)
    for at in np.flatnonzero(bad if live is None else bad & live[cells.row])[:1]:
        cell = f"X[{cells.row[at]}, {cells.col[at]}]"
        checks.require_finite(cell, np.asarray(cells.data[at]), dtype, None)
    return False


def require_dense(X: Matrix, feature: str, remedy: str = "") -> None:
    if isinstance(X, SparseMatrix):
        raise ValueError(f"{feature} needs a dense matrix, but X is large and sparse. {remedy}")


def map_values(function: Callable[[Array], Array], X: Matrix) -> Matrix:
    """Apply to every entry a function that keeps 0."""
    return X.map(function) if isinstance(X, SparseMatrix | ShardedMatrix) else function(X)


def finite_rows(X: Matrix) -> Array:
    X = stop_gradient(X)
    if not isinstance(X, SparseMatrix):
        return xp.isfinite(xp.sum(entries(X) - entries(X), axis=1))
    return xp.isfinite(times_rows(xp.zeros(X.shape[1], working_type(X)), X))


def times_rows(w: Array, X: Matrix, *, differentiable: bool = False) -> Array:
    """`w @ X.T`. The quicker sparse form that solvers use has no reverse-mode derivative."""
    if isinstance(X, SparseMatrix):
        return (X.by_row.times if differentiable else X.by_row.times_by_lane)(w, X.shape[0])
    X = entries(X)
    if on_host():
        products = [inner(w, rows) for _, rows in _wide_blocks(X)]
        return products[0] if len(products) == 1 else xp.concatenate(products, axis=-1)
    if w.size != w.shape[-1]:
        return inner(w, X)
    return _vector_times_rows(w.reshape(-1), X).reshape(*w.shape[:-1], len(X))


def combine_rows(coefficients: Array, X: Matrix, *, differentiable: bool = False) -> Array:
    """`coefficients @ X`."""
    if isinstance(X, SparseMatrix):
        product = X.by_column.times if differentiable else X.by_column.times_by_lane
        return product(coefficients, X.shape[1])
    X = entries(X)
    if on_host():
        return xp.asarray(sum(matmul(coefficients[..., at], rows) for at, rows in _wide_blocks(X)))
    if coefficients.size != len(X):
        return matmul(coefficients, X)
    return _vector_of_rows(coefficients.reshape(-1), X).reshape(*coefficients.shape[:-1], -1)


def _wide_blocks(X: np.ndarray) -> Iterator[tuple[slice, Any]]:
    """Consecutive rows in float64, with no copy of the whole."""
    size = len(X) if X.dtype == np.float64 else max(BLOCK_ENTRIES // X.shape[1], 1)
    for start in range(0, len(X), size):
        yield slice(start, start + size), X[start : start + size].astype(np.float64, copy=False)


def _vector_product(
    alone: Callable[[Array, Array], Array], together: Callable[[Array, Array], Array]
) -> Callable[[Array, Array], Array]:
    """`alone`, with a `vmap` that gives the lanes of a shared matrix one product, `together`."""
    product = custom_vmap(alone)

    @product.def_vmap
    def by_lane(lanes: int, batched: list[bool], vector: Array, X: Array) -> tuple[Array, bool]:
        if batched[1]:
            # XLA would transpose every matrix to suit a shared vector.
            return jax.vmap(alone)(xp.broadcast_to(vector, (lanes, vector.shape[-1])), X), True
        return product(vector[0], X)[None] if lanes == 1 else together(vector, X), True

    bilinear = jax.custom_jvp(lambda vector, X: product(vector, X))
    bilinear.defjvp(partial(_product_rule, bilinear, together), symbolic_zeros=True)
    return bilinear


def _product_rule(
    product: Callable[..., Array], plain: Callable[..., Array], primals: Any, tangents: Any
) -> tuple[Array, Array]:
    """The derivative uses the plain product, which JAX can transpose."""
    pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
    terms = [plain(*pair) for pair in pairs if not any(isinstance(p, SymbolicZero) for p in pair)]
    return product(*primals), sum(terms[1:], terms[0])


def _reduce_rows(w: Array, X: Array) -> Array:
    # JAX 0.12's matrix-vector product on CPU is five times slower than this fused reduction.
    return inner(w, X) if jax.__version_info__ < (0, 11) else xp.sum(X * w[None], axis=1)


_vector_times_rows = _vector_product(_reduce_rows, inner)
_vector_of_rows = _vector_product(matmul, matmul)
