"""A logistic model's probabilities."""

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays.control import stop_gradient
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import rearrange
from jaxlin._core.model import Linear
from jaxlin._verbs.classifier import check_name
from jaxlin._verbs.evaluation import check_model, checked_scores
from jaxlin.logistic._objective import Loss
from jaxlin.losses._logistic import sigmoid


def probabilities(
    model: Linear, X: Float[ArrayLike, "*n d"], *, loss: Loss = "logistic"
) -> Float[Array, "*n_and_lanes"]:
    """The probability of +1 in each lane, in the shape of `model(X)`.

    Pass the `loss` that the model was fitted with. For "softmax" the last lane axis holds the
    classes, whose probabilities sum to 1.
    """
    joint, lanes = check_name(loss, Loss) == "softmax", check_model(model).lanes
    if joint and (not lanes or lanes[-1] < 2):
        raise ValueError(
            f"model has lanes {lanes}, but the softmax needs a last axis of classes; fit to "
            "`logistic.one_vs_rest(labels, num_classes)`, or leave loss out."
        )
    return rearrange(_softmax if joint else sigmoid, checked_scores(model, X))


def _softmax(scores: Array) -> Array:
    odds = xp.exp(scores - stop_gradient(scores.max(axis=-1, keepdims=True)))
    return odds / odds.sum(axis=-1, keepdims=True)
