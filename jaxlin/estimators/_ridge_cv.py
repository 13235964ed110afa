"""scikit-learn's `RidgeCV`, over `ridge.cross_validate` and `ridge.fit`."""

from functools import partial
from typing import Any, Self

import jax
import numpy as np

from jaxlin import Fit
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import check_data
from jaxlin._verbs.cross_validate import select
from jaxlin._verbs.grid import default_alpha
from jaxlin._verbs.scoring import REGRESSION, neg_mean_squared_error
from jaxlin._verbs.search import Search
from jaxlin.estimators import _least_squares, _options
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._ridge import Ridge
from jaxlin.estimators._selection import CrossValidated, Metadata
from jaxlin.estimators._solving import shared, solving, warn_unless_converged
from jaxlin.ridge._cross_validate import ridge_family

LEAVE_ONE_OUT_SCORING = {None: neg_mean_squared_error} | {
    scorer.__name__: scorer for scorer in REGRESSION
}


class RidgeCV(LinearRegressor, CrossValidated):
    """Ridge regression that chooses its alpha, with scikit-learn's parameters.

    `cv=None` is leave-one-out in closed form, scored by the mean squared error; any other `cv`
    is scored by R², as in scikit-learn. `alphas=None` picks a grid that follows the data's scale.
    `gcv_mode` cannot change the answer, and has no effect.

    Attributes
    ----------
    coef_, intercept_, alpha_, best_score_, n_features_in_, feature_names_in_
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
        given = self.alphas is not None
        grid = _options.grid("alphas", self.alphas, zero_allowed=True) if given else None
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        if (X.shape[0] if weight is None else np.count_nonzero(weight)) < 2:
            raise ValueError("X has 1 sample with weight; cross-validation needs at least two.")
        metadata = self._route(weight, groups, params)
        if self.cv is None:
            found, fit = self._leave_one_out(X, y, weight, grid)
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
        if self.store_cv_results:
            raise _options.unsupported("store_cv_results=True", "Use scikit-learn's RidgeCV.")
        if self.cv is not None and self.alpha_per_target:
            raise ValueError("alpha_per_target=True needs leave-one-out; pass cv=None.")
        if self.cv is None and groups is not None:
            raise ValueError("Leave-one-out cannot use groups; pass a cv such as GroupKFold().")
        if self.cv is None and self.scoring not in list(LEAVE_ONE_OUT_SCORING):
            raise _options.unsupported(
                f"scoring={self.scoring!r} with leave-one-out",
                f"Use one of {list(LEAVE_ONE_OUT_SCORING)}, or pass cv=5, which takes any scorer.",
            )

    def _leave_one_out(self, X: Any, y: np.ndarray, weight: Any, grid: Any) -> tuple[Search, Fit]:
        per_target = bool(self.alpha_per_target) and y.size > len(y)
        with solving(X.dtype):
            data = check_data(X, y, weight, labels=False)
            if is_matrix_free(data.X):
                raise ValueError(f"X has shape {X.shape}, too large for leave-one-out; pass cv=5.")
            scorer = LEAVE_ONE_OUT_SCORING[self.scoring]
            family = ridge_family(data, self.fit_intercept, scorer, per_target, None)
            found, fit = jax.device_get(select(family, data, grid, None, scorer, per_target))
        if np.isnan(found.scores).all(axis=0).any():
            raise ValueError("Leave-one-out has no score for any of the alphas; pass larger ones.")
        warn_unless_converged(self, fit.status, fit.gap)
        return found, fit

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
        found = self._search(solve, score, folds, grid, grows=grows)
        fit = solve(weight, found.strengths[found.best])
        status, gap = found.status_to_report(default_grid=grows), found.trials.gap
        warn_unless_converged(self, np.append(status, fit.status), np.append(gap, fit.gap))
        return found, fit
