"""scikit-learn's `LinearRegression`, over `ridge.fit` at `alpha = 0`."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import MultiOutputMixin

from jaxlin import Linear, Penalty
from jaxlin.estimators import _least_squares, _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._solving import warn_unless_converged

DEFAULT_TOL = 1e-6


# `RANSACRegressor` knows how many rows to draw only for scikit-learn's own class.
@linear_model.LinearRegression.register
class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Least squares with scikit-learn's parameters; the minimum-norm answer if there are many.

    The rank is decided at the data's rounding level, so small singular values are never cut off
    at `tol`. `copy_X` and `n_jobs` have no effect, and `X` is never overwritten.

    Attributes
    ----------
    coef_, intercept_, rank_, n_features_in_, feature_names_in_
        As in scikit-learn. There is no `singular_`, and `rank_` is None with `positive` and for
        large sparse input.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = DEFAULT_TOL,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a `y` of shape `(n,)` or `(n, targets)`."""
        _options.one_of("positive", self.positive, True, False)
        if _options.number("tol", self.tol, zero_allowed=True) > DEFAULT_TOL:
            raise _options.unsupported(
                f"cutting off singular values at tol={self.tol}",
                "Leave tol at its default, or damp them with Ridge.",
            )
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        options = {
            "fit_intercept": self.fit_intercept,
            "penalty": Penalty(nonnegative=self.positive),
        }
        fit = _least_squares.solve(X, y, weight, np.zeros(1), **options)
        self._set_model(Linear(fit.model.w[0], fit.model.b[0]))
        self.rank_ = None if fit.rank is None else int(fit.rank.max())
        warn_unless_converged(self, fit.status, fit.gap)
        return self
