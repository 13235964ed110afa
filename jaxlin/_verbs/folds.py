"""Cross-validation folds as weights on the rows, so that all folds share one `X`."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlin._arrays import checks
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data


class Folds(NamedTuple):
    """How often each fold uses each row, `(F, n)`."""

    train: Any
    validation: Any

    def each(self) -> list["Folds"]:
        return list(map(Folds, *jax.device_get(self)))


def make_folds(folds: Any, data: Data, *, stratified: bool) -> Folds:
    rows = len(data.X)
    if not isinstance(folds, numbers.Number):
        return _from_pairs(folds, rows)
    count = checks.count("folds", folds, least=2)
    if data.weight is not None and not checks.is_hidden(data.weight):
        rows = int(np.asarray(data.weight).reshape(rows, -1).any(axis=1).sum())
    if count > rows:
        raise ValueError(f"folds is {count}, but only {rows} rows have weight; pass fewer folds.")
    return _from_count(data.y, data.weight, count, stratified)


@solver(2, 3)
def _from_count(y: Array, weight: Array | None, count: int, stratified: bool) -> Folds:
    """Each class is cut, in its rows' order, into nearly equal runs: scikit-learn's folds."""
    rows = len(y)
    live = xp.ones(rows, bool) if weight is None else (weight > 0).reshape(rows, -1).any(axis=1)
    member = live[None]
    if stratified:
        positive = y.reshape(rows, -1).T > 0
        label = xp.where(positive.any(axis=0), positive.argmax(axis=0), len(positive))
        member = member & (label[None] == xp.arange(len(positive) + 1)[:, None])
    sizes, first = member.sum(axis=1), member.argmax(axis=1)
    begin = xp.sum(xp.where(first[None] < first[:, None], sizes[None], 0), axis=1)[:, None]
    # Deal all rows out in order of class, and see how many of each class every fold gets.
    fold = xp.arange(count)[None]
    dealt = (begin + sizes[:, None] - 1 - fold) // count - (begin - 1 - fold) // count
    rank = xp.where(member, xp.cumsum(member, axis=1), 0).sum(axis=0)
    assigned = xp.sum(xp.cumsum(dealt, axis=1)[member.argmax(axis=0)] < rank[:, None], axis=1)
    validation = assigned[None] == fold.T
    return Folds(~validation, validation)


def shuffled_folds(rows: int, count: int, seed: int, classes: np.ndarray | None = None) -> Folds:
    """For rows that may be sorted: shuffle them, then deal them out, class by class if given."""
    order = np.random.default_rng(seed).permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    validation = np.argsort(order) % count == np.arange(count)[:, None]
    return Folds(~validation, validation)


def _from_pairs(folds: Any, rows: int) -> Folds:
    try:
        pairs = [(train, validation) for train, validation in folds]
    except (TypeError, ValueError) as error:
        raise TypeError(
            "folds must be a count or (train, validation) index pairs; "
            "for a scikit-learn splitter, pass `splitter.split(X, y)`."
        ) from error
    if not pairs:
        raise ValueError("folds is empty; pass at least one (train, validation) pair.")

    def uses(part: Any, number: int) -> np.ndarray:
        index = np.asarray(part)
        if index.dtype == bool and index.shape == (rows,):
            index = np.flatnonzero(index)
        usable = index.ndim == 1 and index.size and np.issubdtype(index.dtype, np.integer)
        if not usable or index.min() < 0 or index.max() >= rows:
            raise ValueError(
                f"folds[{number}] must pair non-empty lists of row indices, from 0 to {rows - 1}."
            )
        return np.bincount(index, minlength=rows).astype(np.int32)

    counts = np.array([[uses(part, number) for part in pair] for number, pair in enumerate(pairs)])
    return Folds(counts[:, 0], counts[:, 1])
