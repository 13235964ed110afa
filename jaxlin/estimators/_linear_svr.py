"""scikit-learn's `LinearSVR`, over `jaxlin.fit`."""

import math
from dataclasses import dataclass
from typing import Any, Self

from jaxlin import Linear
from jaxlin.estimators import _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._solving import fit_loss, warn_unless_converged
from jaxlin.losses._epsilon_insensitive import EpsilonInsensitive


@dataclass(frozen=True)
class SquaredEpsilonInsensitive(EpsilonInsensitive):
    softness = 0.5

    def bounds(self, y: Any) -> tuple[float, float]:
        return -math.inf, math.inf


LOSSES = {
    "epsilon_insensitive": EpsilonInsensitive,
    "squared_epsilon_insensitive": SquaredEpsilonInsensitive,
}


class LinearSVR(LinearRegressor):
    """Support vector regression with scikit-learn's parameters, and an unpenalised bias.

    The parameters that it shares with `LinearSVC` mean the same here.

    Attributes
    ----------
    coef_, intercept_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    gap_ : float
        An upper bound on `(objective - optimum) / objective`.
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a `y` of shape `(n,)`."""
        _options.one_of("loss", self.loss, *LOSSES)
        _options.one_of("dual", self.dual, "auto", True, False)
        _options.number("intercept_scaling", self.intercept_scaling)
        loss = LOSSES[self.loss](_options.number("epsilon", self.epsilon, zero_allowed=True))
        C = _options.number("C", self.C)
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        fit = fit_loss(self, loss, X, y, weight, C)
        self._set_model(Linear(fit.model.w, fit.model.b.reshape(1)))
        self.gap_, self.n_iter_ = float(fit.gap), int(fit.steps)
        if self.verbose:
            print(fit)
        warn_unless_converged(self, fit.status, fit.gap)
        return self
