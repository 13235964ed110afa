"""Coordinates for the span of the rows, where the optimum of a wide problem lies."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._core import lapack
from jaxlin._core.design import Design
from jaxlin._core.precision import inner, matmul


class RowSpace(NamedTuple):
    design: Design
    """The same rows in at most `n` coordinates, with the same distances and the same bias."""
    basis: Array | None
    """Orthonormal rows that span the data, or None where the data was not wide."""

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
    if features <= 1.5 * rows:
        return RowSpace(design, None)
    shifted = jnp.where(weight[:, None] > 0, design.X - design.shift[None], 0)
    # Householder QR keeps small features accurate only if the large ones come first.
    order = jnp.argsort(-design.reach)
    basis, triangle = lapack.qr(shifted.T[order])
    basis = jnp.zeros_like(basis).at[order].set(basis, unique_indices=True).T
    X = triangle.T
    variance = matmul(weight / weight.sum(), X**2)
    reduced = Design(X, jnp.zeros_like(variance), abs(X).max(axis=0), variance, design.intercept)
    return RowSpace(reduced, basis)
