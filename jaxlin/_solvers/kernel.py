"""A wide design as its centred, weighted rows, whose Gram matrix is the kernel."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._core.design import Design
from jaxlin._core.matrix import Matrix, combine_rows, times_rows
from jaxlin._core.precision import along, inner, matmul
from jaxlin._core.sharded import entries, is_split
from jaxlin._core.sparse import is_matrix_free
from jaxlin._solvers.factor import Gram


def is_wide(X: Matrix) -> bool:
    """Whether to work on the rows' side. For sharded rows, only products can."""
    return X.shape[1] >= X.shape[0] and (is_matrix_free(X) or not is_split(X))


class CentredRows(NamedTuple):
    """`Z = √weight · (X - mean)`. Without a bias the mean is 0."""

    design: Design
    Z: Array | None
    """Left implicit for data too large to factorise."""
    root: Array
    offset: Array
    """The mean, less the design's shift."""
    constant: Array
    """The unit vector along `√weight`, which centring makes null; zeros without a bias."""

    def centre(self, vectors: Array) -> Array:
        return vectors - inner(vectors, self.constant)[..., None] * along(self.constant, vectors)

    def scores(self, w: Array) -> Array:
        """`w @ Z.T`."""
        if self.Z is not None:
            return inner(w, self.Z)
        scores, root = times_rows(w, self.design.X), along(self.root, w)
        return self.centre(jnp.where(root > 0, root * scores, 0))

    def combine(self, coefficients: Array) -> Array:
        """`coefficients @ Z`."""
        if self.Z is not None:
            return matmul(coefficients, self.Z)
        return combine_rows(
            along(self.root, coefficients) * self.centre(coefficients), self.design.X
        )

    def gram(self) -> Gram:
        """`Z Zᵀ`, with a typical eigenvalue in place of the zero that centring causes."""
        assert self.Z is not None
        kernel = inner(self.Z, self.Z)
        typical = jnp.trace(kernel) / jnp.sum(self.root > 0)
        filler = self.constant * jnp.sqrt(jnp.where(typical > 0, typical, 1))

        def through(transform: Array) -> Array:
            rows, extra = self.combine(transform), matmul(transform, filler)
            return inner(rows, rows) + jnp.outer(extra, extra)

        ones = jnp.ones_like(self.root)
        return Gram(kernel + jnp.outer(filler, filler), through, ones, 0 * ones)


def centred_rows(design: Design, weight: Array) -> CentredRows:
    root, share = jnp.sqrt(weight), weight / weight.sum() * design.intercept
    constant = jnp.sqrt(share)
    if is_matrix_free(design.X):
        return CentredRows(design, None, root, design.combine(share)[: design.features], constant)
    rows = jnp.where(weight[:, None] > 0, entries(design.X) - design.shift[None], 0)
    offset = matmul(share, rows)
    return CentredRows(design, root[:, None] * (rows - offset[None]), root, offset, constant)
