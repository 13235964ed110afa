"""scikit-learn's `ElasticNet` and `Lasso`, over `ridge.fit` with an L1 penalty."""

from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from jaxlin import Fit, Penalty
from jaxlin.estimators import _least_squares, _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._solving import total_weight, warn_unless_converged


class Selecting(LinearRegressor):
    """The fit and the attributes that these two share with their cross-validated forms."""

    positive: bool
    selection: str

    def _check_options(self) -> None:
        _options.one_of("positive", self.positive, True, False)
        _options.one_of("selection", self.selection, "cyclic", "random")

    def _solve(self, X: Any, y: np.ndarray, ratio: float, weight: Any, alphas: np.ndarray) -> Fit:
        """Lanes `(K, *T)`, for a grid of scikit-learn's alpha."""
        penalty = Penalty(l1_ratio=float(ratio), nonnegative=self.positive)
        alphas, limits = alphas * total_weight(X, weight), _options.limits(self, X.dtype)
        return _least_squares.solve(X, y, weight, alphas, penalty=penalty, **limits)

    def _set_fit(self, fits: Fit, total: float) -> None:
        """Keep the fit at the grid's first alpha, to rows of this `total` weight."""
        fit = jax.tree.map(lambda leaf: leaf[0], fits)
        self._set_model(_least_squares.flatten_single_target(fit.model))
        self.dual_gap_ = np.squeeze(fit.gap * fit.objective / (2 * total))[()]
        self.n_iter_ = np.squeeze(fit.steps).tolist()


class ElasticNet(MultiOutputMixin, Selecting):
    """The elastic net with scikit-learn's parameters, solved exactly, with exact zeros.

    `alpha` weighs the penalty against half the mean squared error. `tol` and `max_iter` are as in
    `LinearSVC`. `precompute`, `copy_X`, `warm_start`, `selection` and `random_state` cannot change
    the optimum, and have no effect.

    Attributes
    ----------
    coef_, sparse_coef_, intercept_, dual_gap_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int | None = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit a `y` of shape `(n,)` or `(n, targets)`. The input is checked in either case."""
        self._check_options()
        alpha = _options.number("alpha", self.alpha, zero_allowed=True)
        ratio = _options.ratio("l1_ratio", self.l1_ratio)
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        fit = self._solve(X, y, ratio, weight, np.array([alpha]))
        self._set_fit(fit, total_weight(X, weight))
        warn_unless_converged(self, fit.status, fit.gap)
        return self

    @property
    def sparse_coef_(self) -> sparse.csr_array:
        """`coef_`, with a row for each target."""
        return sparse.csr_array(np.atleast_2d(self.coef_))


class Lasso(ElasticNet):
    """`ElasticNet` with `l1_ratio=1`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            copy_X=copy_X,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
        )
