"""scikit-learn's `RidgeCV`, over `ridge.cross_validate` and `ridge.fit`."""

from functools import partial
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring

from jaxlin import Fit
from jaxlin._core.data import Data, check_data
from jaxlin._verbs.cross_validate import select
from jaxlin._verbs.grid import default_alpha
from jaxlin._verbs.scoring import REGRESSION, neg_mean_squared_error, r2
from jaxlin._verbs.search import Search
from jaxlin.estimators import _least_squares, _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._ridge import Ridge
from jaxlin.estimators._selection import CrossValidated, Metadata, call_scorer
from jaxlin.estimators._solving import shared, solving, warn_unless_converged
from jaxlin.ridge._cross_validate import ridge_family
from jaxlin.ridge._leave_one_out import check_left_out, predict_left_out


class _Predicted(RegressorMixin, BaseEstimator):
    """Lets a scorer take predictions in the place of `X`."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


class RidgeCV(MultiOutputMixin, LinearRegressor, CrossValidated):
    """Ridge regression that chooses its alpha, with scikit-learn's parameters.

    `cv=None` is leave-one-out in closed form, scored by the mean squared error; any other `cv`
    is scored by R², as in scikit-learn. `alphas=None` picks a grid that follows the data's scale.
    `gcv_mode` cannot change the answer, and has no effect.

    Attributes
    ----------
    coef_, intercept_, alpha_, best_score_, cv_results_, n_features_in_, feature_names_in_
        As in scikit-learn.
    alphas_ : ndarray of shape (n_alphas,)
        The grid.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Score the grid, and keep the best fit to all rows.

        `groups` goes to the splitter, and `params` are routed to it and to the scorer.
        """
        self._check_options(groups)
        self.__dict__.pop("cv_results_", None)
        given = self.alphas is not None
        grid = _options.grid("alphas", self.alphas, zero_allowed=True) if given else None
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        if (X.shape[0] if weight is None else np.count_nonzero(weight)) < 2:
            raise ValueError("X has 1 sample with weight; cross-validation needs at least two.")
        metadata = self._route(weight, groups, params)
        if self.cv is None:
            found, fit = self._leave_one_out(X, y, weight, grid, metadata)
        else:
            found, fit = self._by_folds(X, y, weight, grid, metadata)
        self._set_model(_least_squares.flatten_single_target(fit.model))
        self.alphas_ = np.array(found.strengths, np.float64) if grid is None else grid
        self.alpha_ = self.alphas_[found.best]
        scores = np.array(found.scores, np.float64)
        if self.cv is None and self.scoring is None and weight is not None:
            # scikit-learn divides the weighted squares by the number of rows, not by the weight.
            scores *= weight.mean()
        self.best_score_ = np.take_along_axis(scores, np.array(found.best)[None], axis=0)[0]
        if given:
            found.warn_at_edge("alphas", "None")
        return self

    def _check_options(self, groups: Any) -> None:
        _options.one_of("gcv_mode", self.gcv_mode, None, "auto", "svd", "eigen")
        self._check_scoring()
        for name in "alpha_per_target", "store_cv_results":
            if self.cv is not None and getattr(self, name):
                raise ValueError(f"{name}=True needs leave-one-out; pass cv=None.")
        if self.cv is None and groups is not None:
            raise ValueError("Leave-one-out cannot use groups; pass a cv such as GroupKFold().")

    def _leave_one_out(
        self, X: Any, y: np.ndarray, weight: Any, grid: Any, metadata: Metadata
    ) -> tuple[Search, Fit]:
        per_target, intercept = bool(self.alpha_per_target) and y.size > len(y), self.fit_intercept
        name = neg_mean_squared_error.__name__ if self.scoring is None else self.scoring
        scorer = check_scoring(self, name)
        built_in = next((one for one in REGRESSION if one.__name__ == name), None)
        rows = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        keywords = metadata.for_scoring(rows, len(y))
        stored: dict[float, np.ndarray] = {}

        def score(predictions: np.ndarray, y: np.ndarray) -> Any:
            if per_target and y.ndim == 2:
                return [score(*one) for one in zip(predictions.T, y.T, strict=True)]
            if not np.isfinite(predictions).all():
                return np.nan
            return call_scorer(scorer, _Predicted(), predictions, y, **keywords)

        def score_predictions(data: Data, grid: Any) -> tuple[Fit, Any]:
            fits, predictions = jax.device_get(predict_left_out(intercept, data, grid))
            if self.store_cv_results:
                stored.update(zip(np.asarray(grid).tolist(), predictions, strict=True))
            return fits, np.array([[score(lane[rows], y[rows]) for lane in predictions]], X.dtype)

        with solving(X.dtype):
            data = check_data(X, y, weight, labels=False)
            check_left_out(data, "cv=5")
            family = ridge_family(data, intercept, built_in or r2, per_target, None)
            if built_in is None or self.store_cv_results:
                family = family._replace(leave_one_out=score_predictions)
            found, fit = jax.device_get(
                select(family, data, grid, None, built_in or r2, per_target)
            )
        if np.isnan(found.scores).all(axis=0).any():
            raise ValueError("Leave-one-out has no score for any of the alphas; pass larger ones.")
        if self.store_cv_results:
            predictions = np.stack([stored[alpha] for alpha in found.strengths.tolist()], axis=-1)
            self.cv_results_ = self._results(predictions, y, weight)
        warn_unless_converged(self, fit.status, fit.gap)
        return found, fit

    def _results(self, predictions: np.ndarray, y: np.ndarray, weight: Any) -> np.ndarray:
        """By row, target and alpha: weighted squared errors, or with a scorer the predictions."""
        weight = np.expand_dims(np.ones(len(y)) if weight is None else weight, (1, 2)[: y.ndim])
        if self.scoring is not None:
            return np.where(weight > 0, predictions, np.nan)
        errors = np.where(weight > 0, y[..., None] - predictions, 0)
        return (weight * errors**2).astype(predictions.dtype)

    def _by_folds(
        self, X: Any, y: np.ndarray, weight: Any, grid: Any, metadata: Metadata
    ) -> tuple[Search, Fit]:
        folds, matrix, grows = self._make_folds(X, y, weight, metadata), shared(X), grid is None
        with solving(X.dtype):
            data = check_data(matrix, y, weight, labels=False)
            if grows:
                grid = np.array(default_alpha(data, self.fit_intercept), np.float64)
        solve = partial(_least_squares.solve, matrix, y, fit_intercept=self.fit_intercept)
        score = self._scorer(Ridge(), X, y, y, metadata)
        found, _ = self._search([solve], score, folds, grid, grows=grows)
        fit = solve(weight, found.strengths[found.best])
        self._warn_unless_converged(found, fit)
        return found, fit
