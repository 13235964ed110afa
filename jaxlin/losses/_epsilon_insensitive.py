"""The loss of support vector regression."""

from dataclasses import dataclass

from jax import Array

from jaxlin.losses._piecewise import PiecewiseQuadratic, parameter


@dataclass(frozen=True)
class EpsilonInsensitive(PiecewiseQuadratic):
    epsilon: float

    @property
    def insensitivity(self) -> float:
        return self.epsilon

    def bounds(self, y: Array) -> tuple[float, float]:
        return -1.0, 1.0


def epsilon_insensitive(epsilon: float = 0.0) -> EpsilonInsensitive:
    """`max(0, |y - scores| - epsilon)`. With `epsilon = 0` it is the absolute error."""
    return EpsilonInsensitive(parameter("epsilon", epsilon, zero_allowed=True))
