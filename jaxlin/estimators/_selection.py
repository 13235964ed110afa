"""Cross-validation by scikit-learn's splitters and scorers, with folds as weights on one `X`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from jaxlin import Fit, GridEdgeWarning, Linear
from jaxlin._core.result import warn_caller
from jaxlin._verbs.selection import best_lanes, is_at_edge
from jaxlin.estimators._base import LinearEstimator


class Fold(NamedTuple):
    weight: np.ndarray
    """For training: zero on the other rows."""
    held_out: np.ndarray
    """The indices of the validation rows that have weight."""


def make_folds(
    cv: Any, X: np.ndarray, y: np.ndarray, weight: Any, groups: Any, *, classifier: bool
) -> list[Fold]:
    rows = np.arange(X.shape[0])
    weight = np.ones(X.shape[0]) if weight is None else weight
    folds = []
    for train, test in check_cv(cv, y, classifier=classifier).split(X, y, groups):
        # Indexing `rows` accepts masks and negative indices too.
        train, test = rows[np.asarray(train)], rows[np.asarray(test)]
        fold = Fold(weight * np.bincount(train, minlength=X.shape[0]), test[weight[test] > 0])
        if fold.weight.any() and fold.held_out.size:
            folds.append(fold)
    if not folds:
        raise ValueError("cv gives no split with rows of positive weight on both of its sides.")
    return folds


def score_grid(
    probe: LinearEstimator, scoring: Any, models: Linear, X: np.ndarray, y: np.ndarray, weight: Any
) -> np.ndarray:
    """A scikit-learn scorer's verdict on each of `models`, which `probe` presents to it in turn."""
    scorer = check_scoring(probe, scoring)
    probe.n_features_in_ = X.shape[1]
    scores = []
    for w, b in zip(models.w, models.b, strict=True):
        probe._set_model(Linear(w, b))
        scores.append(_weighted(scorer, probe, X, y, weight=weight))
    return np.array(scores, np.float64)


def _weighted(scorer: Callable[..., float], *arguments: Any, weight: Any) -> float:
    """Like `GridSearchCV`, score without the weights if the metric has no use for them."""
    if weight is not None:
        try:
            return scorer(*arguments, sample_weight=weight)
        except TypeError as error:
            # A scorer's signature does not tell whether the metric inside it takes weights.
            if "sample_weight" not in str(error):
                raise
    return scorer(*arguments)


def check_scoring_option(scoring: Any) -> None:
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring is {scoring!r}; pass None, one scorer's name or a callable.")


def stack(fits: list[Fit]) -> Fit:
    """The folds' fits, with a leading axis for the folds."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *fits)


def choose(scores: np.ndarray, status: Any) -> int:
    """The first best of the strengths that converged in every fold. `status` is `(F, K, ...)`."""
    scored = ~np.isnan(scores)
    if not scored.any():
        raise ValueError("Every strength scored NaN. Use larger folds, or another scoring.")
    return int(np.argmax(best_lanes(scores, status) & scored))


def warn_at_edge(name: str, grid: np.ndarray, scores: np.ndarray, best: Any, remedy: str) -> None:
    """Warn unless a strength inside the grid does as well as `best`. `scores` is `(K, *T)`."""
    if is_at_edge(grid, scores >= best):
        warn_caller(
            f"The best value is at the edge of {name}. Extend the grid, or pass {remedy} for one "
            "that follows the data's scale.",
            GridEdgeWarning,
        )
