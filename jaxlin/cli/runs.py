"""One solver on each fold and on all rows, with the encoding fitted inside each fold."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlin import Fit, Status, svm
from jaxlin._arrays.device import computing_in
from jaxlin._arrays.running import runs_on_host
from jaxlin._verbs.folds import Folds
from jaxlin._verbs.search import Search, Trial, search
from jaxlin._verbs.selection import Ties
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.scores import known_scorers, score_rows
from jaxlin.cli.settings import Settings
from jaxlin.cli.solvers import STEPS, Solver
from jaxlin.files import limits
from jaxlin.files.predictor import Encoding

# Each thread holds a copy of the rows, and its solver's memory.
MOST_THREADS = 6


@dataclass(frozen=True)
class Run:
    """One solver's sweep, in NumPy arrays."""

    fit: Fit
    """The whole grid, fitted to all rows."""
    margin: np.ndarray | None
    fold_scores: np.ndarray
    """`(F, K)`."""
    scores: np.ndarray
    status: np.ndarray
    """`(F + 1, K, *T)`: the folds, then the fit to all rows."""
    also: dict[str, np.ndarray]
    """Mean scores that are shown, and choose nothing."""

    @property
    def score_errors(self) -> np.ndarray:
        """The standard error of the mean over the folds."""
        scores = np.ma.masked_invalid(self.fold_scores)
        return (scores.std(axis=0, ddof=1) / np.sqrt(scores.count(axis=0))).filled(np.nan)

    @property
    def converged(self) -> np.ndarray:
        return by_strength(self.status.max(axis=0)).max(axis=1) <= Status.ONE_CLASS


@dataclass(frozen=True)
class Job:
    name: str
    solver: Solver
    dataset: Dataset
    settings: Settings

    @property
    def on_host(self) -> bool:
        return self.name == "exact" and runs_on_host()

    def run(self, folds: list[Folds], grid: np.ndarray, *, grows: bool) -> tuple[Run, Search]:
        dataset, settings = self.dataset, self.settings
        everything, encoding = np.ones(len(dataset.y), bool), dataset.final_encoding
        # Logistic regression shows its accuracy beside its log loss.
        scorers = known_scorers(settings, dataset)[: 2 if settings.model == "logistic" else 1]
        trials: list[Callable[[], Trial]] = []
        finals: list[Callable[[], Fit]] = []

        def try_fold(fold: Folds, grid: np.ndarray) -> Trial:
            encoding = dataset.encoding(fold.train)
            fit = self._fit(fold.train, encoding, grid)
            scores, *also = score_rows(scorers, fit.model, encoding, dataset, fold.validation)
            return Trial(scores, fit.status, fit.gap, also)

        def run_fold(index: int, grid: np.ndarray) -> Trial:
            if index == 0:
                _require_room(dataset, settings, len(grid) * dataset.targets[0].size)
                trials[:] = [start(try_fold, fold, grid) for fold in folds]
                finals.append(start(self._fit, everything, encoding, grid))
            return trials[index]()

        ties: Ties = "largest" if settings.model == "ridge" else "smallest"
        # SciPy's sparse products take one core each. Dense ones have BLAS's threads.
        with _starting(threaded=self.on_host and dataset.is_sparse) as start:
            found = search(run_fold, list(range(len(folds))), grid, ties=ties, grows=grows)
            fit = _in_order([final() for final in finals])
        has_margin = settings.model == "svm" and not settings.is_joint
        margin = np.asarray(svm.margin(fit.model)) if has_margin else None
        status = np.concatenate([found.trials.status, fit.status[None]])
        also = {
            scorer.__name__: np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)
            for scorer, scores in zip(scorers[1:], found.trials.kept, strict=True)
        }
        return Run(fit, margin, found.trials.scores, found.scores, status, also), found

    def _fit(self, train: np.ndarray, encoding: Encoding, grid: np.ndarray) -> Fit:
        # A compiled solver gets the held-out rows too, without weight, so that it has one shape.
        dataset, rows = self.dataset, train if self.on_host else slice(None)
        X, weight = encoding(dataset.rows.take(rows)), fit_weight(dataset, self.settings, train)
        return jax.device_get(
            self.solver(X, dataset.targets[rows], grid, sample_weight=weight[rows])
        )


def by_strength(values: object) -> np.ndarray:
    """Lanes as `(K, T)`, with T = 1 for a single problem."""
    array = np.asarray(values)
    return array.reshape(len(array), -1)


def fit_weight(dataset: Dataset, settings: Settings, train: np.ndarray | bool) -> np.ndarray:
    """Each row's weight in a fit to `train`. Balancing counts only those, and keeps the sum."""
    weight = dataset.weight * train
    if settings.class_weight is None:
        return weight
    totals = np.bincount(dataset.y, weight)
    return weight * (totals[totals > 0].mean() / np.where(totals > 0, totals, 1))[dataset.y]


def _require_room(dataset: Dataset, settings: Settings, lanes: int) -> None:
    rows, steps = len(dataset.y), 0 if settings.solver == "exact" else settings.steps or STEPS
    limits.require_entries(
        lanes * (rows + dataset.width + steps),
        f"{lanes:,} models of {rows:,} rows" + (f" and {steps:,} steps" if steps else ""),
        "Use fewer strengths, classes or steps.",
    )


def _in_order(fits: list[Fit]) -> Fit:
    """The fits of a grid and of its extensions, as one."""
    if len(fits) == 1:
        return fits[0]
    order = np.argsort(np.concatenate([by_strength(fit.strength)[:, 0] for fit in fits]))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *fits)


@contextmanager
def _starting(*, threaded: bool) -> Iterator[Callable[..., Callable[[], Any]]]:
    """A function that takes a call, and returns a function that waits for its result."""
    if not threaded:
        yield partial
        return
    # Unlike an executor's, these threads do not hold up the exit after Ctrl-C.
    from multiprocessing.pool import ThreadPool

    from threadpoolctl import threadpool_limits

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        # JAX keeps 64-bit mode for each thread.
        with computing_in(np.float64):
            return function(*arguments)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # BLAS threads would spin while they wait for the cores that the folds hold.
    with threadpool_limits(1), ThreadPool(min(cores or 1, MOST_THREADS)) as pool:
        yield lambda *job: pool.apply_async(copy_context().run, (call, *job)).get
