"""scikit-learn's `LogisticRegressionCV`, which solves each fold's grid as one path."""

import numbers
from functools import partial
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.metrics import check_scoring

from jaxlin import Fit, Linear, Penalty, losses
from jaxlin._verbs.grid import C_COUNT
from jaxlin._verbs.scoring import neg_log_loss, neg_softmax_log_loss
from jaxlin._verbs.search import Search
from jaxlin.estimators import _options
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._labels import class_factors, encode, weighted
from jaxlin.estimators._logistic import Logistic, loss_for, strengths
from jaxlin.estimators._logistic_regression import LogisticRegression
from jaxlin.estimators._selection import CrossValidated, call_scorer
from jaxlin.estimators._solving import default_Cs, shared, warn_unless_converged

DEFAULT_COUNT = 10
# scikit-learn's mark for a parameter that was not given.
UNSET = "warn"
LEGACY_BY_DEFAULT = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 10)


class LogisticRegressionCV(Logistic, CrossValidated):
    """Logistic regression that chooses its C and its L1 ratio, with scikit-learn's parameters.

    `Cs` is a grid, or the length of one from 1e-4 to 1e4, or None for one that follows the data's
    scale. The default score is accuracy. The other parameters are as in `LogisticRegression`.

    Attributes
    ----------
    C_, Cs_, alpha_, alphas_, l1_ratio_, l1_ratios_, scores_, coefs_paths_, n_iter_
        As in scikit-learn. Their shapes follow `use_legacy_attributes`, whose default is that of
        the installed version. The other attributes are those of `LogisticRegression`.
    """

    def __init__(
        self,
        *,
        Cs: Any = DEFAULT_COUNT,
        alphas: Any = None,
        l1_ratios: Any = UNSET,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = UNSET,
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | str = UNSET,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    @property
    def _scoring(self) -> Any:
        return _given(self.scoring)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Score the grid, then refit the best C, or without `refit` average each fold's best.

        `groups` goes to the splitter, and `params` are routed to it and to the scorer.
        """
        _options.one_of("penalty", self.penalty, "deprecated", "l2", "l1", "elasticnet")
        _options.one_of("use_legacy_attributes", self.use_legacy_attributes, True, False, UNSET)
        self._check_scoring()
        ratios, grid = self._check_options("l1_ratios", _given(self.l1_ratios)), self._grid()
        X, y, weight = training_data(self, X, y, sample_weight, regression=False)
        metadata, labels, data = self._route(weight, groups, params), encode(y, weight), shared(X)
        factors, loss = class_factors(labels, weight, self.class_weight), loss_for(labels)
        if automatic := grid is None:
            penalty = Penalty(l1_ratio=float(ratios.max()))
            both = weighted(weight, factors[labels.codes])
            grid = default_Cs(self, data, labels.positive, both, C_COUNT, loss, penalty)

        def solve(ratio: float, weight: Any, C: np.ndarray, init: Any = None) -> Fit:
            weight = weighted(weight, factors[labels.codes])
            return self._solve(data, labels, ratio, weight, C, init)

        folds, probe = self._make_folds(X, y, weight, metadata), LogisticRegression()
        # A scorer given by name takes the last class for the positive one, whatever its label.
        named = isinstance(self._scoring, str)
        probe.classes_ = np.arange(len(labels.classes)) if named else labels.classes
        truth, signs = labels.codes if named else y, np.where(labels.positive, 1.0, -1.0)
        log_loss = neg_log_loss if loss is losses.logistic else neg_softmax_log_loss
        score = self._scorer(probe, X, truth, signs, metadata, log_loss)
        solves: Any = [partial(solve, ratio) for ratio in ratios]
        found, won = self._search(
            solves, score, folds, grid, grows=automatic, keep=lambda fit: (fit.model, fit.steps)
        )
        if self.refit:
            chosen = np.full(len(folds), found.best), np.full(len(folds), won)
        else:
            scores = np.nan_to_num(found.trials.scores, nan=-np.inf).reshape(len(folds), -1)
            chosen = np.divmod(scores.argmax(axis=1), len(ratios))
        at, models = (np.arange(len(folds)), *chosen), found.trials.kept[0]
        mean = Linear(models.w[at].mean(axis=0), models.b[at].mean(axis=0))
        if self.refit:
            C, ratio = found.strengths[found.best], ratios[won]
            fit = solve(ratio, weight, np.array([C]), mean)
            self._set_fit(fit, labels)
            self._warn_unless_converged(found, fit)
        else:
            C, ratio = found.strengths[chosen[0]].mean(), ratios[chosen[1]].mean()
            self._set_model(mean)
            self.classes_, self.gap_ = labels.classes, float(found.trials.gap[at].max())
            warn_unless_converged(self, found.trials.status, found.trials.gap)
        self._set_search(found, float(C), float(ratio), ratios)
        if not automatic and np.isfinite(C) and self.coef_.any():
            found.warn_at_edge("Cs", "Cs=None")
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """By `scoring`, which gets the weights and `params` as it does in `fit`."""
        keywords = self._route(sample_weight, None, params).score
        scorer = check_scoring(self, self._scoring or "accuracy")
        return call_scorer(scorer, self, X, y, **keywords)

    def _grid(self) -> np.ndarray | None:
        if self.alphas is not None and not np.array_equal(self.Cs, DEFAULT_COUNT):
            raise ValueError("Cs and alphas are both given; pass only one of them.")
        name, given = ("Cs", self.Cs) if self.alphas is None else ("alphas", self.alphas)
        if isinstance(given, numbers.Integral):
            return np.logspace(-4, 4, _options.count(name, given))
        return None if given is None else strengths("Cs", self.Cs, "alphas", self.alphas)

    def _set_search(self, found: Search, C: float, ratio: float, ratios: np.ndarray) -> None:
        models, steps = found.trials.kept
        scores, steps = found.trials.scores, steps.reshape(found.trials.scores.shape)
        bias = [models.b[..., None]] if self.fit_intercept else []
        paths = np.concatenate([models.w, *bias], axis=-1)
        self.Cs_, self.alphas_, self.l1_ratios_ = found.strengths, 1 / found.strengths, ratios
        self.C_: Any = C
        self.l1_ratio_: Any = ratio
        legacy = self.use_legacy_attributes
        if LEGACY_BY_DEFAULT if legacy == UNSET else legacy:
            if _given(self.l1_ratios) is None:
                scores, steps, paths = (part[:, :, 0] for part in (scores, steps, paths))
            classes = self.classes_[-len(self.coef_) :]
            self.C_, self.l1_ratio_ = np.full(len(classes), C), np.full(len(classes), ratio)
            self.scores_: Any = {label: scores.copy() for label in classes}
            self.coefs_paths_: Any = dict(zip(classes, np.moveaxis(paths, -2, 0), strict=True))
            self.n_iter_ = steps[None]
        else:
            parts = (part.swapaxes(1, 2) for part in (scores, paths, steps))
            self.scores_, self.coefs_paths_, self.n_iter_ = parts
        self.alpha_ = 1 / self.C_


def _given(value: Any) -> Any:
    return None if isinstance(value, str) and value == UNSET else value
