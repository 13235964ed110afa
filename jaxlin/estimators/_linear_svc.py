"""scikit-learn's `LinearSVC`, over `svm.fit`."""

from typing import Any, Self

import numpy as np

from jaxlin import Penalty
from jaxlin.estimators import _options
from jaxlin.estimators._base import Sparsifiable
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._labels import encode
from jaxlin.estimators._solving import warn_unless_converged
from jaxlin.estimators._svm import SVM


class LinearSVC(SVM, Sparsifiable):
    """A linear SVM with scikit-learn's parameters, solved exactly, with an unpenalised bias.

    `C` weighs the summed loss, as in scikit-learn, and the default loss is the squared hinge.
    `max_iter` limits the Newton steps. `tol` bounds the relative duality gap in float32, and its
    square does in float64. `dual`, `intercept_scaling` and `random_state` cannot change the
    optimum, and have no effect. `multi_class="crammer_singer"` has its own hinge, not `loss`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    support_ : ndarray of shape (n_support,)
        The rows that are support vectors for any class, in ascending order.
    dual_coef_ : ndarray of shape (len(coef_), n_support)
        Duals times their labels' signs. With the L2 penalty, `coef_` is `dual_coef_ @ X[support_]`.
    gap_ : ndarray of shape (n_problems,)
        An upper bound on `(objective - optimum) / objective`.
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one SVM for two classes; for more, each against the rest, or all of them jointly."""
        self._check_options()
        C = np.array([_options.number("C", self.C)])
        X, y, weight = training_data(self, X, y, sample_weight, regression=False)
        labels = encode(y, weight)
        penalty = Penalty(l1_ratio=1.0) if self.penalty == "l1" else None
        fit = self._solve(X, labels, weight, C, penalty, joint=self.multi_class != "ovr")
        self._set_fit(fit, labels)
        if self.verbose:
            print(fit)
        warn_unless_converged(self, fit.status, fit.gap)
        return self

    def _check_options(self) -> None:
        _options.one_of("penalty", self.penalty, "l2", "l1")
        _options.one_of("multi_class", self.multi_class, "ovr", "crammer_singer")
        _options.one_of("dual", self.dual, "auto", True, False)
        _options.number("intercept_scaling", self.intercept_scaling)
        if self.penalty == "l1" and self.multi_class == "crammer_singer":
            raise _options.unsupported(
                "penalty='l1' with multi_class='crammer_singer'", "Use 'l2', or multi_class='ovr'."
            )
