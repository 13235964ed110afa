"""Losses of a linear model's scores, one for each example."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._core.data import check_labels

__all__ = ["hinge", "squared_error", "squared_hinge"]


def squared_error(
    scores: Float[ArrayLike, "*shape"], y: Float[ArrayLike, "*shape"]
) -> Float[Array, "*shape"]:
    """`(y - scores)²`."""
    scores, y = _aligned(scores, checks.numeric("y", y))
    return (y - scores) ** 2


def hinge(scores: Float[ArrayLike, "*shape"], y: ArrayLike) -> Float[Array, "*shape"]:
    """`max(0, 1 - y·scores)`, for labels that are ±1 or booleans.

    At the kink, `y·scores = 1`, the derivative is 0: a row on the margin pulls on nothing.
    """
    scores, y = _aligned(scores, check_labels(checks.numeric("y", y)))
    shortfall = 1 - y * scores
    return jnp.where(shortfall <= 0, 0, shortfall) * jnp.where(abs(y) == 1, 1, jnp.nan)


def squared_hinge(scores: Float[ArrayLike, "*shape"], y: ArrayLike) -> Float[Array, "*shape"]:
    """`max(0, 1 - y·scores)²`. At the kink the second derivative is 0."""
    return hinge(scores, y) ** 2


def _aligned(raw_scores: ArrayLike, y: checks.Values) -> tuple[Array, Array]:
    """Line `y` up with `(n, *lanes)` scores: rows first and targets last, never a table."""
    scores = checks.numeric("scores", raw_scores)
    if y.shape != scores.shape:
        strengths = scores.ndim - y.ndim
        expected = scores.shape[:1] + scores.shape[1 + strengths :]
        if y.ndim and (strengths < 1 or y.shape != expected):
            raise ValueError(
                f"y has shape {y.shape} and scores has shape {scores.shape}; "
                "give y one entry for each row of scores, and for each target on its last axis."
            )
        y = y.reshape(y.shape[:1] + (1,) * strengths + y.shape[1:])
    dtype = checks.float_type(scores)
    return jnp.asarray(scores, dtype), jnp.asarray(y, dtype)
