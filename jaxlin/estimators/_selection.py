"""scikit-learn's splitters, scorers and metadata routing, for the shared search over strengths."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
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

from jaxlin import Fit, Linear, Status
from jaxlin._arrays.matrix import as_matrix
from jaxlin._core.data import Data
from jaxlin._verbs.scoring import REGRESSION, Scorer, accuracy, r2
from jaxlin._verbs.search import Search, Trial, search
from jaxlin._verbs.selection import Ties, score_lanes
from jaxlin.estimators._base import LinearClassifier, LinearEstimator, is_finite
from jaxlin.estimators._solving import solving, warn_unless_converged

# These give scikit-learn's scores for a whole grid at once. Its scorers take as long as the fits.
# The first of each is the default.
FOR_CLASSES = (accuracy,)
FOR_VALUES = r2, *REGRESSION
# These learn the classes from the rows, so each fold also gets a row of each, with no weight.
NEED_EVERY_CLASS = "neg_brier_score", "d2_brier_score", "d2_log_loss_score"


class Fold(NamedTuple):
    weight: np.ndarray
    """For training: zero on the other rows."""
    held_out: np.ndarray
    """The indices of the validation rows that have weight."""


class Metadata(NamedTuple):
    """The keywords for the splitter, and for the scorer."""

    split: dict[str, Any]
    score: dict[str, Any]

    def for_scoring(self, rows: np.ndarray, count: int) -> dict[str, Any]:
        """Metadata with an entry for each of `count` rows is split with the rows."""
        return {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == (count,) else value
            for name, value in self.score.items()
        }


class CrossValidated(LinearEstimator):
    """An estimator that passes metadata on to its `cv` and its `scoring`."""

    cv: Any
    scoring: Any
    # The splitter asks for the groups.
    __metadata_request__fit: ClassVar = {"groups": False}

    @property
    def _scoring(self) -> Any:
        return self.scoring

    def get_metadata_routing(self) -> MetadataRouter:
        """What `fit` takes for itself, and what its splitter and scorer ask for."""
        router = MetadataRouter(type(self).__name__).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        if self._scorer_has_requests():
            mapping = MethodMapping().add(caller="fit", callee="score")
            router.add(scorer=self._scoring, method_mapping=mapping)
        return router

    def _scorer_has_requests(self) -> bool:
        requests = get_routing_for_object(self._scoring).score.requests
        return any(request is not None for request in requests.values())

    def _route(self, weight: np.ndarray | None, groups: Any, others: dict[str, Any]) -> Metadata:
        weights = {} if weight is None else {"sample_weight": weight}
        if not get_config()["enable_metadata_routing"]:
            if others:
                raise ValueError(
                    f"Passing {', '.join(others)} on to cv or scoring is only supported if "
                    "enable_metadata_routing=True; set that with `sklearn.set_config`."
                )
            return Metadata({"groups": groups}, weights)
        asked = get_routing_for_object(self.cv).consumes("split", ["groups"])
        given = weights | others | ({"groups": groups} if asked and groups is not None else {})
        routed = process_routing(self, "fit", **given)
        score = routed["scorer"]["score"] if self._scorer_has_requests() else weights
        return Metadata({"groups": groups, **routed["splitter"]["split"]}, score)

    def _check_scoring(self) -> None:
        if not (self._scoring is None or isinstance(self._scoring, str) or callable(self._scoring)):
            raise ValueError(
                f"scoring is {self._scoring!r}; pass None, one scorer's name or a callable."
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
        solves: list[Callable[[np.ndarray, np.ndarray], Fit]],
        score: Callable[[Linear, np.ndarray], np.ndarray],
        folds: list[Fold],
        grid: np.ndarray,
        *,
        grows: bool,
        ties: Ties = "first",
        keep: Callable[[Fit], Any] = lambda fit: None,
    ) -> tuple[Search, int]:
        """Call each `solve(weight, grid)`, and `score(models, rows)`, in each fold.

        Also returns which solve won. The trials are `(folds, strengths, solves, ...)`, and the rest
        of the search is the winner's.
        """

        def trial(solve: Callable[..., Fit], fold: Fold, grid: np.ndarray) -> Trial:
            fit = solve(fold.weight, grid)
            return Trial(score(fit.model, fold.held_out), fit.status, fit.gap, keep(fit))

        def run(fold: Fold, grid: np.ndarray) -> Trial:
            trials = (trial(solve, fold, grid) for solve in solves)
            return jax.tree.map(lambda *parts: np.stack(parts, axis=1), *trials)

        found = search(run, folds, grid, ties=ties, grows=grows)
        if np.isnan(found.scores).all():
            raise ValueError("Every strength scored NaN. Use larger folds, or another scoring.")
        bests = found.best, np.arange(len(solves))
        status = found.trials.status[:, *bests].reshape(len(folds), len(solves), -1)
        failed = (status > Status.ONE_CLASS).any(axis=(0, 2)) | np.isnan(found.scores[bests])
        won = int(np.lexsort((found.best, -found.scores[bests], failed))[0])
        trials = found.trials._replace(status=found.status_to_report(default_grid=grows))
        parts = found.scores[:, won], found.best[won], found.lead[won]
        return Search(found.strengths, trials, *parts), won

    def _warn_unless_converged(self, found: Search, fit: Fit) -> None:
        status, gap = found.trials.status, found.trials.gap
        warn_unless_converged(self, np.append(status, fit.status), np.append(gap, fit.gap))

    def _scorer(
        self,
        probe: LinearEstimator,
        X: Any,
        y: np.ndarray,
        targets: np.ndarray,
        metadata: Metadata,
        *others: Scorer,
    ) -> Callable[[Linear, np.ndarray], np.ndarray]:
        """A function that scores models on some rows. `targets` is `y` as the solver takes it.

        `others` are more of jaxlin's scorers that suit the model.
        """
        labels = isinstance(probe, LinearClassifier)
        known = (FOR_CLASSES if labels else FOR_VALUES) + others
        built_in = next((one for one in known if self._scoring in (None, one.__name__)), None)
        scorer = check_scoring(probe, self._scoring)
        probe.n_features_in_ = X.shape[1]

        def score(models: Linear, rows: np.ndarray) -> np.ndarray:
            keywords = metadata.for_scoring(rows, len(y))
            if self._scoring in NEED_EVERY_CLASS:
                weight = keywords.get("sample_weight", np.ones(len(rows)))
                examples = np.unique(y, return_index=True)[1]
                keywords["sample_weight"] = np.append(weight, np.zeros(len(examples)))
                rows = np.append(rows, examples)
            held_out = X[rows]
            # For scikit-learn, R² of one row is undefined.
            if built_in is not None and (built_in is not r2 or len(rows) > 1):
                with solving(np.float64):
                    data = Data(
                        as_matrix(held_out), targets[rows], keywords.get("sample_weight"), True
                    )
                    wide = Linear(models.w.astype(float), models.b.astype(float))
                    return np.asarray(
                        score_lanes(built_in, wide, data, labels=labels, per_target=False)
                    )
            scores = np.full(len(models.w), np.nan)
            for lane, model in enumerate(map(Linear, models.w, models.b)):
                if is_finite(model):
                    probe._set_model(model)
                    scores[lane] = call_scorer(scorer, probe, held_out, y[rows], **keywords)
            return scores

        return score


def call_scorer(scorer: Callable[..., float], *arguments: Any, **keywords: Any) -> float:
    """Like `GridSearchCV`, score without the weights if the metric has no use for them."""
    try:
        return scorer(*arguments, **keywords)
    except TypeError as error:
        # A scorer's signature does not tell whether the metric inside it takes weights.
        if keywords.pop("sample_weight", None) is None or "sample_weight" not in str(error):
            raise
    return scorer(*arguments, **keywords)
