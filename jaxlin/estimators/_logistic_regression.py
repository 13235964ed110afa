"""scikit-learn's `LogisticRegression`, over the logistic loss and the softmax."""

from typing import Any, Self

import numpy as np

from jaxlin import Linear
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._labels import Labels, class_factors, encode, weighted
from jaxlin.estimators._logistic import Logistic, strengths
from jaxlin.estimators._solving import warn_unless_converged


class LogisticRegression(Logistic):
    """Logistic regression with scikit-learn's parameters, multinomial for three classes or more.

    `C` weighs the summed loss, and `alpha` is another way to give `1 / C`. `tol` and `max_iter` are
    as in `LinearSVC`. `solver`, `dual`, `intercept_scaling`, `n_jobs` and `random_state` cannot
    change the optimum, and have no effect.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    gap_ : float
        An upper bound on `(objective - optimum) / objective`.
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one vector of coefficients for two classes, and otherwise one a class."""
        for name in "C", "alpha", "l1_ratio":
            if np.ndim(value := getattr(self, name)):
                raise ValueError(f"{name} is {value!r}; pass one number.")
        ratio, C = self._check_options("l1_ratio", self.l1_ratio)[0], self._strength()
        X, y, weight = training_data(self, X, y, sample_weight, regression=False)
        labels = encode(y, weight)
        weight = weighted(weight, class_factors(labels, weight, self.class_weight)[labels.codes])
        fit = self._solve(X, labels, ratio, weight, C, self._start(labels))
        self._set_fit(fit, labels)
        self.n_iter_ = fit.steps.reshape(1).copy()
        warn_unless_converged(self, fit.status, fit.gap)
        return self

    def _strength(self) -> np.ndarray:
        if self.alpha is not None and self.C != 1:
            raise ValueError(f"alpha is {self.alpha} and C is {self.C}; pass only one of them.")
        C = strengths("C", self.C, "alpha", self.alpha)
        if self.penalty is None and C[0] not in (1, np.inf):
            raise ValueError(f"penalty=None contradicts C={C[0]}; leave one of them out.")
        return C * np.inf if self.penalty is None else C

    def _start(self, labels: Labels) -> Linear | None:
        """The last fit, if it is wanted and was of this shape."""
        shape = labels.positive.shape[1], self.n_features_in_
        if not (self.warm_start and hasattr(self, "coef_") and self.coef_.shape == shape):
            return None
        return Linear(self.densify().coef_, self.intercept_ * self.fit_intercept)
