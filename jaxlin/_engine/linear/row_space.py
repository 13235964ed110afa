"""Coordinates for the span of the rows, where the optimum of a wide problem lies."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import only_if, take
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import epsilon, inner, matmul
from jaxlin._arrays.sharded import entries, is_split
from jaxlin._arrays.sparse import SparseMatrix, is_matrix_free
from jaxlin._core.design import Design, describe

# The kernel's factor serves while it distorts distances by less than this share.
CHOLESKY_ERROR = 1e-4
# Merging a sparse matrix's columns pays if it leaves no more than this share of them.
MERGED_SHARE = 0.75


class RowSpace(NamedTuple):
    design: Design
    """The same rows in fewer coordinates, with the same distances and the same bias."""
    basis: Any
    """Rows with `basisᵀ basis` the projector on a space that holds the data, or None."""

    def lift(self, theta: Array) -> Array:
        """From these coordinates to the original ones."""
        if self.basis is None:
            return theta
        w = matmul(theta[..., : self.basis.shape[0]], self.basis)
        return self.design.extend(w, self.design.bias(theta))

    def lower(self, theta: Array) -> Array:
        """From the original coordinates to these."""
        if self.basis is None:
            return theta
        w = inner(theta[..., : self.basis.shape[1]], self.basis)
        return self.design.extend(w, self.design.bias(theta))


def row_space(design: Design, weight: Array) -> RowSpace:
    rows, features = design.X.shape
    if isinstance(design.X, SparseMatrix) and on_host():
        return _merge_columns(design, weight)
    if features <= 1.5 * rows or is_split(design.X) or is_matrix_free(design.X):
        return RowSpace(design, None)
    live = weight > 0
    shifted = xp.where(live[:, None], entries(design.X) - design.shift[None], 0)
    X, basis, error = _by_cholesky(shifted, live, design.intercept)
    X, basis = only_if(
        ~(error <= CHOLESKY_ERROR), lambda _: _by_qr(shifted, design.reach), (X, basis)
    )
    variance = matmul(weight / weight.sum(), X**2)
    reduced = Design(X, xp.zeros_like(variance), abs(X).max(axis=0), variance, design.intercept)
    return RowSpace(reduced, basis)


def _merge_columns(design: Design, weight: Any) -> RowSpace:
    """Drop the empty columns, and make one of all those that a single row has to itself."""
    X, live = design.X.csr, np.flatnonzero(weight)
    rows = X if len(live) == len(weight) else X[live]
    counts = np.bincount(rows.indices, minlength=design.features)
    shared, own = np.flatnonzero(counts > 1), np.flatnonzero(counts == 1)
    if not 0 < len(shared) + min(len(own), len(live)) <= MERGED_SHARE * design.features:
        return RowSpace(design, None)
    private = rows[:, own]
    lengths = np.sqrt(private.power(2).sum(axis=1))
    private = private[lengths > 0] * (1 / lengths[lengths > 0, None])
    identity = scipy.sparse.eye_array(design.features, format="csr")
    basis = scipy.sparse.vstack([identity[shared], private.tocsr() @ identity[own]], format="csr")
    if not (basis.shape[0] and np.isfinite(lengths).all()):
        return RowSpace(design, None)
    merged = SparseMatrix.from_csr(X @ basis.T)
    return RowSpace(describe(merged, weight, intercept=design.intercept), basis)


def _by_cholesky(rows: Array, live: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """The coordinates, the basis and its error, from the kernel: quick, but it squares the
    condition number."""
    ones = live.astype(rows.dtype)
    mean = matmul(ones / ones.sum(), rows) * float(intercept)
    centred = xp.where(live[:, None], rows - mean[None], 0)
    kernel = inner(centred, centred)
    typical = xp.trace(kernel) / ones.sum()
    # Centring and unweighted rows make the kernel singular in known directions, so fill those in.
    filler = typical * (xp.outer(ones, ones) * (float(intercept) / ones.sum()) + xp.diag(1 - ones))
    inverse = lapack.invert_lower(lapack.cholesky(kernel + filler))
    basis = matmul(inverse, centred)
    coordinates = inner(kernel, inverse) + xp.outer(ones, inner(basis, mean))
    return coordinates, basis, epsilon(rows.dtype) * typical * xp.sum(inverse**2)


def _by_qr(rows: Array, reach: Array) -> tuple[Array, Array]:
    # Householder QR keeps small features accurate only if the large ones come first.
    order = xp.argsort(-reach)
    basis = lapack.qr(rows.T[order])[0]
    basis = take(basis, xp.argsort(order)).T
    # The triangle holds these coordinates too, but rounds equal rows differently.
    return inner(rows, basis), basis
