"""The fit and the attributes that `LinearSVC` and `LinearSVCCV` share."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlin import Fit, Penalty, losses
from jaxlin.estimators import _options
from jaxlin.estimators._base import LinearClassifier
from jaxlin.estimators._labels import Labels, class_factors, weighted
from jaxlin.estimators._solving import fit_loss, shared


class SVM(LinearClassifier):
    loss: Any
    class_weight: Any

    def _solve(
        self,
        X: Any,
        labels: Labels,
        weight: np.ndarray | None,
        C: np.ndarray,
        penalty: Penalty | None = None,
        *,
        joint: bool = False,
    ) -> Fit:
        """Models `(K, T)` in NumPy arrays, for a grid of scikit-learn's C."""
        _options.one_of("loss", self.loss, "hinge", "squared_hinge")
        positive, factors = labels.positive, class_factors(labels, weight, self.class_weight)
        loss, binary = getattr(losses, self.loss), len(labels.classes) == 2
        if joint:
            # Two classes' vectors are halves of their difference, so they cost half its penalty.
            loss, C = (losses.hinge, 2 * C) if binary else (losses.crammer_singer, C)
        solve = partial(fit_loss, self, loss, C=C, penalty=penalty)
        if joint or binary or (factors == 1).all():
            return solve(X, positive, weighted(weight, factors[labels.codes]))
        # As in liblinear, a class's weight acts only in its own problem, which so has its own C.
        X = shared(X)
        fits = [
            solve(X, own[:, None], weighted(weight, np.where(own, factor, 1)))
            for own, factor in zip(positive.T, factors, strict=True)
        ]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *fits)

    def _set_fit(self, fits: Fit, labels: Labels) -> None:
        """Keep the fit at the grid's first C."""
        fit = jax.tree.map(lambda leaf: leaf[0], fits)
        self._set_model(fit.model)
        self.classes_ = labels.classes
        self.support_ = np.flatnonzero(fit.support.any(axis=0))
        dual = fit.dual[:, self.support_]
        self.dual_coef_ = np.where(labels.positive[self.support_].T, dual, -dual)
        self.gap_ = np.array(fit.gap, ndmin=1)
        self.n_iter_ = int(fit.steps.max())
