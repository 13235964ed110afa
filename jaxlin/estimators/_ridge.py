"""scikit-learn's `Ridge`, over `ridge.fit`."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from jaxlin import Fit
from jaxlin.estimators import _least_squares, _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._chunks import add_chunk, check_chunk, solve_summary
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._solving import shared, warn_unless_converged

SOLVERS = "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"
DEFAULT_TOL = 1e-4
# `ridge.fit` pairs every alpha with every target, so targets with their own go in groups this big.
GROUP = 16


class Ridge(LinearRegressor):
    """Ridge regression with scikit-learn's parameters, solved exactly.

    An array `alpha` holds one value for each target; it is not a grid. `max_iter` limits the steps
    of refinement, and a `tol` above its default loosens the gap that counts as converged.
    `solver`, `copy_X` and `random_state` cannot change the optimum, and have no effect.

    Attributes
    ----------
    coef_, intercept_, n_features_in_, feature_names_in_
        As in scikit-learn.
    n_iter_ : ndarray of shape (n_targets,)
        The steps of refinement.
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
        _check_targets(alpha, y)
        options = self._solver_options(X.dtype)
        data = X if np.ptp(alpha) == 0 else shared(X)

        def solve(group: slice, alphas: np.ndarray) -> Fit:
            targets = y if y.ndim == 1 else y[:, group]
            return _least_squares.solve(data, targets, weight, alphas, **options)

        fit = self._adopt(_solve_by_target(solve, alpha))
        warn_unless_converged(self, fit.status, fit.gap)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, and solve exactly for all that `partial_fit` has been given so far.

        `fit` keeps nothing of its rows, so a call after it warns and starts again from this chunk.
        The first chunk sets the float type. While all weights are zero, there is no `coef_` yet.
        """
        alpha, summary = self._check_options(), getattr(self, "summary_", None)
        fitted = hasattr(self, "coef_")
        X, y, weight = check_chunk(self, X, y, sample_weight, first=summary is None and not fitted)
        _check_targets(alpha, y)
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

        def solve(group: slice, alphas: np.ndarray) -> Fit:
            fits = solve_summary(summary, alphas, **options)
            return fits if y.ndim == 1 else jax.tree.map(lambda leaf: leaf[:, group], fits)

        fit = self._adopt(_solve_by_target(solve, alpha))
        warn_unless_converged(self, fit.status, fit.gap)
        return self

    def _check_options(self) -> np.ndarray:
        """Returns the alphas."""
        if self.positive:
            raise _options.unsupported("positive=True", "Use scikit-learn's Ridge.")
        _options.one_of("solver", self.solver, *SOLVERS)
        return _options.grid("alpha", self.alpha, zero_allowed=True)

    def _solver_options(self, dtype: np.dtype) -> dict[str, Any]:
        # The solver always refines as far as it can, so a tighter tol could only add a warning.
        tol = max(_options.number("tol", self.tol, zero_allowed=True), DEFAULT_TOL)
        options = {"fit_intercept": self.fit_intercept, "tol": _options.gap_tolerance(tol, dtype)}
        if self.max_iter is not None:
            options["max_steps"] = _options.count("max_iter", self.max_iter)
        return options

    def _adopt(self, fit: Fit) -> Fit:
        self._set_model(_least_squares.flatten_single_target(fit.model))
        self.n_iter_ = np.array(fit.steps, ndmin=1)
        self.solver_ = "jaxlin"
        return fit


def _check_targets(alpha: np.ndarray, y: np.ndarray) -> None:
    targets = y.size // len(y)
    if len(alpha) not in (1, targets):
        raise ValueError(
            f"alpha has {len(alpha)} values, but y has {targets} target(s); pass one alpha, "
            "or one for each target. RidgeCV searches a grid."
        )


def _solve_by_target(solve: Callable[[slice, np.ndarray], Fit], alpha: np.ndarray) -> Fit:
    """`solve` pairs some targets with some alphas; keep each target's own."""
    if np.ptp(alpha) == 0:
        return jax.tree.map(lambda leaf: leaf[0], solve(slice(None), alpha[:1]))

    def solve_group(group: slice) -> Fit:
        fits = solve(group, alpha[group])
        return jax.tree.map(lambda leaf: leaf[np.diag_indices(len(leaf))], fits)

    groups = [solve_group(slice(start, start + GROUP)) for start in range(0, len(alpha), GROUP)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *groups)
