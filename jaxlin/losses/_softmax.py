"""The loss of multinomial logistic regression."""

from dataclasses import dataclass

from jax import Array

from jaxlin._arrays.control import stop_gradient
from jaxlin._arrays.namespace import on_host, xp
from jaxlin.losses._joint import Classes, JointLoss


def _odds(leads: Array, classes: Classes) -> tuple[Array, Array]:
    """The other classes' odds against the likeliest, and that one's lead."""
    leads = classes.masked(leads)
    top = stop_gradient(leads.max(axis=0, keepdims=True))
    odds = leads - top
    return classes.with_own(xp.exp(odds, out=odds) if on_host() else xp.exp(odds), 0), top


@dataclass(frozen=True)
class Softmax(JointLoss):
    """`log Σ exp(scores) - the own class's score`, for classes along the last axis."""

    curvature = 0.25

    def by_row(self, leads: Array, classes: Classes) -> Array:
        odds, top = _odds(leads, classes)
        return top[0] + xp.log1p(odds.sum(axis=0) + xp.expm1(-top[0]))

    def slope(self, leads: Array, classes: Classes) -> Array:
        odds, top = _odds(leads, classes)
        others = odds.sum(axis=0, keepdims=True)
        unit = 1 / (others + xp.exp(-top))
        odds *= unit
        return classes.with_own(odds, -others * unit)

    def jacobian(self, slope: Array, classes: Classes) -> tuple[Array, Array]:
        own = xp.maximum(1 + classes.own(slope), 0)
        return classes.with_own(slope.copy(), own), xp.ones_like(own[0])

    def dual_value(self, slope: Array, classes: Classes) -> Array:
        own, tiny = classes.own(slope)[0], xp.finfo(slope.dtype).tiny
        others = classes.with_own(slope * xp.log(xp.maximum(slope, tiny)), 0).sum(axis=0)
        return -others - (1 + own) * xp.log1p(xp.where(own > -1, own, 0))


softmax = Softmax()
