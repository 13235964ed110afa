"""Measures of held-out quality. Each takes scores, targets and weights of one shape, `(n,)` or
`(n, T)`, and returns a number for which higher is better."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._arrays.precision import divide
from jaxlin._core.data import tame

Scorer = Callable[[Array, Array, Array], Array]


def _mean(values: Array, weight: Array) -> Array:
    """The weighted mean over the rows, by target."""
    counted = (weight > 0) | jnp.isfinite(values)
    return jnp.sum(weight * jnp.where(counted, values, 0), axis=0) / weight.sum(axis=0)


def _error(scores: Array, y: Array, weight: Array) -> Array:
    return tame(y - scores, weight)


def _one_vs_rest(y: Array, weight: Array) -> Array:
    if y.ndim == 1 or y.shape[1] == 1:
        return jnp.array(False)
    return jnp.all(((y > 0).sum(axis=1) == 1) | (weight == 0).all(axis=1))


def _correct(scores: Array, y: Array, weight: Array) -> Array:
    """1 for each right prediction, and NaN for a NaN score. A score of 0 predicts -1."""
    right = (scores > 0) == (y > 0)
    if y.ndim == 2:
        best = (scores.argmax(axis=1) == y.argmax(axis=1))[:, None]
        right = jnp.where(_one_vs_rest(y, weight), best, right)
    return jnp.where(jnp.isnan(scores), jnp.nan, right.astype(scores.dtype))


def accuracy(scores: Array, y: Array, weight: Array) -> Array:
    return _mean(_correct(scores, y, weight), weight).mean()


def balanced_accuracy(scores: Array, y: Array, weight: Array) -> Array:
    correct = _correct(scores, y, weight)
    recalls = jnp.stack([_mean(correct, weight * (y > 0)), _mean(correct, weight * (y < 0))])
    return jnp.where(_one_vs_rest(y, weight), jnp.nanmean(recalls[0]), jnp.nanmean(recalls))


def roc_auc(scores: Array, y: Array, weight: Array) -> Array:
    if y.ndim == 2:
        return jnp.nanmean(jax.vmap(roc_auc, in_axes=1)(scores, y, weight))
    ranked, negative = jax.lax.sort_key_val(scores, weight * (y < 0))
    below = jnp.append(0, jnp.cumsum(negative))
    beaten = sum(below[jnp.searchsorted(ranked, scores, side=side)] for side in ("left", "right"))
    return _mean(beaten / (2 * below[-1]), weight * (y > 0))


def neg_hinge(scores: Array, y: Array, weight: Array) -> Array:
    return -_mean(jnp.maximum(y * _error(scores, y, weight), 0), weight).mean()


def neg_mean_squared_error(scores: Array, y: Array, weight: Array) -> Array:
    return -_mean(_error(scores, y, weight) ** 2, weight).mean()


def neg_mean_absolute_error(scores: Array, y: Array, weight: Array) -> Array:
    return -_mean(abs(_error(scores, y, weight)), weight).mean()


def r2(scores: Array, y: Array, weight: Array) -> Array:
    """For a constant target, 1 if the predictions are exact and 0 if not, as in scikit-learn."""
    error = _mean(_error(scores, y, weight) ** 2, weight)
    # Measured from one of its values, a constant target has a spread of exactly zero.
    moved = y - jnp.take_along_axis(y, weight.argmax(axis=0, keepdims=True), axis=0)
    spread = _mean(_error(_mean(moved, weight)[None], moved, weight) ** 2, weight)
    return (1 - divide(error, spread, jnp.sign(error))).mean()


CLASSIFICATION = (accuracy, balanced_accuracy, roc_auc, neg_hinge)
REGRESSION = (neg_mean_squared_error, neg_mean_absolute_error, r2)


def find_scorer(scoring: Any, known: tuple[Scorer, ...]) -> Scorer:
    by_name = {scorer.__name__: scorer for scorer in known}
    if not callable(scoring) and scoring not in by_name:
        raise ValueError(
            f"scoring is {scoring!r}; pass one of {', '.join(by_name)}, "
            "or a JAX function of (scores, y, weight)."
        )
    return scoring if callable(scoring) else by_name[scoring]


def by_lane(scorer: Scorer, scores: Array, y: Array, weight: Array, *, joint: bool) -> Array:
    """Score lanes whose rows come last. With `joint`, the last lane axis is scored as a whole."""
    signature = "(t,n),(t,n),(t,n)->()" if joint else "(n),(n),(n)->()"
    arrays = jnp.broadcast_arrays(scores, y, weight)
    return jnp.vectorize(lambda *lane: scorer(*(part.T for part in lane)), signature=signature)(
        *arrays
    )
