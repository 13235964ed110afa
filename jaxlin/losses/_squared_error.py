"""The loss of least squares."""

import math
from dataclasses import dataclass

from jax import Array

from jaxlin.losses._piecewise import PiecewiseQuadratic


@dataclass(frozen=True)
class SquaredError(PiecewiseQuadratic):
    """`(y - scores)²`."""

    softness = 0.5

    def bounds(self, y: Array) -> tuple[float, float]:
        return -math.inf, math.inf


squared_error = SquaredError()
