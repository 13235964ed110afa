"""Huber's loss, for regression with outliers."""

from dataclasses import dataclass

from jax import Array

from jaxlin.losses._piecewise import PiecewiseQuadratic, parameter


@dataclass(frozen=True)
class Huber(PiecewiseQuadratic):
    delta: float

    softness = 1.0

    def bounds(self, y: Array) -> tuple[float, float]:
        return -self.delta, self.delta


def huber(delta: float = 1.0) -> Huber:
    """`r² / 2` for `|r| ≤ delta`, and `delta · (|r| - delta / 2)` beyond, with `r = y - scores`."""
    return Huber(parameter("delta", delta))
