"""Cross-validate a grid of strengths, with the encoding fitted inside each fold."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxlin import Fit, Linear, Predictor, Status, losses, svm
from jaxlin._arrays.device import computing_in
from jaxlin._arrays.running import runs_on_host
from jaxlin._core.data import check_data
from jaxlin._core.result import quietly
from jaxlin._verbs import grid as grids
from jaxlin._verbs.folds import Folds
from jaxlin._verbs.search import LEAST_LEAD, Search, Trial, search
from jaxlin._verbs.selection import Ties
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.folds import make_folds
from jaxlin.cli.holdout import Holdout, score_test
from jaxlin.cli.scores import known_scorers, score_rows
from jaxlin.cli.settings import Settings
from jaxlin.cli.solvers import STEPS, choose_solvers
from jaxlin.files import limits
from jaxlin.files.errors import InputError, log
from jaxlin.files.predictor import Encoding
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
    test: Holdout | None

    @property
    def strength_name(self) -> str:
        return "alpha" if self.settings.model == "ridge" else "C"

    @property
    def chosen(self) -> Run:
        """The run that the saved model comes from."""
        return list(self.runs.values())[-1]


def by_strength(values: object) -> np.ndarray:
    """Lanes as `(K, T)`, with T = 1 for a single problem."""
    array = np.asarray(values)
    return array.reshape(len(array), -1)


def run_sweep(dataset: Dataset, settings: Settings, test: Dataset | None) -> Sweep:
    scorers, free = known_scorers(settings), settings.model == "svm" and settings.loss is None
    if free:
        settings = replace(settings, loss=default_loss(dataset.targets[0].size))
    # The failures of all folds are reported together.
    with computing_in(np.float64), quietly():
        runs, found = _run_solvers(dataset, settings)
        if free and settings.loss == "hinge" and _is_null([*runs.values()][-1], dataset, settings):
            log.info("The hinge's optimum here is w = 0 at every C, so this is the squared hinge.")
            settings = replace(settings, loss="squared_hinge")
            runs, found = _run_solvers(dataset, settings)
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
    model, encoding = Linear(fit.model.w[best], fit.model.b[best]), dataset.final_encoding
    predictor = Predictor(model, encoding, dataset.target, dataset.classes, settings.missing)
    with computing_in(np.float64):
        tested = None if test is None else score_test(test, predictor, scorers)
    scoring = scorers[0].__name__
    return Sweep(settings, dataset, found.strengths, scoring, runs, best, predictor, tested)


def _run_solvers(dataset: Dataset, settings: Settings) -> tuple[dict[str, Run], Search]:
    """Each solver's run, and the search of the last one, whose grid the others take."""
    scorers, solvers = known_scorers(settings)[:1], choose_solvers(settings)
    folds, everything = make_folds(dataset, settings).each(), np.ones(len(dataset.y), bool)

    def fit_rows(name: str, train: np.ndarray, encoding: Encoding, grid: np.ndarray) -> Fit:
        _require_room(dataset, settings, len(grid) * dataset.targets[0].size)
        # A compiled solver gets the held-out rows too, without weight, so that it has one shape.
        rows = train if name == "exact" and runs_on_host() else slice(None)
        X, weight = encoding(dataset.rows.take(rows)), _fit_weight(dataset, settings, train)
        return solvers[name](X, dataset.targets[rows], grid, sample_weight=weight[rows])

    def run(name: str, grid: np.ndarray, grows: bool) -> tuple[Run, Search]:
        def run_fold(fold: Folds, grid: np.ndarray) -> Trial:
            encoding = dataset.encoding(fold.train)
            fit = fit_rows(name, fold.train, encoding, grid)
            (scores,) = score_rows(scorers, fit.model, encoding, dataset, fold.validation)
            return jax.device_get(Trial(scores, fit.status, fit.gap))

        ties: Ties = "largest" if settings.model == "ridge" else "smallest"
        found = search(run_fold, folds, grid, ties=ties, grows=grows)
        fit = fit_rows(name, everything, dataset.final_encoding, found.strengths)
        margin = np.asarray(svm.margin(fit.model)) if settings.model == "svm" else None
        fit = jax.device_get(fit)
        status = np.concatenate([found.trials.status, fit.status[None]])
        return Run(fit, margin, found.trials.scores, found.scores, status), found

    *others, last = solvers
    chosen, found = run(last, _grid(dataset, settings), not (settings.strengths or settings.grid))
    return {name: run(name, found.strengths, False)[0] for name in others} | {last: chosen}, found


def _fit_weight(dataset: Dataset, settings: Settings, train: np.ndarray | bool) -> np.ndarray:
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


def _is_null(run: Run, dataset: Dataset, settings: Settings) -> bool:
    """Whether no lane's hinge objective is below that of `w = 0`, which costs 2 a minority row."""
    fit, totals = run.fit, np.bincount(dataset.y, _fit_weight(dataset, settings, True))
    null = fit.strength * (2 * totals.min() / totals.sum() if settings.intercept else 1)
    return bool(np.all((fit.status == Status.CONVERGED) & (fit.objective >= (1 - 1e-9) * null)))


def _grid(dataset: Dataset, settings: Settings) -> np.ndarray:
    if settings.strengths:
        return np.unique(settings.strengths)
    if settings.grid:
        low, high, count = settings.grid
        return np.geomspace(low, high, int(count))
    X = dataset.final_encoding(dataset.rows)
    weight = dataset.roles.weight
    if weight is not None and settings.model != "ridge":
        # C weighs the mean loss, so a survey's large weights call for no larger C.
        weight = weight / weight.mean()
    data = check_data(X, dataset.targets, weight, labels=False)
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
