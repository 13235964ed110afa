"""The options, the fit and the probabilities that the two logistic regressions share."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from scipy.special import log_softmax, softmax

from jaxlin import Fit, Linear, Penalty, losses
from jaxlin.estimators import _options
from jaxlin.estimators._base import LinearClassifier, Sparsifiable
from jaxlin.estimators._labels import Labels
from jaxlin.estimators._solving import fit_loss
from jaxlin.estimators._unpenalised import fit_unpenalised

SOLVERS = "auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"
RATIOS = {"l2": 0.0, "l1": 1.0, None: 0.0}


class Logistic(LinearClassifier, Sparsifiable):
    penalty: Any
    solver: str
    dual: bool
    verbose: int
    intercept_scaling: float

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, `(n, classes)`."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to 0."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _set_model(self, model: Linear) -> None:
        super()._set_model(model)
        self.intercept_ = np.array(model.b)

    def _check_options(self, name: str, given: Any) -> np.ndarray:
        """The L1 ratios, from the `given` ones and from `penalty`, their older spelling."""
        _options.one_of("solver", self.solver, *SOLVERS)
        _options.one_of("dual", self.dual, True, False)
        _options.number("intercept_scaling", self.intercept_scaling)
        if self.penalty != "deprecated":
            _options.one_of("penalty", self.penalty, "elasticnet", *RATIOS)
        if given is None and self.penalty == "elasticnet":
            raise ValueError(f"penalty='elasticnet' needs {name}; pass it, from 0 to 1.")
        ratios = _options.ratios(name, 0.0 if given is None else given)
        if self.penalty not in RATIOS:
            return ratios
        if not np.isin(ratios, (0, RATIOS[self.penalty])).all():
            raise ValueError(
                f"penalty={self.penalty!r} contradicts {name}={given!r}; leave one of them out."
            )
        return np.full_like(ratios, RATIOS[self.penalty])

    def _solve(
        self, X: Any, labels: Labels, ratio: float, weight: Any, C: np.ndarray, init: Any = None
    ) -> Fit:
        """Models `(K, T)` without duals, for a grid of scikit-learn's C that may hold infinity."""
        loss, bare = loss_for(labels), np.isinf(C)
        fits = []
        if not bare.all():
            if ratio and loss is not losses.logistic:
                raise _options.unsupported(
                    "an L1 penalty on more than two classes at once",
                    "Wrap the estimator in sklearn.multiclass.OneVsRestClassifier.",
                )
            options = {"penalty": Penalty(l1_ratio=float(ratio)), "init": init}
            fits.append(fit_loss(self, loss, X, labels.positive, weight, C[~bare], **options))
        if bare.any():
            fits.append(fit_unpenalised(self, loss, X, labels.positive, weight, int(bare.sum())))
        place = np.argsort(np.argsort(bare, kind="stable"))
        parts = (replace(fit, dual=None) for fit in fits)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[place], *parts)

    def _set_fit(self, fit: Fit, labels: Labels) -> None:
        """Keep the fit at the grid's first C."""
        self._set_model(Linear(fit.model.w[0], fit.model.b[0]))
        self.classes_, self.gap_ = labels.classes, float(fit.gap.max())
        if self.verbose:
            print(fit)


def loss_for(labels: Labels) -> losses.Loss:
    return losses.logistic if len(labels.classes) == 2 else losses.softmax


def strengths(name: str, Cs: Any, inverse_name: str, alphas: Any) -> np.ndarray:
    """A grid of C, from `alphas` if those are given: scikit-learn's name for `1 / C` since 1.10."""
    if alphas is None:
        return _options.grid(name, Cs, zero_allowed=False, infinity_allowed=True)
    with np.errstate(divide="ignore"):
        return 1 / _options.grid(inverse_name, alphas, zero_allowed=True)
