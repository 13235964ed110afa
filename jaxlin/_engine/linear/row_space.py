"""Coordinates for the span of the rows, where the optimum of a wide problem lies."""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import only_if, take
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import epsilon, inner, matmul
from jaxlin._arrays.sharded import entries, is_split
from jaxlin._core.design import Design

# The kernel's factor serves while it distorts distances by less than this share.
CHOLESKY_ERROR = 1e-4


class RowSpace(NamedTuple):
    design: Design
    """The same rows in at most `n` coordinates, with the same distances and the same bias."""
    basis: Array | None
    """Rows with `basisᵀ basis` the projector on the data's span; None unless the data is wide."""

    def lift(self, theta: Array) -> Array:
        """From these coordinates to the original ones."""
        if self.basis is None:
            return theta
        w = matmul(theta[..., : len(self.basis)], self.basis)
        return self.design.extend(w, self.design.bias(theta))

    def lower(self, theta: Array) -> Array:
        """From the original coordinates to these."""
        if self.basis is None:
            return theta
        w = inner(theta[..., : self.basis.shape[1]], self.basis)
        return self.design.extend(w, self.design.bias(theta))


def row_space(design: Design, weight: Array) -> RowSpace:
    rows, features = design.X.shape
    if features <= 1.5 * rows or is_split(design.X):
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
