"""The loss of logistic regression, for labels that are ±1 or booleans."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxlin._arrays.namespace import xp
from jaxlin.losses._loss import Loss


def sigmoid(scores: Array) -> Array:
    """Accurate in both tails, as are its derivatives."""
    below = scores < 0
    tail = xp.exp(xp.where(below, scores, -scores))
    return xp.where(below, tail, 1) / (1 + tail)


def _softplus(shortfall: Array) -> Array:
    """Several times quicker than NumPy's `logaddexp`, but not for autodiff."""
    return xp.maximum(shortfall, 0) + xp.log1p(xp.exp(-abs(shortfall)))


@dataclass(frozen=True)
class Logistic(Loss):
    """`log(1 + exp(-y·scores))`, for scores that are the log-odds of +1."""

    labels = True
    autodiff = False
    curvature = 0.25
    # The other label's probability is then under float64's rounding.
    sure_score = 40.0

    def value(self, scores: Array, y: Array) -> Array:
        return self.derivatives(scores, y)[0]

    def derivatives(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        """Either branch is the whole function, so autodiff is right where they meet too."""
        margin = y * scores
        wrong = margin < 0
        tail = xp.exp(xp.where(wrong, margin, -margin))
        likelier = 1 / (1 + tail)
        value = xp.where(wrong, -margin, 0) + xp.log1p(tail)
        return value, -y * xp.where(wrong, 1, tail) * likelier, tail * likelier**2

    def terms(self, y: Array, live: Array) -> "LogisticTerms":
        return LogisticTerms(xp.where(live, y, 0))


@dataclass(frozen=True)
class LogisticTerms:
    """A row's dual is its label times the probability of the other one."""

    label: Array
    """0 for a row that has no loss."""

    softness = 1.0

    @property
    def origin(self) -> Array:
        return xp.zeros_like(self.label)

    @property
    def low(self) -> Array:
        return xp.minimum(self.label, 0)

    @property
    def high(self) -> Array:
        return xp.maximum(self.label, 0)

    def value(self, residual: Array) -> Array:
        return xp.where(self.label != 0, _softplus(self.label * residual), 0)

    def prox(self, trial: Array, stiffness: Any) -> Array:
        # An overflow gives the right limit.
        return self.label / (1 + xp.exp(self.label * trial / -stiffness))

    def curvature(self, trial: Array, stiffness: Any) -> Array:
        tail = xp.exp(abs(trial) / -stiffness)
        return tail * (self.label / (1 + tail)) ** 2 / stiffness

    def gap(self, residual: Array, dual: Array, trial: Array | None = None) -> Array:
        """The Kullback–Leibler divergence of the model's probabilities from the duals'."""
        if trial is not None:
            # A bound by the largest curvature on the way, which has no terms that cancel.
            distance = abs(residual - trial)
            return (
                xp.minimum(xp.exp(distance - abs(trial)), 0.25) * (self.label * distance) ** 2 / 2
            )
        shortfall, doubt = self.label * residual, self.label * dual
        tiny, trust = xp.finfo(dual.dtype).tiny, 1 - doubt
        conjugate = doubt * xp.log(doubt + tiny) + trust * xp.log1p(xp.where(trust > 0, -doubt, 0))
        gap = xp.maximum(_softplus(shortfall) - doubt * shortfall + conjugate, 0)
        return xp.where(self.label != 0, gap, 0)


logistic = Logistic()
