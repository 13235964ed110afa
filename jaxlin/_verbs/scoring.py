"""Measures of held-out quality, for which higher is better.

Each takes scores `(*lanes, T, n)`, with targets and weights of that rank that broadcast to them,
and gives one number a lane.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._arrays import checks
from jaxlin._arrays.control import map_groups, stop_gradient
from jaxlin._arrays.matrix import BLOCK_ENTRIES
from jaxlin._arrays.namespace import answer_type, host, on_host, xp
from jaxlin._arrays.precision import divide
from jaxlin._arrays.running import compiled
from jaxlin._core.data import Data, without_overflow
from jaxlin.losses import Loss, logistic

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
    """1 for each right prediction. A score of 0 predicts -1, and classes may be 0 and 1."""
    right, lawful = (scores > 0) == (y > 0), abs(y) == 1
    if y.shape[-2] > 1:
        best = scores.argmax(axis=-2, keepdims=True) == y.argmax(axis=-2, keepdims=True)
        classes = _one_vs_rest(y, weight)[..., None, None]
        right, lawful = xp.where(classes, best, right), lawful | classes & (y == 0)
    # A traced target that is no label cannot be refused.
    return xp.where(xp.isnan(scores) | ~lawful, xp.nan, right.astype(scores.dtype))


def _of_own_class(scores: Array, y: Array, weight: Array) -> Array:
    """Each row's score for its class, as `(*lanes, 1, n)`. NaN unless the targets are classes."""
    own = xp.sum(xp.where(y > 0, scores, 0), axis=-2, keepdims=True)
    return xp.where(_one_vs_rest(y, weight)[..., None, None], own, xp.nan)


def accuracy(scores: Array, y: Array, weight: Array) -> Array:
    return _mean(_correct(scores, y, weight), weight).mean(axis=-1)


@dataclass(frozen=True)
class TopK:
    """How often a row's class is among its `k` highest scores. Ties go to the earlier class."""

    k: int

    @property
    def __name__(self) -> str:
        return f"top_{self.k}_accuracy"

    def __call__(self, scores: Array, y: Array, weight: Array) -> Array:
        own, earlier = _of_own_class(scores, y, weight), xp.cumsum(y > 0, axis=-2) == 0
        ahead = xp.sum((scores > own) | earlier & (scores == own), axis=-2, keepdims=True)
        unknown = xp.isnan(own) | xp.isnan(scores).any(axis=-2, keepdims=True)
        right = xp.where(unknown, xp.nan, (ahead < self.k).astype(scores.dtype))
        return _mean(right, weight).mean(axis=-1)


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


def neg_log_loss(scores: Array, y: Array, weight: Array) -> Array:
    """Of independent columns, each of which holds log-odds."""
    return NegLoss(logistic)(scores, y, weight)


def neg_softmax_log_loss(scores: Array, y: Array, weight: Array) -> Array:
    """Of classes whose probabilities are the softmax of a row's scores."""
    scores = without_overflow(scores, weight)
    scores = scores - stop_gradient(scores.max(axis=-2, keepdims=True))
    total = xp.exp(scores).sum(axis=-2, keepdims=True)
    return -_mean(xp.log(total) - _of_own_class(scores, y, weight), weight).mean(axis=-1)


# The model decides which of the two this name means.
neg_softmax_log_loss.__name__ = neg_log_loss.__name__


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


def correlation(scores: Array, y: Array, weight: Array) -> Array:
    """Pearson's, and 0 where the target or the predictions are constant."""

    def centred(values: Array) -> Array:
        # Measured from one of its values, a constant is exactly zero.
        first = xp.take_along_axis(values, weight.argmax(axis=-1, keepdims=True), axis=-1)
        moved = _error(first, values, weight)
        return moved - _mean(moved, weight)[..., None]

    def length(values: Array) -> Array:
        squares = _mean(values**2, weight)
        return xp.sqrt(xp.where(squares == 0, 1, squares))

    scores, y = centred(scores), centred(y)
    return (_mean(scores * y, weight) / length(scores) / length(y)).mean(axis=-1)


@dataclass(frozen=True)
class NegLoss:
    """Minus the mean of any loss."""

    loss: Loss
    __name__ = "neg_loss"

    def __call__(self, scores: Array, y: Array, weight: Array) -> Array:
        scores, y = xp.broadcast_arrays(without_overflow(scores, weight), y)
        if self.loss.joint:
            losses = self.loss.value(scores.swapaxes(-1, -2), y.swapaxes(-1, -2))
            return -_mean(losses, weight[..., 0, :])
        by_jax = on_host() and self.loss.autodiff
        losses = self.loss.derivatives(scores, y)[0] if by_jax else self.loss.value(scores, y)
        return -_mean(losses, weight).mean(axis=-1)


CLASSIFICATION = (accuracy, balanced_accuracy, roc_auc, neg_hinge)
LOGISTIC = (accuracy, balanced_accuracy, roc_auc, neg_log_loss)
SOFTMAX = (accuracy, balanced_accuracy, roc_auc, neg_softmax_log_loss)
REGRESSION = (
    neg_mean_squared_error,
    neg_root_mean_squared_error,
    neg_mean_absolute_error,
    r2,
    correlation,
)


def needs_labels(scorer: Scorer) -> bool:
    return isinstance(scorer, TopK) or scorer in CLASSIFICATION + LOGISTIC + SOFTMAX


def is_built_in(scorer: Scorer) -> bool:
    return isinstance(scorer, NegLoss) or needs_labels(scorer) or scorer in REGRESSION


def find_scorer(scoring: Any, known: tuple[Scorer, ...]) -> Scorer:
    """Beside the `known` ones, accuracies suit any model: a regression may be of class columns."""
    if callable(scoring):
        return scoring
    by_name = {scorer.__name__: scorer for scorer in (*known, accuracy, balanced_accuracy)}
    name = scoring if isinstance(scoring, str) else ""
    if top := re.fullmatch(r"top_([1-9][0-9]*)_accuracy", name):
        return TopK(int(top[1]))
    if name not in by_name:
        raise ValueError(
            f"scoring is {scoring!r}; pass one of {', '.join(by_name)}, top_5_accuracy or the "
            "like, or a JAX function of (scores, y, weight)."
        )
    return by_name[name]


def check_scorer(scorer: Scorer, data: Data, *, per_target: bool) -> None:
    """Refuse a scorer that cannot work on these targets, before any time goes into fitting."""
    shape = data.y.shape[:1] if per_target else data.y.shape
    if not is_built_in(scorer):
        _check_users_scorer(scorer, jax.ShapeDtypeStruct(shape, data.y.dtype))
    elif needs_labels(scorer):
        _check_labels(scorer, data, shape[1] if len(shape) == 2 else 1)


def _check_users_scorer(scorer: Scorer, lane: jax.ShapeDtypeStruct) -> None:
    contract = (
        f"pass a JAX function of (scores, y, weight), each of shape {lane.shape}, that returns one "
        "number. scikit-learn's metrics and scorers work in `jaxlin.estimators`."
    )
    try:
        hash(scorer)
        result = jax.eval_shape(lambda *arrays: scorer(*arrays), lane, lane, lane)
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise TypeError(f"scoring fails ({type(error).__name__}: {cause}); {contract}") from error
    if getattr(result, "shape", None) != ():
        found = f"shape {result.shape}" if hasattr(result, "shape") else repr(result)
        raise ValueError(f"scoring returns {found}; {contract}")


def _check_labels(scorer: Scorer, data: Data, columns: int) -> None:
    name = f"scoring is {scorer.__name__!r}"
    if isinstance(scorer, TopK) and scorer.k >= columns:
        raise ValueError(
            f"{name}, which needs more than {scorer.k} class columns, scored together, but has "
            f"{columns}; pass a smaller k, or 'accuracy'."
        )
    if checks.is_hidden(data.y) or checks.is_hidden(data.weight):
        return
    y = np.asarray(data.y).reshape(len(data.y), -1)
    if data.weight is not None:
        y = np.where(np.asarray(data.weight).reshape(len(y), -1) > 0, y, np.nan)
        y = np.nan_to_num(y[~np.isnan(y).all(axis=1)], nan=-1)
    signs = abs(y) == 1
    if columns > 1 and (signs | (y == 0)).all() and ((y > 0).sum(axis=1) == 1).all():
        return
    if isinstance(scorer, TopK) or not signs.all():
        others = "" if isinstance(scorer, TopK) else "labels of -1 and +1, or "
        raise ValueError(
            f"{name}, but y does not hold classes; pass {others}a column for each class with one "
            "+1 in each row, as `svm.one_vs_rest` makes. For real targets, use 'r2' or the like."
        )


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
