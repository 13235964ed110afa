"""Coordinates in which a linear model's loss is about equally curved in every direction.

They make `mean(x xᵀ) + damping · I` the identity, on centred rows. One factorisation serves the
dampings of all lanes, each of which only rescales the coordinates.
"""

from typing import NamedTuple

from jax import Array, lax

from jaxlin._core.design import Design
from jaxlin._core.precision import inner, matmul
from jaxlin._solvers.factor import factorise
from jaxlin._solvers.gram import column_gram
from jaxlin._solvers.row_space import row_space


class Whitening(NamedTuple):
    basis: Array
    """`(m, width)`. For wide data it spans only the rows, where the optimum lies."""
    scale: Array
    """`(K, m)` for a grid of dampings, or `(m,)` for one lane."""

    def step(self, coordinates: Array) -> Array:
        """The change of `theta` that these coordinates stand for."""
        return matmul(self.scale * coordinates, self.basis)

    def slope(self, gradient: Array) -> Array:
        """A gradient with respect to `theta`, in these coordinates."""
        return self.scale * inner(gradient, self.basis)


def whiten(design: Design, weight: Array, damping: Array, *, exact: bool = False) -> Whitening:
    """`exact` also whitens the directions that are nearly collinear, at a further pass's cost."""
    space = row_space(design, weight)
    gram = column_gram(space.design, weight / weight.sum())
    factor = factorise(gram, damping.min(), many=len(damping) > 1, exact=exact)
    return Whitening(space.lift(factor.basis), lax.rsqrt(factor.diagonal(damping)))
