"""A `LinearSVC` that chooses its own C, over one `svm.fit` of the whole grid in each fold."""

import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxlin import Linear
from jaxlin._core.data import check_data
from jaxlin.estimators import _options, _selection
from jaxlin.estimators._base import winners
from jaxlin.estimators._calibration import calibrate
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._linear_svc import LinearSVC
from jaxlin.estimators._one_vs_rest import Labels, OneVsRestSVM, encode
from jaxlin.estimators._padding import Padded, pad
from jaxlin.estimators._solving import on_device, solving, warn_unless_converged
from jaxlin.svm._cross_validate import default_grid


class LinearSVCCV(OneVsRestSVM):
    """`GridSearchCV(LinearSVC(), {"C": Cs})` in one estimator, with calibrated probabilities.

    `Cs` is a grid of scikit-learn's C, or the length of one that follows the data's scale. `cv`
    and `scoring` are as in `GridSearchCV`: by default five stratified folds, and accuracy. The
    other parameters are `LinearSVC`'s. All classes share one C.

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Score the grid, refit the best C and calibrate it. `groups` goes to the splitter."""
        self._check_solver_options()
        _selection.check_scoring_option(self.scoring)
        X, y, weight = training_data(self, X, y, sample_weight, regression=False)
        labels = encode(y, weight)
        data = on_device(pad(X))
        automatic = isinstance(self.Cs, numbers.Integral)
        if automatic:
            grid = _default_grid(data, weight, _options.count("Cs", self.Cs), self.fit_intercept)
        else:
            grid = _options.grid("Cs", self.Cs, zero_allowed=False)
        folds = _selection.make_folds(self.cv, X, y, weight, groups, classifier=True)

        # Warning filters are global, so they are saved and restored outside the threads.
        with solving(X.dtype):
            trials = _selection.stack(
                [replace(self._solve(data, labels, fold.weight, grid), dual=None) for fold in folds]
            )
        models = [Linear(w, b) for w, b in zip(trials.model.w, trials.model.b, strict=True)]
        held_out = [fold.held_out for fold in folds]
        scores = np.array(
            [
                self._score_grid(lanes, X, labels, weight, rows)
                for lanes, rows in zip(models, held_out, strict=True)
            ]
        )
        means = scores.mean(axis=0)
        best = _selection.choose(means, trials.status)

        # Weights and a grid of the same length reuse the folds' program; repeats cost a step each.
        weight = np.ones(X.shape[0]) if weight is None else weight
        fit = self._solve(data, labels, weight, np.full_like(grid, grid[best]))
        self._set_fit(fit, labels)
        self.Cs_, self.C_ = grid, float(grid[best])
        self.scores_, self.best_score_ = scores, float(means[best])
        unseen = [
            X[rows] @ lanes.w[best].T + lanes.b[best]
            for lanes, rows in zip(models, held_out, strict=True)
        ]
        rows = np.concatenate(held_out)
        self.calibration_ = calibrate(np.concatenate(unseen), labels.codes[rows], weight[rows])

        warn_unless_converged(
            self, np.append(trials.status, fit.status[0]), np.append(trials.gap, fit.gap[0])
        )
        if not automatic:
            _selection.warn_at_edge("Cs", grid, means, means[best], "an integer")
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, `(n, classes)`, calibrated on the out-of-fold scores at `C_`."""
        scores = self._scores(X)
        return self.calibration_.probabilities(scores)

    def _score_grid(
        self, models: Linear, X: np.ndarray, labels: Labels, weight: Any, rows: np.ndarray
    ) -> np.ndarray:
        X, codes, weight = X[rows], labels.codes[rows], None if weight is None else weight[rows]
        if self.scoring in (None, "accuracy"):
            # One product for the whole grid: a scorer's checks can take as long as the fits.
            scores = (X @ models.w.reshape(-1, X.shape[1]).T).reshape(-1, *models.lanes) + models.b
            return np.average(winners(scores) == codes[:, None], axis=0, weights=weight)
        probe = LinearSVC()
        probe.classes_ = labels.classes
        return _selection.score_grid(probe, self.scoring, models, X, labels.classes[codes], weight)


def _default_grid(data: Padded, weight: Any, size: int, centred: bool) -> np.ndarray:
    """The range of `svm.cross_validate`, in scikit-learn's C."""
    with solving(data.X.dtype):
        checked = check_data(data.X, np.ones(len(data.X)), data.weights(weight), labels=True)
        ends = np.array(default_grid(checked, centred), np.float64)
    return np.geomspace(ends[0], ends[-1], size) / (data.rows if weight is None else weight.sum())
