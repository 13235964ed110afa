"""Cross-validate a grid of strengths, with the encoding fitted inside each fold.

Held-out rows get a weight of zero, so every fold and the final fit share one compiled solver.
"""

import warnings
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxlin import ConvergenceWarning, Fit, Linear, Predictor, Status, svm
from jaxlin._arrays import checks
from jaxlin._arrays.matrix import as_matrix
from jaxlin._arrays.progress import Progress
from jaxlin._arrays.running import resident
from jaxlin._core.data import Data, check_data
from jaxlin._verbs import scoring, selection
from jaxlin._verbs.folds import shuffled_folds
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.settings import Settings
from jaxlin.cli.solvers import STEPS, Solver, choose_solvers
from jaxlin.files import limits
from jaxlin.files.errors import InputError, log, suggestion
from jaxlin.ridge._cross_validate import default_grid as ridge_grid
from jaxlin.svm._cross_validate import default_grid as svm_grid


@dataclass(frozen=True)
class Run:
    """One solver's sweep, in NumPy arrays."""

    fit: Fit
    """The whole grid, fitted to all rows."""
    margin: np.ndarray | None
    fold_scores: np.ndarray
    """`(F, K)`."""
    status: np.ndarray
    """`(F + 1, K, *T)`: the folds, then the fit to all rows."""

    @property
    def scores(self) -> np.ndarray:
        return np.ma.masked_invalid(self.fold_scores).mean(axis=0).filled(np.nan)

    @property
    def score_errors(self) -> np.ndarray:
        """The standard error of the mean over the folds."""
        scores = np.ma.masked_invalid(self.fold_scores)
        return (scores.std(axis=0, ddof=1) / np.sqrt(scores.count(axis=0))).filled(np.nan)

    @property
    def converged(self) -> np.ndarray:
        return by_strength(self.status.max(axis=0)).max(axis=1) <= Status.ONE_CLASS


@dataclass(frozen=True)
class Sweep:
    settings: Settings
    dataset: Dataset
    strengths: np.ndarray
    scoring: str
    runs: dict[str, Run]
    best: int
    predictor: Predictor

    @property
    def strength_name(self) -> str:
        return "C" if self.settings.model == "svm" else "alpha"

    @property
    def chosen(self) -> Run:
        """The run that the saved model comes from."""
        return list(self.runs.values())[-1]


def by_strength(values: object) -> np.ndarray:
    """Lanes as `(K, T)`, with T = 1 for a single problem."""
    array = np.asarray(values)
    return array.reshape(len(array), -1)


def run_sweep(dataset: Dataset, settings: Settings) -> Sweep:
    """Call with 64-bit mode on."""
    labels = dataset.classes is not None
    scorer, solvers, y = _scorer(settings), choose_solvers(settings), _targets(dataset)
    everything = np.ones(len(y), bool)
    encoding = dataset.encoding(everything)
    strengths = _grid(settings, encoding(dataset.rows), y)
    lanes = len(strengths) * y[0].size
    steps = 0 if settings.solver == "exact" else settings.steps or STEPS
    limits.require_entries(
        lanes * (len(y) + dataset.width + steps),
        f"{lanes:,} models of {len(y):,} rows" + (f" and {steps:,} steps" if steps else ""),
        "Use fewer strengths, classes or steps.",
    )
    folds = shuffled_folds(len(y), settings.folds, settings.seed, dataset.y if labels else None)
    trains = [*folds.train, everything]
    with Progress("jaxlin sweep", len(solvers) * len(trains)) as progress:
        runs = {
            name: _run(name, solver, dataset, y, strengths, trains, scorer, progress)
            for name, solver in solvers.items()
        }
    for name, run in runs.items():
        _warn_of_failures(name, run)
    chosen = list(runs.values())[-1]
    choice = jax.device_get(
        selection.choose(strengths, chosen.fold_scores, chosen.status, larger_is_simpler=not labels)
    )
    best = int(choice.best)
    model = Linear(chosen.fit.model.w[best], chosen.fit.model.b[best])
    if np.isnan(chosen.scores[best]) or (chosen.fit.status[best] >= Status.DIVERGED).any():
        raise InputError("No strength gave a usable model and score, so nothing was saved.")
    if choice.at_edge:
        log.warning(
            f"The best strength, {strengths[best]:.4g}, is at the edge of the grid. "
            "A better one may lie beyond it: try --grid LOW HIGH COUNT."
        )
    predictor = Predictor(model, encoding, dataset.target, dataset.classes, settings.missing)
    return Sweep(settings, dataset, strengths, scorer.__name__, runs, best, predictor)


def _run(
    name: str,
    solver: Solver,
    dataset: Dataset,
    y: np.ndarray,
    strengths: np.ndarray,
    trains: list[np.ndarray],
    scorer: scoring.Scorer,
    progress: Progress,
) -> Run:
    labels, scores, status = dataset.classes is not None, [], []
    for number, train in enumerate(trains, 1):
        progress.report(f"{name}, " + ("all rows" if train.all() else f"fold {number}"))
        # Converted once, for the fit and the scores. The solver checks it.
        X = resident(checks.cast(as_matrix(dataset.encoding(train)(dataset.rows)), float))
        with warnings.catch_warnings():
            # The failures of all folds are reported together.
            warnings.simplefilter("ignore", ConvergenceWarning)
            fit = jax.device_get(solver(X, y, strengths, sample_weight=train.astype(float)))
        status.append(fit.status)
        progress.advance()
        if not train.all():
            held_out = Data(X, y, (~train).astype(float), finite=True)
            scores.append(
                selection.score_lanes(scorer, fit.model, held_out, labels=labels, per_target=False)
            )
    margin = np.asarray(jax.jit(svm.margin)(fit.model)) if labels else None
    return Run(replace(fit, history=None), margin, np.array(scores), np.array(status))


def _targets(dataset: Dataset) -> np.ndarray:
    if dataset.classes is None:
        return dataset.y
    count = len(dataset.classes)
    limits.require_entries(len(dataset.y) * count, "One-vs-rest labels", "Use fewer classes.")
    return np.where(dataset.y == 1 if count == 2 else np.eye(count)[dataset.y], 1.0, -1.0)


def _scorer(settings: Settings) -> scoring.Scorer:
    known = scoring.CLASSIFICATION if settings.model == "svm" else scoring.REGRESSION
    by_name = {scorer.__name__: scorer for scorer in known}
    name = settings.scoring or known[0].__name__
    if name not in by_name:
        raise InputError(f"{settings.model} has no --scoring {name!r}. {suggestion(name, by_name)}")
    return by_name[name]


def _grid(settings: Settings, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    if settings.strengths:
        return np.unique(settings.strengths)
    if settings.grid:
        low, high, count = settings.grid
        return np.geomspace(low, high, int(count))
    labels = settings.model == "svm"
    data = check_data(X, y, None, labels=labels)
    return np.sort((svm_grid if labels else ridge_grid)(data, settings.intercept))


def _warn_of_failures(name: str, run: Run) -> None:
    failed = run.status[run.status > Status.NO_BOUND]
    remedies = {
        Status.MAX_STEPS: "Raise --steps or --tol, or use --solver exact."
        if name == "optax"
        else "Raise --tol, or pass --standardize.",
        Status.PRECISION: "Raise --tol, or pass --standardize.",
        Status.DIVERGED: "Lower --learning-rate.",
    }
    for code, count in zip(*np.unique(failed, return_counts=True), strict=True):
        status = Status(code)
        log.warning(
            f"{count} of {run.status.size} {name} fits did not converge ({status.name.lower()}). "
            + remedies.get(status, status.message)
        )
