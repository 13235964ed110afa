"""scikit-learn's splitters, scorers and metadata routing, for the shared search over strengths."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from jaxlin import Fit, Linear
from jaxlin._arrays.matrix import as_matrix
from jaxlin._core.data import Data
from jaxlin._verbs.scoring import REGRESSION, accuracy, r2
from jaxlin._verbs.search import Search, Trial, search
from jaxlin._verbs.selection import score_lanes
from jaxlin.estimators._base import LinearClassifier, LinearEstimator
from jaxlin.estimators._solving import solving

# These give scikit-learn's scores for a whole grid at once. Its scorers take as long as the fits.
# The first of each is the default.
FOR_CLASSES = (accuracy,)
FOR_VALUES = r2, *REGRESSION


class Fold(NamedTuple):
    weight: np.ndarray
    """For training: zero on the other rows."""
    held_out: np.ndarray
    """The indices of the validation rows that have weight."""


class Metadata(NamedTuple):
    """The keywords for the splitter, and for the scorer."""

    split: dict[str, Any]
    score: dict[str, Any]


class CrossValidated(LinearEstimator):
    """An estimator that passes metadata on to its `cv` and its `scoring`."""

    cv: Any
    scoring: Any
    # The splitter asks for the groups.
    __metadata_request__fit: ClassVar = {"groups": False}

    def get_metadata_routing(self) -> MetadataRouter:
        """What `fit` takes for itself, and what its splitter and scorer ask for."""
        router = MetadataRouter(type(self).__name__).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        if self._scorer_has_requests():
            mapping = MethodMapping().add(caller="fit", callee="score")
            router.add(scorer=self.scoring, method_mapping=mapping)
        return router

    def _scorer_has_requests(self) -> bool:
        requests = get_routing_for_object(self.scoring).score.requests
        return any(request is not None for request in requests.values())

    def _route(self, weight: np.ndarray | None, groups: Any, others: dict[str, Any]) -> Metadata:
        weights = {} if weight is None else {"sample_weight": weight}
        if not get_config()["enable_metadata_routing"]:
            if others:
                raise TypeError(
                    f"fit takes {', '.join(others)} only to route to cv or scoring; call "
                    "`sklearn.set_config(enable_metadata_routing=True)` first."
                )
            return Metadata({"groups": groups}, weights)
        asked = get_routing_for_object(self.cv).consumes("split", ["groups"])
        given = weights | others | ({"groups": groups} if asked and groups is not None else {})
        routed = process_routing(self, "fit", **given)
        score = routed["scorer"]["score"] if self._scorer_has_requests() else weights
        return Metadata({"groups": groups, **routed["splitter"]["split"]}, score)

    def _check_scoring(self) -> None:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(
                f"scoring is {self.scoring!r}; pass None, one scorer's name or a callable."
            )

    def _make_folds(self, X: Any, y: np.ndarray, weight: Any, metadata: Metadata) -> list[Fold]:
        rows = np.arange(len(y))
        weight = np.ones(len(y)) if weight is None else weight
        splitter = check_cv(self.cv, y, classifier=isinstance(self, LinearClassifier))
        folds = []
        for train, test in splitter.split(X, y, **metadata.split):
            # Indexing `rows` accepts masks and negative indices too.
            train, test = rows[np.asarray(train)], rows[np.asarray(test)]
            fold = Fold(weight * np.bincount(train, minlength=len(y)), test[weight[test] > 0])
            if fold.weight.any() and fold.held_out.size:
                folds.append(fold)
        if not folds:
            raise ValueError("cv gives no split with rows of positive weight on both of its sides.")
        return folds

    def _search(
        self,
        solve: Callable[[np.ndarray, np.ndarray], Fit],
        score: Callable[[Linear, np.ndarray], np.ndarray],
        folds: list[Fold],
        grid: np.ndarray,
        *,
        grows: bool,
    ) -> Search:
        """Call `solve(weight, grid)` and `score(models, rows)` in each fold. Keeps the models."""

        def run(fold: Fold, grid: np.ndarray) -> Trial:
            fit = solve(fold.weight, grid)
            return Trial(score(fit.model, fold.held_out), fit.status, fit.gap, fit.model)

        found = search(run, folds, grid, ties="first", grows=grows)
        if np.isnan(found.scores).all():
            raise ValueError("Every strength scored NaN. Use larger folds, or another scoring.")
        return found

    def _scorer(
        self, probe: LinearEstimator, X: Any, y: np.ndarray, targets: np.ndarray, metadata: Metadata
    ) -> Callable[[Linear, np.ndarray], np.ndarray]:
        """A function that scores models on some rows. `targets` is `y` as the solver takes it."""
        labels = isinstance(probe, LinearClassifier)
        known = FOR_CLASSES if labels else FOR_VALUES
        built_in = next((one for one in known if self.scoring in (None, one.__name__)), None)
        scorer = check_scoring(probe, self.scoring)
        probe.n_features_in_ = X.shape[1]

        def score(models: Linear, rows: np.ndarray) -> np.ndarray:
            keywords = {name: _take(value, rows, len(y)) for name, value in metadata.score.items()}
            held_out = X[rows]
            # For scikit-learn, R² of one row is undefined.
            if built_in is not None and len(rows) > 1:
                with solving(np.float64):
                    data = Data(
                        as_matrix(held_out), targets[rows], keywords.get("sample_weight"), True
                    )
                    wide = Linear(models.w.astype(float), models.b.astype(float))
                    return np.asarray(
                        score_lanes(built_in, wide, data, labels=labels, per_target=False)
                    )
            scores = []
            for w, b in zip(models.w, models.b, strict=True):
                probe._set_model(Linear(w, b))
                scores.append(_call(scorer, probe, held_out, y[rows], **keywords))
            return np.array(scores, np.float64)

        return score


def _take(value: Any, rows: np.ndarray, count: int) -> Any:
    """Metadata with an entry for each row is split with the rows."""
    return np.asarray(value)[rows] if np.shape(value)[:1] == (count,) else value


def _call(scorer: Callable[..., float], *arguments: Any, **keywords: Any) -> float:
    """Like `GridSearchCV`, score without the weights if the metric has no use for them."""
    try:
        return scorer(*arguments, **keywords)
    except TypeError as error:
        # A scorer's signature does not tell whether the metric inside it takes weights.
        if keywords.pop("sample_weight", None) is None or "sample_weight" not in str(error):
            raise
    return scorer(*arguments, **keywords)
