"""Cross-validate a grid of strengths, with the encoding fitted inside each fold."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxlin import Fit, Linear, Predictor, Status, losses, svm
from jaxlin._arrays import checks
from jaxlin._arrays.device import computing_in
from jaxlin._arrays.matrix import as_matrix
from jaxlin._arrays.running import resident
from jaxlin._core.data import Data, check_data
from jaxlin._core.result import quietly
from jaxlin._verbs import grid as grids
from jaxlin._verbs import scoring, selection
from jaxlin._verbs.folds import Folds, shuffled_folds
from jaxlin._verbs.search import LEAST_LEAD, Search, Trial, search
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.settings import Settings
from jaxlin.cli.solvers import STEPS, Solver, choose_solvers
from jaxlin.files import limits
from jaxlin.files.errors import InputError, log, suggestion
from jaxlin.svm._cross_validate import default_loss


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
    y, free = _targets(dataset), dataset.classes is not None and settings.loss is None
    if free:
        settings = replace(settings, loss=default_loss(y[0].size))
    # The failures of all folds are reported together.
    with computing_in(np.float64), quietly():
        runs, found = _run_solvers(dataset, settings, y)
        if free and settings.loss == "hinge" and _is_null(list(runs.values())[-1].fit, y, settings):
            log.info("The hinge's optimum here is w = 0 at every C, so this is the squared hinge.")
            settings = replace(settings, loss="squared_hinge")
            runs, found = _run_solvers(dataset, settings, y)
    for name, run in runs.items():
        _warn_of_failures(name, run)
    fit, best = list(runs.values())[-1].fit, int(found.best)
    if np.isnan(found.scores[best]) or (fit.status[best] >= Status.DIVERGED).any():
        raise InputError("No strength gave a usable model and score, so nothing was saved.")
    if found.lead > (0 if settings.strengths or settings.grid else LEAST_LEAD):
        log.warning(
            f"The best strength, {found.strengths[best]:.4g}, is at the edge of the grid. "
            "A better one may lie beyond it: try --grid LOW HIGH COUNT."
        )
    model = Linear(fit.model.w[best], fit.model.b[best])
    encoding = dataset.encoding(np.ones(len(y), bool))
    predictor = Predictor(model, encoding, dataset.target, dataset.classes, settings.missing)
    return Sweep(
        settings, dataset, found.strengths, _scorer(settings).__name__, runs, best, predictor
    )


def _run_solvers(
    dataset: Dataset, settings: Settings, y: np.ndarray
) -> tuple[dict[str, Run], Search]:
    """Each solver's run, and the search of the last one, whose grid the others take."""
    labels, scorer, solvers = (
        dataset.classes is not None,
        _scorer(settings),
        choose_solvers(settings),
    )
    folds = shuffled_folds(len(y), settings.folds, settings.seed, dataset.y if labels else None)

    def fit_rows(solver: Solver, train: np.ndarray, grid: np.ndarray) -> tuple[Fit, Data]:
        _require_room(dataset, settings, len(grid) * y[0].size)
        # Converted once, for the fit and the scores. The solver checks it.
        X = resident(checks.cast(as_matrix(dataset.encoding(train)(dataset.rows)), float))
        fit = solver(X, y, grid, sample_weight=train.astype(float))
        return fit, Data(X, y, None, finite=True)

    def run(name: str, grid: np.ndarray, grows: bool) -> tuple[Run, Search]:
        def run_fold(fold: Folds, grid: np.ndarray) -> Trial:
            fit, data = fit_rows(solvers[name], fold.train, grid)
            rows = selection.held_out(data, fold.validation)
            scores = selection.score_lanes(scorer, fit.model, rows, labels=labels, per_target=False)
            return jax.device_get(Trial(scores, fit.status, fit.gap))

        found = search(
            run_fold, folds.each(), grid, ties="smallest" if labels else "largest", grows=grows
        )
        fit = fit_rows(solvers[name], np.ones(len(y), bool), found.strengths)[0]
        margin = np.asarray(svm.margin(fit.model)) if labels else None
        fit = jax.device_get(replace(fit, history=None))
        status = np.concatenate([found.trials.status, fit.status[None]])
        return Run(fit, margin, found.trials.scores, found.scores, status), found

    *others, last = solvers
    chosen, found = run(
        last, _grid(dataset, settings, y), not (settings.strengths or settings.grid)
    )
    return {name: run(name, found.strengths, False)[0] for name in others} | {last: chosen}, found


def _require_room(dataset: Dataset, settings: Settings, lanes: int) -> None:
    rows, steps = len(dataset.y), 0 if settings.solver == "exact" else settings.steps or STEPS
    limits.require_entries(
        lanes * (rows + dataset.width + steps),
        f"{lanes:,} models of {rows:,} rows" + (f" and {steps:,} steps" if steps else ""),
        "Use fewer strengths, classes or steps.",
    )


def _is_null(fit: Fit, y: np.ndarray, settings: Settings) -> bool:
    """Whether no lane's hinge objective is below that of `w = 0`, which costs 2 a minority row."""
    minority = min(np.mean(y > 0), np.mean(y < 0))
    null = fit.strength * (2 * minority if settings.intercept else 1)
    return bool(np.all((fit.status == Status.CONVERGED) & (fit.objective >= (1 - 1e-9) * null)))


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


def _grid(dataset: Dataset, settings: Settings, y: np.ndarray) -> np.ndarray:
    if settings.strengths:
        return np.unique(settings.strengths)
    if settings.grid:
        low, high, count = settings.grid
        return np.geomspace(low, high, int(count))
    X = dataset.encoding(np.ones(len(y), bool))(dataset.rows)
    data = check_data(X, y, None, labels=False)
    if settings.model == "ridge":
        return np.asarray(grids.default_alpha(data, settings.intercept))
    return np.asarray(grids.default_C(data, settings.intercept, grids.C_COUNT, losses.hinge))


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
