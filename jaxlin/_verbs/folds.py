"""Cross-validation folds as weights on the rows, so that all folds share one `X`."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._arrays import checks
from jaxlin._arrays.control import put
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data

Splits = (
    int | float | ArrayLike | tuple[ArrayLike, ArrayLike] | Iterable[tuple[ArrayLike, ArrayLike]]
)
"""A number of folds, a share to hold out once, a group label a row, or `(train, validation)`."""


class Folds(NamedTuple):
    """How often each fold uses each row, `(F, n)`."""

    train: Any
    validation: Any

    def each(self) -> list["Folds"]:
        return list(map(Folds, *jax.device_get(self)))


def make_folds(folds: Any, data: Data, *, stratified: bool) -> Folds:
    rows = len(data.X)
    if not isinstance(folds, numbers.Number):
        return _from_groups(folds, rows) if _is_labels(folds) else _from_pairs(folds, rows)
    share = not isinstance(folds, numbers.Integral) and 0 < cast(float, folds) < 1
    if not share and not isinstance(folds, numbers.Integral):
        raise TypeError(
            f"folds is {folds!r}; pass a Python integer, or a share to hold out, such as 0.2."
        )
    count = 2 if share else checks.count("folds", folds, least=2)
    if data.weight is not None and not checks.is_hidden(data.weight):
        rows = int(np.asarray(data.weight).reshape(rows, -1).any(axis=1).sum())
    if count > rows:
        raise ValueError(f"folds is {folds}, but only {rows} rows have weight; pass fewer folds.")
    if not share:
        return _from_count(data.y, data.weight, count, stratified)
    split = _from_share(data.y, data.weight, float(cast(float, folds)), stratified)
    if not checks.is_hidden(split.validation) and not np.asarray(split.validation).any():
        raise ValueError(f"folds is {folds}, which holds out no row; pass a larger share.")
    return split


class _Classes(NamedTuple):
    label: Array
    """By row. Those without weight are in the last class, whose size counts as 0."""
    rank: Array
    """By row, its place in its class, from 1."""
    sizes: Array
    begin: Array
    """How many rows are in the classes that appear earlier."""


def _classes(y: Array, weight: Array | None, stratified: bool) -> _Classes:
    rows = len(y)
    positive = y.reshape(rows, -1) > 0 if stratified else xp.ones((rows, 1), bool)
    kinds = positive.shape[1] + 1
    label = xp.where(positive.any(axis=1), positive.argmax(axis=1), kinds - 1)
    if weight is not None:
        label = xp.where((weight > 0).reshape(rows, -1).any(axis=1), label, kinds)
    order = xp.argsort(label, stable=True)
    starts = xp.searchsorted(label[order], xp.arange(kinds + 1, dtype=label.dtype))
    starts = starts.astype(label.dtype)
    sizes, first = xp.pad(xp.diff(starts), (0, 1)), order[xp.minimum(starts, rows - 1)]
    begin = xp.sum(xp.where(first[None] < first[:, None], sizes[None], 0), axis=1)
    return _Classes(label, put(order, order, xp.arange(rows)) - starts[label] + 1, sizes, begin)


@solver(2, 3)
def _from_count(y: Array, weight: Array | None, count: int, stratified: bool) -> Folds:
    """Each class is cut, in its rows' order, into nearly equal runs: scikit-learn's folds."""
    label, rank, sizes, begin = _classes(y, weight, stratified)
    # Deal all rows out in order of class, and see how many of each class every fold gets.
    fold, last = xp.arange(count)[None], begin[:, None] - 1
    dealt = (last + sizes[:, None] - fold) // count - (last - fold) // count
    validation = xp.sum(xp.cumsum(dealt, axis=1)[label] < rank[:, None], axis=1)[None] == fold.T
    return Folds(~validation, validation)


@solver(2, 3)
def _from_share(y: Array, weight: Array | None, share: float, stratified: bool) -> Folds:
    """The last rows of each class are held out, but never its first."""
    label, rank, sizes, begin = _classes(y, weight, stratified)
    # Rounded as running totals, the classes' parts add up to the whole share.
    before, after = (xp.round(share * total.astype(y.dtype)) for total in (begin, begin + sizes))
    kept = xp.maximum(sizes - (after - before).astype(sizes.dtype), 1)
    validation = ((rank > kept[label]) & (rank <= sizes[label]))[None]
    return Folds(~validation, validation)


def shuffled_folds(rows: int, count: int, seed: int, classes: np.ndarray | None = None) -> Folds:
    """For rows that may be sorted: shuffle them, then deal them out, class by class if given."""
    order = np.random.default_rng(seed).permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    validation = np.argsort(order) % count == np.arange(count)[:, None]
    return Folds(~validation, validation)


def _is_labels(folds: Any) -> bool:
    if isinstance(folds, list | tuple):
        return bool(folds) and (np.isscalar(folds[0]) or folds[0] is None)
    return getattr(folds, "ndim", 0) == 1 and (
        checks.is_hidden(folds) or _is_labels(list(np.asarray(folds)[:1]))
    )


def _from_groups(labels: Any, rows: int) -> Folds:
    """Each group is held out in turn, in the sorted order of their labels."""
    if checks.is_hidden(labels):
        raise TypeError("folds is traced, but sets the number of folds; pass a NumPy array.")
    try:
        groups, number = np.unique(np.asarray(labels), return_inverse=True)
        missing = bool((groups != groups).any())
    except TypeError:
        missing = True
    if missing:
        raise ValueError("folds has missing group labels, or labels of mixed types; fill them in.")
    if len(number) != rows or len(groups) < 2:
        raise ValueError(
            f"folds has {len(number)} labels of {len(groups)} groups; pass a label for each of the "
            f"{rows} rows, with at least two groups, or (train, validation) pairs."
        )
    validation = number[None] == np.arange(len(groups))[:, None]
    return Folds(~validation, validation)


def _is_flat(part: Any) -> bool:
    """Whether this is a list of rows, and so not a pair of them."""
    if isinstance(part, list | tuple | range):
        return not part or np.ndim(part[0]) == 0
    return np.ndim(part) == 1 and np.asarray(part).dtype != object


def _from_pairs(folds: Any, rows: int) -> Folds:
    try:
        given = list(folds)
        alone = len(given) == 2 and all(map(_is_flat, given))
        pairs = [(train, validation) for train, validation in ([given] if alone else given)]
    except (TypeError, ValueError) as error:
        raise TypeError(
            "folds must be a count, a share, group labels or (train, validation) index pairs; "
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
