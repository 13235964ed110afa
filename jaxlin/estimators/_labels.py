"""A classifier's labels and class weights, as columns and factors for the solvers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxlin.estimators import _options


class Labels(NamedTuple):
    classes: np.ndarray
    codes: np.ndarray
    """Each row's place in `classes`; arbitrary for a row of zero weight."""
    unused: list[Any]
    """The labels that occur only in such rows, and are no class."""

    @property
    def positive(self) -> np.ndarray:
        """`(n, T)`: each problem's positive rows. Two classes make a single problem."""
        count = len(self.classes)
        return self.codes[:, None] == np.arange(1 if count == 2 else 0, count)


def encode(y: np.ndarray, weight: np.ndarray | None) -> Labels:
    """Labels without weight are no class, unless that would leave one, as a bootstrap can."""
    live = slice(None) if weight is None else weight > 0
    if y.dtype.kind not in "iubU":
        check_classification_targets(y[live])
    codes = np.zeros(len(y), np.intp)
    classes, codes[live] = np.unique(y[live], return_inverse=True)
    if len(classes) > 1:
        unused = set() if weight is None else set(y[weight == 0].tolist()) - set(classes.tolist())
        return Labels(classes, codes, list(unused))
    if weight is not None:
        return encode(y, None)
    raise ValueError(
        f"y has only one class, {classes.tolist()[0]!r}; a classifier needs at least two."
    )


def class_factors(labels: Labels, weight: np.ndarray | None, class_weight: Any) -> np.ndarray:
    """By class, what multiplies the sample weights."""
    if class_weight is None:
        return np.ones(len(labels.classes))
    if isinstance(class_weight, Mapping):
        given = {
            label: factor for label, factor in class_weight.items() if label not in labels.unused
        }
        factors = compute_class_weight(given, classes=labels.classes, y=labels.classes)
        return _options.grid("class_weight", factors, zero_allowed=True)
    _options.one_of("class_weight", class_weight, "balanced")
    totals = np.bincount(labels.codes, weight, len(labels.classes))
    present = totals > 0
    return totals.sum() / (present.sum() * np.where(present, totals, np.inf))


def weighted(weight: np.ndarray | None, factors: np.ndarray) -> Any:
    """The sample weights times factors by row, or None if there is nothing to weigh."""
    if (factors == 1).all():
        return weight
    return factors if weight is None else weight * factors
