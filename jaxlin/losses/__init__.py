"""Losses of a linear model's scores. Each is called as `loss(scores, y)`, for one loss an example,
and any of them can be passed to `jaxlin.fit`."""

from jaxlin.losses._crammer_singer import crammer_singer
from jaxlin.losses._epsilon_insensitive import epsilon_insensitive
from jaxlin.losses._hinge import hinge, squared_hinge
from jaxlin.losses._huber import huber
from jaxlin.losses._logistic import logistic
from jaxlin.losses._loss import Loss, as_loss
from jaxlin.losses._piecewise import PiecewiseQuadratic
from jaxlin.losses._quantile import quantile
from jaxlin.losses._softmax import softmax
from jaxlin.losses._squared_error import squared_error

__all__ = [
    "Loss",
    "PiecewiseQuadratic",
    "as_loss",
    "crammer_singer",
    "epsilon_insensitive",
    "hinge",
    "huber",
    "logistic",
    "quantile",
    "softmax",
    "squared_error",
    "squared_hinge",
]
