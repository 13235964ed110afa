"""scikit-learn's `RidgeCV`, over `ridge.cross_validate` and `ridge.fit`."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import Fit, ridge
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import check_data
from jaxlin.estimators import _least_squares, _options, _selection
from jaxlin.estimators._base import LinearRegressor
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._padding import Padded, pad
from jaxlin.estimators._ridge import Ridge
from jaxlin.estimators._solving import on_device, solving, to_host, warn_unless_converged
from jaxlin.ridge._cross_validate import default_grid


def _neg_root_mean_squared_error(scores: Any, y: Any, weight: Any) -> Any:
    squares = weight * jnp.where(weight > 0, y - scores, 0) ** 2
    return -((squares.sum(axis=0) / weight.sum(axis=0)) ** 0.5).mean()


LEAVE_ONE_OUT_SCORING: dict[str | None, Any] = {
    None: "neg_mean_squared_error",
    "neg_mean_squared_error": "neg_mean_squared_error",
    "neg_root_mean_squared_error": _neg_root_mean_squared_error,
    "neg_mean_absolute_error": "neg_mean_absolute_error",
    "r2": "r2",
}


class Search(NamedTuple):
    grid: np.ndarray
    scores: np.ndarray
    """`(K,)`, or `(K, T)` for an alpha by target."""
    best: Any
    fit: Fit
    status: Any
    """With `gap`, of every fit whose failure deserves a warning."""
    gap: Any


class RidgeCV(LinearRegressor):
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Score the grid, and keep the best fit to all rows. `groups` goes to the splitter."""
        self._check_options(groups)
        given = self.alphas is not None
        grid = _options.grid("alphas", self.alphas, zero_allowed=True) if given else None
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        if (X.shape[0] if weight is None else np.count_nonzero(weight)) < 2:
            raise ValueError("X has 1 sample with weight; cross-validation needs at least two.")
        if self.cv is None:
            search = self._leave_one_out(pad(X), y, weight, grid, self.scoring)
        else:
            search = self._by_folds(X, y, weight, grid, groups)
        best_score = np.take_along_axis(search.scores, np.array(search.best)[None], axis=0)[0]
        self._set_model(_least_squares.flatten_single_target(search.fit.model))
        self.alphas_, self.alpha_ = search.grid, search.grid[search.best]
        self.best_score_ = best_score
        warn_unless_converged(self, search.status, search.gap)
        if given:
            _selection.warn_at_edge("alphas", search.grid, search.scores, best_score, "None")
        return self

    def _check_options(self, groups: Any) -> None:
        _options.one_of("gcv_mode", self.gcv_mode, None, "auto", "svd", "eigen")
        _selection.check_scoring_option(self.scoring)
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

    def _leave_one_out(
        self, data: Padded, y: np.ndarray, weight: Any, grid: Any, scoring: str | None
    ) -> Search:
        if is_matrix_free(data.X):
            raise ValueError(f"X has shape {data.X.shape}, too large for leave-one-out; pass cv=5.")
        with solving(data.X.dtype):
            result = ridge.cross_validate(
                data.X,
                data.by_row(y),
                grid,
                scoring=LEAVE_ONE_OUT_SCORING[scoring],
                per_target=bool(self.alpha_per_target) and y.size > len(y),
                sample_weight=data.weights(weight),
                fit_intercept=self.fit_intercept,
            )
        scores, best = np.array(result.scores, np.float64), np.asarray(result.best_index)
        if np.isnan(scores).all(axis=0).any():
            raise ValueError("Leave-one-out has no score for any of the alphas; pass larger ones.")
        if scoring is None and weight is not None:
            # scikit-learn divides the weighted squares by the number of rows, not by the weight.
            scores *= weight.mean()
        fit = to_host(result.fit, data)
        grid = np.array(result.strengths, np.float64) if grid is None else grid
        return Search(grid, scores, best, fit, fit.status, fit.gap)

    def _by_folds(
        self, X: np.ndarray, y: np.ndarray, weight: Any, grid: Any, groups: Any
    ) -> Search:
        folds = _selection.make_folds(self.cv, X, y, weight, groups, classifier=False)
        data = on_device(pad(X))
        if grid is None:
            with solving(X.dtype):
                checked = check_data(data.X, data.by_row(y), data.weights(weight), labels=False)
                grid = np.array(default_grid(checked, self.fit_intercept), np.float64)

        def solve(weight: np.ndarray) -> Fit:
            return _least_squares.solve(data, y, weight, grid, fit_intercept=self.fit_intercept)

        def score(fit: Fit, rows: np.ndarray) -> np.ndarray:
            held_out = X[rows], y[rows], None if weight is None else weight[rows]
            return _selection.score_grid(Ridge(), self.scoring, fit.model, *held_out)

        # The fit to all rows comes first, so that the solver is the one to name a bad cell.
        whole = solve(np.ones(X.shape[0]) if weight is None else weight)
        fits = [solve(fold.weight) for fold in folds]
        by_fold = [score(fit, fold.held_out) for fit, fold in zip(fits, folds, strict=True)]
        scores, trials = np.mean(by_fold, axis=0), _selection.stack([whole, *fits])
        best = _selection.choose(scores, trials.status)
        fit = jax.tree.map(lambda leaf: leaf[best], whole)
        return Search(grid, scores, best, fit, trials.status, trials.gap)
