"""Labels, class weights and scikit-learn's C, translated into calls of `svm.fit`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxlin import Fit, svm
from jaxlin.estimators import _options
from jaxlin.estimators._base import LinearClassifier
from jaxlin.estimators._solving import shared, solving, to_numpy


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


def problem_weights(labels: Labels, weight: np.ndarray | None, class_weight: Any) -> Any:
    """Sample weights times class weights: None, `(n,)`, or `(n, T)` if the problems differ."""
    if class_weight is None:
        return weight
    if isinstance(class_weight, Mapping):
        given = {
            label: factor for label, factor in class_weight.items() if label not in labels.unused
        }
        factors = compute_class_weight(given, classes=labels.classes, y=labels.classes)
        _options.grid("class_weight", factors, zero_allowed=True)
    else:
        totals = np.bincount(labels.codes, weight, len(labels.classes))
        present = totals > 0
        factors = totals.sum() / (present.sum() * np.where(present, totals, np.inf))
    weight = np.ones(len(labels.codes)) if weight is None else weight
    if len(labels.classes) == 2:
        return weight * factors[labels.codes]
    # As in liblinear, a class's weight acts only in that class's own problem.
    return weight[:, None] * np.where(labels.positive, factors, 1)


class OneVsRestSVM(LinearClassifier):
    """The options and the fit that `LinearSVC` and `LinearSVCCV` share."""

    loss: Any
    tol: float
    max_iter: int
    class_weight: Any

    def _check_solver_options(self) -> None:
        _options.one_of("loss", self.loss, "hinge", "squared_hinge")
        _options.number("tol", self.tol)
        _options.count("max_iter", self.max_iter)
        if not isinstance(self.class_weight, Mapping) and self.class_weight is not None:
            _options.one_of("class_weight", self.class_weight, "balanced")

    def _solve(self, X: Any, labels: Labels, weight: np.ndarray | None, C: np.ndarray) -> Fit:
        """Lanes `(K, T)` in NumPy arrays, for a grid of scikit-learn's C."""

        def solve(X: Any, positive: np.ndarray, weight: np.ndarray | None) -> Fit:
            with solving(X.dtype):
                fit = svm.fit(
                    X,
                    positive,
                    C * (len(positive) if weight is None else weight.sum()),
                    sample_weight=weight,
                    fit_intercept=self.fit_intercept,
                    loss=self.loss,
                    tol=_options.gap_tolerance(self.tol, X.dtype),
                    max_steps=_options.count("max_iter", self.max_iter),
                )
            return to_numpy(fit)

        positive, weights = labels.positive, problem_weights(labels, weight, self.class_weight)
        if weights is None or weights.ndim == 1:
            return solve(X, positive, weights)
        # Each class has its own total weight, and so its own C.
        X = shared(X)
        fits = [solve(X, positive[:, [t]], weights[:, t]) for t in range(positive.shape[1])]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *fits)

    def _set_fit(self, fits: Fit, labels: Labels) -> None:
        """Keep the fit at the grid's first C."""
        fit = jax.tree.map(lambda leaf: leaf[0], fits)
        self._set_model(fit.model)
        self.classes_ = labels.classes
        self.support_ = np.flatnonzero(fit.support.any(axis=0))
        dual = fit.dual[:, self.support_]
        self.dual_coef_ = np.where(labels.positive[self.support_].T, dual, -dual)
        self.gap_ = np.array(fit.gap)
        self.n_iter_ = int(fit.steps.max())
