"""Coordinates in which a linear model's loss is about equally curved in every direction.

They make `mean(x xᵀ) + damping · I` the identity, on centred rows. One factorisation serves the
dampings of all lanes, each of which only rescales the coordinates.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along, inner, matmul, rsqrt
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import factorise
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.linear.kernel import over_scale
from jaxlin._engine.linear.row_space import row_space


class Whitening(NamedTuple):
    basis: Array | None
    """`(m, width)`, or None to keep the features as the coordinates. For wide data it spans only
    the rows, where the optimum lies."""
    scale: Array
    """`(K, m)` for a grid of dampings, or `(m,)` for one lane."""

    def step(self, coordinates: Array) -> Array:
        """The change of `theta` that these coordinates stand for."""
        scaled = along(self.scale, coordinates) * coordinates
        return scaled if self.basis is None else matmul(scaled, self.basis)

    def slope(self, gradient: Array) -> Array:
        """A gradient with respect to `theta`, in these coordinates."""
        turned = gradient if self.basis is None else inner(gradient, self.basis)
        return along(self.scale, turned) * turned


def diagonal_curvature(design: Design, damping: Array) -> Array:
    """The diagonal of that matrix, `(K, width)`, for data too large to factorise.

    Where the rows leave some directions to the damping alone, scaling the features apart would
    scatter those equal eigenvalues and leave the minimum-norm solution. They then share one scale.
    """
    scale = design.penalty[: design.features]
    shared = over_scale(design.variance, design.scale).sum() / min(design.X.shape)
    alike = (damping[:, None] == 0) | (design.features >= len(design.X))
    curvature = xp.where(alike & (scale > 0)[None], (shared * scale)[None], design.variance[None])
    curvature += damping[:, None] * scale[None]
    return design.extend(xp.where(curvature > 0, curvature, 1), 1)


def whiten(design: Design, weight: Array, damping: Array) -> Whitening:
    if is_matrix_free(design.X):
        return Whitening(None, rsqrt(diagonal_curvature(design, damping)))
    space = row_space(design, weight)
    gram = column_gram(space.design, weight / weight.sum())
    factor = factorise(gram, damping.min(), many=len(damping) > 1, exact=False)
    return Whitening(space.lift(factor.basis), rsqrt(factor.diagonal(damping)))
