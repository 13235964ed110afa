"""Coordinates in which a linear model's loss is about equally curved in every direction.

They make `mean(x xᵀ) + damping · I` the identity, on centred rows. One factorisation serves the
dampings of all lanes, each of which only rescales the coordinates.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import inner, matmul, rsqrt
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import Gram, factorise
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.linear.row_space import row_space


class Whitening(NamedTuple):
    basis: Array | None
    """`(m, width)`, or None to keep the features as the coordinates. For wide data it spans only
    the rows, where the optimum lies."""
    scale: Array
    """`(K, m)` for a grid of dampings, or `(m,)` for one lane."""

    def step(self, coordinates: Array) -> Array:
        """The change of `theta` that these coordinates stand for."""
        scaled = self.scale * coordinates
        return scaled if self.basis is None else matmul(scaled, self.basis)

    def slope(self, gradient: Array) -> Array:
        """A gradient with respect to `theta`, in these coordinates."""
        return self.scale * (gradient if self.basis is None else inner(gradient, self.basis))


def diagonal_curvature(design: Design, damping: Array) -> Array:
    """The diagonal of that matrix, `(K, width)`, for data too large to factorise.

    Where the rows leave some directions to the damping alone, scaling the features apart would
    scatter those equal eigenvalues and leave the minimum-norm solution. They then share one scale.
    """
    shared = design.variance.sum() / min(design.X.shape)
    alike = (damping[:, None] == 0) | (design.features >= len(design.X))
    curvature = xp.where(alike, shared, design.variance[None]) + damping[:, None]
    return design.extend(xp.where(curvature > 0, curvature, 1), 1)


def whiten(
    design: Design, weight: Array, damping: Array, *, exact: bool = False, gram: Gram | None = None
) -> Whitening:
    """`exact` also whitens the directions that are nearly collinear, at a further pass's cost.

    `gram` is that of the weighted columns, if the caller has it.
    """
    if is_matrix_free(design.X):
        return Whitening(None, rsqrt(diagonal_curvature(design, damping)))
    space, total = row_space(design, weight), weight.sum()
    if gram is None:
        gram, total = column_gram(space.design, weight / total), xp.ones_like(total)
    factor = factorise(gram, total * damping.min(), many=len(damping) > 1, exact=exact)
    return Whitening(space.lift(factor.basis), xp.sqrt(total / factor.diagonal(total * damping)))
