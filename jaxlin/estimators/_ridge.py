"""scikit-learn's `Ridge`, over `ridge.fit`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from jaxlin import Fit, Linear, Penalty
from jaxlin.estimators import _least_squares, _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._chunks import add_chunk, check_chunk, solve_summary
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._solving import warn_unless_converged

SOLVERS = "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"
DEFAULT_TOL = 1e-4


class Ridge(MultiOutputMixin, LinearRegressor):
    """Ridge regression with scikit-learn's parameters, solved exactly.

    An array `alpha` holds one value for each target; it is not a grid. `max_iter` limits the
    solver's steps, and a `tol` above its default loosens the gap that counts as converged.
    `solver`, `copy_X` and `random_state` cannot change the optimum, and have no effect.

    Attributes
    ----------
    coef_, intercept_, n_features_in_, feature_names_in_
        As in scikit-learn.
    n_iter_ : ndarray of shape (n_targets,)
        The steps of refinement, or with `positive` of Newton's method.
    solver_ : str
        Always "jaxlin".
    summary_ : jaxlin.ridge.Summary
        The rows that `partial_fit` has been given.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = DEFAULT_TOL,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a `y` of shape `(n,)` or `(n, targets)`, and forget any rows of `partial_fit`."""
        alpha = self._check_options()
        self.__dict__.pop("summary_", None)
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        options = self._solver_options(X.dtype) | {"penalty": Penalty(nonnegative=self.positive)}
        self._adopt(_least_squares.solve(X, y, weight, _by_target(alpha, y), **options))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, and solve exactly for all that `partial_fit` has been given so far.

        `fit` keeps nothing of its rows, so a call after it warns and starts again from this chunk.
        The first chunk sets the float type. While all weights are zero, there is no `coef_` yet.
        """
        alpha, summary = self._check_options(), getattr(self, "summary_", None)
        if self.positive:
            raise _options.unsupported("positive=True in partial_fit", "Use fit, on all the rows.")
        fitted = hasattr(self, "coef_")
        X, y, weight = check_chunk(self, X, y, sample_weight, first=summary is None and not fitted)
        alpha = _by_target(alpha, y)
        if summary is None and fitted:
            warnings.warn(
                "Ridge.partial_fit starts again from this chunk, because fit keeps nothing of its "
                "rows. To add to a model, give it every chunk through partial_fit.",
                stacklevel=2,
            )
        summary = add_chunk(summary, X, y, weight)
        options = self._solver_options(summary.dtype)
        self.summary_ = summary
        if summary.weight == 0:
            for name in "coef_", "intercept_":
                self.__dict__.pop(name, None)
            return self
        self._adopt(solve_summary(summary, alpha, **options))
        return self

    def _check_options(self) -> np.ndarray:
        """Returns the alphas."""
        _options.one_of("positive", self.positive, True, False)
        _options.one_of("solver", self.solver, *SOLVERS)
        return _options.grid("alpha", self.alpha, zero_allowed=True)

    def _solver_options(self, dtype: np.dtype) -> dict[str, Any]:
        options = _options.limits(self, dtype)
        # The solver always refines as far as it can, so a tighter tol could only add a warning.
        return options | {"tol": max(options["tol"], _options.gap_tolerance(DEFAULT_TOL, dtype))}

    def _adopt(self, fit: Fit) -> None:
        self._set_model(
            _least_squares.flatten_single_target(Linear(fit.model.w[0], fit.model.b[0]))
        )
        self.n_iter_ = np.array(fit.steps[0], ndmin=1)
        self.solver_ = "jaxlin"
        warn_unless_converged(self, fit.status, fit.gap)


def _by_target(alpha: np.ndarray, y: np.ndarray) -> np.ndarray:
    """As a grid of one strength, which may differ by target."""
    targets = y.size // len(y)
    if len(alpha) not in (1, targets):
        raise ValueError(
            f"alpha has {len(alpha)} values, but y has {targets} target(s); pass one alpha, "
            "or one for each target. RidgeCV searches a grid."
        )
    return alpha[:1] if np.ptp(alpha) == 0 else alpha[None]
