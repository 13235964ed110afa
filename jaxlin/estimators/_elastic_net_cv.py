"""scikit-learn's `ElasticNetCV` and `LassoCV`, which solve each fold's grid as one path."""

import numbers
from functools import partial
from typing import Any, Self

import numpy as np

from jaxlin import Fit, Penalty
from jaxlin._core.data import check_data
from jaxlin._verbs.grid import default_alpha
from jaxlin.estimators import _options
from jaxlin.estimators._elastic_net import ElasticNet, Selecting
from jaxlin.estimators._inputs import training_data
from jaxlin.estimators._selection import CrossValidated
from jaxlin.estimators._solving import shared, solving, total_weight


class ElasticNetCV(Selecting, CrossValidated):
    """The elastic net that chooses its alpha, and its `l1_ratio` from a list, by squared error.

    `alphas` is a grid, or the length of one that falls by the factor `eps` from where `coef_`
    leaves zero, or None for one that follows every column's scale. The other parameters are
    scikit-learn's, and act as in `ElasticNet`.

    Attributes
    ----------
    alpha_, alphas_, l1_ratio_, mse_path_
        As in scikit-learn. The other attributes describe the `ElasticNet` fit to all rows.
    """

    _scoring = "neg_mean_squared_error"

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Score the grid for each ratio, and refit the best pair to all rows.

        `groups` goes to the splitter, and `params` are routed to it.
        """
        self._check_options()
        ratios, grows = _options.ratios("l1_ratio", self.l1_ratio), self.alphas is None
        X, y, weight = training_data(self, X, y, sample_weight, regression=True)
        metadata, data = self._route(weight, groups, params), shared(X)
        # A grid from the data is of the L1 term's weight, so each ratio starts at zero.
        if grows or isinstance(self.alphas, numbers.Integral):
            if not ratios.all():
                raise ValueError("No alpha makes coef_ zero at l1_ratio=0; pass a grid of alphas.")
            grid, units = self._default_grid(data, y, weight), ratios
        else:
            grid = np.sort(_options.grid("alphas", self.alphas, zero_allowed=True))
            units = np.ones(1)

        def solve(ratio: float, unit: float, weight: Any, grid: np.ndarray) -> Fit:
            return self._solve(data, y, ratio, weight, grid / unit)

        pairs = np.column_stack(np.broadcast_arrays(ratios, units))
        solves: Any = [partial(solve, *pair) for pair in pairs]
        folds = self._make_folds(X, y, weight, metadata)
        score = self._scorer(ElasticNet(), X, y, y, metadata)
        found, won = self._search(solves, score, folds, grid, grows=grows, ties="largest")
        fit = solves[won](weight, found.strengths[[found.best]])
        self._set_fit(fit, total_weight(X, weight))
        self.l1_ratio_ = float(ratios[won])
        self.alpha_ = float(found.strengths[found.best] / pairs[won, 1])
        alphas = found.strengths[::-1] / units[:, None]
        self.alphas_ = alphas[0] if len(units) == 1 else alphas
        self.mse_path_ = np.squeeze(-found.trials.scores[:, ::-1].T)
        if self.verbose:
            print(fit)
        self._warn_unless_converged(found, fit)
        if not grows and self.coef_.any():
            found.warn_at_edge("alphas", "alphas=None")
        return self

    def _default_grid(self, X: Any, y: np.ndarray, weight: Any) -> np.ndarray:
        """The lasso's, ascending."""
        penalty = Penalty(l1_ratio=1.0, nonnegative=self.positive)
        with solving(X.dtype):
            data = check_data(X, y, weight, labels=False, penalty=penalty)
            grid = np.array(default_alpha(data, self.fit_intercept), np.float64)
        grid /= total_weight(X, weight)
        if self.alphas is None:
            return grid
        count, eps = _options.count("alphas", self.alphas), _options.number("eps", self.eps)
        return np.sort(grid[-1] * np.geomspace(1, eps, count))


class LassoCV(ElasticNetCV):
    """`ElasticNetCV` with `l1_ratio=1`."""

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        super().__init__(
            l1_ratio=1.0,
            eps=eps,
            alphas=alphas,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            tol=tol,
            cv=cv,
            copy_X=copy_X,
            verbose=verbose,
            n_jobs=n_jobs,
            positive=positive,
            random_state=random_state,
            selection=selection,
        )
