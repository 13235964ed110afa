"""The SVM's losses, for labels that are ±1 or booleans."""

from dataclasses import dataclass

from jax import Array

from jaxlin._arrays.namespace import xp
from jaxlin.losses._piecewise import PiecewiseQuadratic


@dataclass(frozen=True)
class Hinge(PiecewiseQuadratic):
    """`max(0, 1 - y·scores)`.

    At the kink, `y·scores = 1`, the derivative is 0: a row on the margin pulls on nothing.
    """

    labels = True

    def bounds(self, y: Array) -> tuple[Array, Array]:
        return xp.minimum(y, 0), xp.maximum(y, 0)


@dataclass(frozen=True)
class SquaredHinge(PiecewiseQuadratic):
    """`max(0, 1 - y·scores)²`. At the kink the second derivative is 0."""

    labels = True
    softness = 0.5

    def bounds(self, y: Array) -> tuple[Array, Array]:
        return xp.where(y < 0, -xp.inf, 0 * y), xp.where(y > 0, xp.inf, 0 * y)


hinge, squared_hinge = Hinge(), SquaredHinge()
