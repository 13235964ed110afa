"""A `LinearSVC` that chooses its own C, over one `svm.fit` of the whole grid in each fold."""

import numbers
from functools import partial
from typing import Any, Self

import numpy as np

from jaxlin import losses
from jaxlin.estimators import _options
from jaxlin.estimators._calibration import calibrate
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._labels import encode
from jaxlin.estimators._linear_svc import LinearSVC
from jaxlin.estimators._selection import CrossValidated
from jaxlin.estimators._solving import default_Cs, shared
from jaxlin.estimators._svm import SVM


class LinearSVCCV(SVM, CrossValidated):
    """`GridSearchCV(LinearSVC(), {"C": Cs})` in one estimator, with calibrated probabilities.

    `Cs` is a grid of scikit-learn's C, or the length of one that follows the data's scale and
    grows if its edge wins. `cv` and `scoring` are as in `GridSearchCV`: by default five stratified
    folds, and accuracy. The other parameters are `LinearSVC`'s. All classes share one C.

    Attributes
    ----------
    C_ : float
        The best C. The other attributes of `LinearSVC` describe the fit to all rows at it.
    Cs_ : ndarray of shape (n_Cs,)
        The grid.
    scores_ : ndarray of shape (n_folds, n_Cs)
        The held-out scores.
    best_score_ : float
        Their mean at `C_`.
    calibration_ : tuple of a slope and an ndarray of shape (n_classes,)
        `predict_proba` is the softmax of the slope times the scores, plus these offsets.
    """

    def __init__(
        self,
        Cs: Any = 10,
        *,
        cv: Any = None,
        scoring: Any = None,
        loss: str = "squared_hinge",
        tol: float = 1e-4,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.Cs = Cs
        self.cv = cv
        self.scoring = scoring
        self.loss = loss
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Score the grid, refit the best C and calibrate it.

        `groups` goes to the splitter, and `params` are routed to it and to the scorer.
        """
        self._check_scoring()
        X, y, weight = training_data(self, X, y, sample_weight, regression=False)
        metadata, labels, data = self._route(weight, groups, params), encode(y, weight), shared(X)
        automatic = isinstance(self.Cs, numbers.Integral)
        if automatic:
            count = _options.count("Cs", self.Cs)
            grid = default_Cs(self, data, labels.positive, weight, count, losses.hinge)
        else:
            grid = _options.grid("Cs", self.Cs, zero_allowed=False)
        folds, probe = self._make_folds(X, y, weight, metadata), LinearSVC()
        probe.classes_ = labels.classes
        score = self._scorer(probe, X, y, np.where(labels.positive, 1.0, -1.0), metadata)
        solve = partial(self._solve, data, labels)
        found, _ = self._search(
            [solve], score, folds, grid, grows=automatic, keep=lambda fit: fit.model
        )
        best, models = found.best, found.trials.kept

        fit = solve(weight, found.strengths[[best]])
        self._set_fit(fit, labels)
        self.Cs_, self.C_ = found.strengths, float(found.strengths[best])
        self.scores_, self.best_score_ = found.trials.scores[..., 0], float(found.scores[best])
        unseen = [
            X[fold.held_out] @ w.T + b
            for fold, w, b in zip(folds, models.w[:, best, 0], models.b[:, best, 0], strict=True)
        ]
        rows = np.concatenate([fold.held_out for fold in folds])
        weight = np.ones(len(rows)) if weight is None else weight[rows]
        self.calibration_ = calibrate(np.concatenate(unseen), labels.codes[rows], weight)

        self._warn_unless_converged(found, fit)
        if not automatic:
            found.warn_at_edge("Cs", "an integer")
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, `(n, classes)`, calibrated on the out-of-fold scores at `C_`."""
        scores = self._scores(X)
        return self.calibration_.probabilities(scores)
