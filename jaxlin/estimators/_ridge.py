"""scikit-learn's `Ridge`, over `ridge.fit`."""

from typing import Any, Self

import jax
import numpy as np

from jaxlin import Fit
from jaxlin.estimators import _least_squares, _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._padding import Padded, pad
from jaxlin.estimators._solving import on_device, warn_unless_converged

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
        """Fit a `y` of shape `(n,)` or `(n, targets)`."""
        if self.positive:
            raise _options.unsupported("positive=True", "Use scikit-learn's Ridge.")
        _options.one_of("solver", self.solver, *SOLVERS)
        alpha = _options.grid("alpha", self.alpha, zero_allowed=True)
        # The solver always refines as far as it can, so a tighter tol could only add a warning.
        tol = max(_options.number("tol", self.tol, zero_allowed=True), DEFAULT_TOL)
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        targets = y.size // len(y)
        if len(alpha) not in (1, targets):
            raise ValueError(
                f"alpha has {len(alpha)} values, but y has {targets} target(s); pass one alpha, "
                "or one for each target. RidgeCV searches a grid."
            )
        options = {"fit_intercept": self.fit_intercept, "tol": _options.gap_tolerance(tol, X.dtype)}
        if self.max_iter is not None:
            options["max_steps"] = _options.count("max_iter", self.max_iter)
        if np.ptp(alpha) == 0:
            fits = _least_squares.solve(pad(X), y, weight, alpha[:1], **options)
            fit = jax.tree.map(lambda leaf: leaf[0], fits)
        else:
            fit = _solve_by_target(on_device(pad(X)), y, weight, alpha, options)
        self._set_model(_least_squares.flatten_single_target(fit.model))
        self.n_iter_ = np.array(fit.steps, ndmin=1)
        self.solver_ = "jaxlin"
        warn_unless_converged(self, fit.status, fit.gap)
        return self


def _solve_by_target(
    data: Padded, y: np.ndarray, weight: Any, alpha: np.ndarray, options: dict[str, Any]
) -> Fit:
    def solve_group(group: slice) -> Fit:
        fits = _least_squares.solve(data, y[:, group], weight, alpha[group], **options)
        return jax.tree.map(lambda leaf: leaf[np.diag_indices(len(leaf))], fits)

    groups = [solve_group(slice(start, start + GROUP)) for start in range(0, len(alpha), GROUP)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *groups)
