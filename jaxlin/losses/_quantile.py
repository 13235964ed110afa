"""The pinball loss, for quantile regression."""

from dataclasses import dataclass

from jax import Array

from jaxlin.losses._piecewise import PiecewiseQuadratic, parameter


@dataclass(frozen=True)
class Quantile(PiecewiseQuadratic):
    level: float

    def bounds(self, y: Array) -> tuple[float, float]:
        return self.level - 1, self.level


def quantile(level: float = 0.5) -> Quantile:
    """`max(level · r, (level - 1) · r)` with `r = y - scores`: least at that quantile of `y`."""
    if parameter("level", level) >= 1:
        raise ValueError(f"level is {level}; pass a share between 0 and 1, such as 0.9.")
    return Quantile(float(level))
