"""Measures of held-out quality, for which higher is better.

Each takes scores `(*lanes, T, n)`, with targets and weights of that rank that broadcast to them,
and gives one number a lane.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxlin._arrays.control import map_groups
from jaxlin._arrays.matrix import BLOCK_ENTRIES
from jaxlin._arrays.namespace import answer_type, host, on_host, xp
from jaxlin._arrays.precision import divide
from jaxlin._arrays.running import compiled
from jaxlin._core.data import without_overflow
from jaxlin.losses import Loss

Scorer = Callable[[Array, Array, Array], Array]


def _needs_no_mask(weight: Array) -> bool:
    """NumPy fuses nothing, so a mask that keeps every row would cost it several passes."""
    return on_host() and bool((weight > 0).all())


def _mean(values: Array, weight: Array) -> Array:
    """The weighted mean over the rows, by target."""
    if not _needs_no_mask(weight):
        values = xp.where((weight > 0) | xp.isfinite(values), values, 0)
    total = xp.vecdot(weight, values) if on_host() else xp.sum(weight * values, axis=-1)
    return total / weight.sum(axis=-1)


def known_mean(values: Array, axis: int | tuple[int, ...]) -> Array:
    """`nanmean`, without NumPy's warning where all are NaN."""
    known = ~xp.isnan(values)
    count = known.sum(axis=axis).astype(values.dtype)
    return divide(xp.where(known, values, 0).sum(axis=axis), count, xp.nan)


def _error(scores: Array, y: Array, weight: Array) -> Array:
    return y - scores if _needs_no_mask(weight) else without_overflow(y - scores, weight)


def _one_vs_rest(y: Array, weight: Array) -> Array:
    """By lane, whether the targets are the classes of one label."""
    single = ((y > 0).sum(axis=-2) == 1) | (weight == 0).all(axis=-2)
    return single.all(axis=-1) & (y.shape[-2] > 1)


def _correct(scores: Array, y: Array, weight: Array) -> Array:
    """1 for each right prediction, and NaN for a NaN score. A score of 0 predicts -1."""
    right = (scores > 0) == (y > 0)
    if y.shape[-2] > 1:
        best = scores.argmax(axis=-2, keepdims=True) == y.argmax(axis=-2, keepdims=True)
        right = xp.where(_one_vs_rest(y, weight)[..., None, None], best, right)
    return xp.where(xp.isnan(scores), xp.nan, right.astype(scores.dtype))


def accuracy(scores: Array, y: Array, weight: Array) -> Array:
    return _mean(_correct(scores, y, weight), weight).mean(axis=-1)


def balanced_accuracy(scores: Array, y: Array, weight: Array) -> Array:
    correct = _correct(scores, y, weight)
    recalls = xp.stack([_mean(correct, xp.where(side, weight, 0)) for side in (y > 0, y < 0)])
    return xp.where(
        _one_vs_rest(y, weight), known_mean(recalls[0], -1), known_mean(recalls, (0, -1))
    )


def roc_auc(scores: Array, y: Array, weight: Array) -> Array:
    def area(scores: Array, y: Array, weight: Array) -> Array:
        order = xp.argsort(scores)
        ranked, positive, weight = scores[order], y[order] > 0, weight[order]
        below = xp.pad(xp.cumsum(xp.where(positive, 0, weight)), (1, 0))
        first, last = (xp.searchsorted(ranked, ranked, side=side) for side in ("left", "right"))
        return _mean((below[first] + below[last]) / (2 * below[-1]), xp.where(positive, weight, 0))

    areas = xp.vectorize(area, signature="(n),(n),(n)->()")(scores, y, weight)
    return known_mean(areas, -1)


def neg_hinge(scores: Array, y: Array, weight: Array) -> Array:
    return -_mean(xp.maximum(y * _error(scores, y, weight), 0), weight).mean(axis=-1)


def neg_mean_squared_error(scores: Array, y: Array, weight: Array) -> Array:
    return -_mean(_error(scores, y, weight) ** 2, weight).mean(axis=-1)


def neg_root_mean_squared_error(scores: Array, y: Array, weight: Array) -> Array:
    return -xp.sqrt(_mean(_error(scores, y, weight) ** 2, weight)).mean(axis=-1)


def neg_mean_absolute_error(scores: Array, y: Array, weight: Array) -> Array:
    return -_mean(abs(_error(scores, y, weight)), weight).mean(axis=-1)


def r2(scores: Array, y: Array, weight: Array) -> Array:
    """For a constant target, 1 if the predictions are exact and 0 if not, as in scikit-learn."""
    error = _mean(_error(scores, y, weight) ** 2, weight)
    # Measured from one of its values, a constant target has a spread of exactly zero.
    moved = y - xp.take_along_axis(y, weight.argmax(axis=-1, keepdims=True), axis=-1)
    spread = _mean(_error(_mean(moved, weight)[..., None], moved, weight) ** 2, weight)
    return (1 - divide(error, spread, xp.sign(error))).mean(axis=-1)


@dataclass(frozen=True)
class NegLoss:
    """Minus the mean of any loss."""

    loss: Loss
    __name__ = "neg_loss"

    def __call__(self, scores: Array, y: Array, weight: Array) -> Array:
        scores, y = xp.broadcast_arrays(without_overflow(scores, weight), y)
        by_jax = on_host() and self.loss.autodiff
        losses = self.loss.derivatives(scores, y)[0] if by_jax else self.loss.value(scores, y)
        return -_mean(losses, weight).mean(axis=-1)


CLASSIFICATION = (accuracy, balanced_accuracy, roc_auc, neg_hinge)
REGRESSION = (neg_mean_squared_error, neg_root_mean_squared_error, neg_mean_absolute_error, r2)


def is_built_in(scorer: Scorer) -> bool:
    return isinstance(scorer, NegLoss) or scorer in CLASSIFICATION + REGRESSION


def find_scorer(scoring: Any, known: tuple[Scorer, ...]) -> Scorer:
    by_name = {scorer.__name__: scorer for scorer in known}
    if not callable(scoring) and scoring not in by_name:
        raise ValueError(
            f"scoring is {scoring!r}; pass one of {', '.join(by_name)}, "
            "or a JAX function of (scores, y, weight)."
        )
    return scoring if callable(scoring) else by_name[scoring]


def by_lane(scorer: Scorer, scores: Array, y: Array, weight: Array, *, joint: bool) -> Array:
    """Score lanes whose rows come last. With `joint`, the last lane axis is scored as a whole.

    `y` and `weight` have the rank of `scores`, and broadcast to it.
    """
    if is_built_in(scorer):
        arrays = scores, y, weight
        return _in_blocks(scorer, *(arrays if joint else (part[..., None, :] for part in arrays)))
    if not on_host():
        return _by_users_scorer(scorer, joint, scores, y, weight)
    parts = [np.asarray(part, answer_type(scores.dtype)) for part in (scores, y, weight)]
    with host(None):
        found = _by_users_scorer(scorer, joint, *parts)
    return xp.asarray(found, np.float64)


def _in_blocks(scorer: Scorer, scores: Array, y: Array, weight: Array) -> Array:
    """The host takes many lanes in turn, so that its temporaries stay in the cache."""
    shared = len(y) == len(weight) == 1
    if not (on_host() and shared and scores.ndim > 2 and scores.size > BLOCK_ENTRIES):
        return scorer(scores, y, weight)
    return map_groups(partial(_in_blocks, scorer, y=y[0], weight=weight[0]), scores)


@compiled(0, 1)
def _by_users_scorer(scorer: Scorer, joint: bool, *arrays: Array) -> Array:
    """It takes one lane at a time: arrays of one shape, `(n,)` or `(n, T)`."""
    signature = "(t,n),(t,n),(t,n)->()" if joint else "(n),(n),(n)->()"
    each = xp.vectorize(lambda *lane: scorer(*(part.T for part in lane)), signature=signature)
    return each(*xp.broadcast_arrays(*arrays))
