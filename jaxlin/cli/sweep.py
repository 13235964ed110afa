"""A sweep: its loss and grid, the solvers' runs, and the model that they choose."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlin import Linear, Predictor, Status, losses
from jaxlin._arrays.device import computing_in
from jaxlin._core.data import check_data
from jaxlin._core.result import quietly
from jaxlin._verbs import grid as grids
from jaxlin._verbs.folds import Folds
from jaxlin._verbs.search import LEAST_LEAD, Search
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.folds import make_folds
from jaxlin.cli.holdout import Holdout, score_test
from jaxlin.cli.runs import Job, Run, fit_weight
from jaxlin.cli.scores import known_scorers
from jaxlin.cli.settings import Settings
from jaxlin.cli.solvers import choose_solvers, svr_loss
from jaxlin.files.errors import InputError, listing, log
from jaxlin.svm._cross_validate import default_loss

# The library's default in float32, at which `w` is within 1%. A sparse solver pays for each digit.
SPARSE_TOL = 1e-4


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


def run_sweep(dataset: Dataset, settings: Settings, test: Dataset | None) -> Sweep:
    # An L1 penalty is meant to give w = 0 at some strengths, which may be all that were asked for.
    selects = settings.l1_ratio and (settings.strengths or settings.grid)
    free = settings.model == "svm" and settings.loss is None and not selects
    settings = _for_data(settings, dataset)
    scorers = known_scorers(settings, dataset)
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
    link = settings.loss if settings.model == "logistic" else None
    predictor = Predictor(model, encoding, dataset.target, dataset.classes, settings.missing, link)
    with computing_in(np.float64):
        tested = None if test is None else score_test(test, predictor, scorers)
    if settings.model == "svr":
        settings = replace(settings, epsilon=svr_loss(settings, dataset.y, dataset.weight).epsilon)
    scoring = scorers[0].__name__
    return Sweep(settings, dataset, found.strengths, scoring, runs, best, predictor, tested)


def _for_data(settings: Settings, dataset: Dataset) -> Settings:
    """The settings with the defaults that depend on the data."""
    columns = dataset.targets[0].size
    if settings.model == "logistic":
        settings = replace(settings, loss="softmax" if columns > 1 else "logistic")
    elif settings.model == "svm" and settings.loss is None:
        settings = replace(settings, loss=default_loss(columns))
    if settings.is_joint and columns == 1:
        raise InputError(f"--loss {settings.loss} needs three classes or more; pass --loss hinge.")
    if settings.is_joint and settings.l1_ratio:
        raise InputError(
            f"--l1-ratio does not work with the {settings.loss} loss, which fits all classes "
            "together. Pass --positive LABEL, or --model svm with its default loss."
        )
    if dataset.is_sparse and settings.solver == "exact" and settings.tol is None:
        settings = replace(settings, tol=SPARSE_TOL)
    return settings


def _run_solvers(dataset: Dataset, settings: Settings) -> tuple[dict[str, Run], Search]:
    """Each solver's run, and the search of the last one, whose grid the others take."""
    folds = make_folds(dataset, settings).each()
    if settings.model == "logistic":
        _warn_of_absent_classes(dataset, folds)
    *others, last = (
        Job(name, solver, dataset, settings) for name, solver in choose_solvers(settings).items()
    )
    grows = not (settings.strengths or settings.grid)
    chosen, found = last.run(folds, _grid(dataset, settings), grows=grows)
    runs = {job.name: job.run(folds, found.strengths, grows=False)[0] for job in others}
    return runs | {last.name: chosen}, found


def _is_null(run: Run, dataset: Dataset, settings: Settings) -> bool:
    """Whether no lane's hinge objective is below that of `w = 0`, which costs 2 a minority row."""
    fit, totals = run.fit, np.bincount(dataset.y, fit_weight(dataset, settings, True))
    null = fit.strength * (2 * totals.min() / totals.sum() if settings.intercept else 1)
    return bool(np.all((fit.status == Status.CONVERGED) & (fit.objective >= (1 - 1e-9) * null)))


def _grid(dataset: Dataset, settings: Settings) -> np.ndarray:
    if settings.strengths:
        return np.unique(settings.strengths)
    if settings.grid:
        low, high, count = settings.grid
        return np.geomspace(low, high, int(count))
    X, y = dataset.final_encoding(dataset.rows), dataset.targets
    weight = fit_weight(dataset, settings, True)
    if settings.model != "ridge":
        # C weighs the mean loss, so a survey's large weights call for no larger C.
        weight = weight / weight.mean()
    data = check_data(X, y, weight, labels=False, penalty=settings.penalty)
    if settings.model == "ridge":
        return np.asarray(grids.default_alpha(data, settings.intercept))
    loss = getattr(losses, settings.loss) if settings.loss else svr_loss(settings, y, weight)
    return np.asarray(grids.default_C(data, settings.intercept, grids.C_COUNT, loss))


def _warn_of_absent_classes(dataset: Dataset, folds: list[Folds]) -> None:
    absent = [np.setdiff1d(dataset.y[held], dataset.y[train]) for train, held in folds]
    if names := np.take(dataset.classes or [], np.unique(np.concatenate(absent))).tolist():
        log.warning(
            f"A fold scores class {listing(names)} without having trained on it. Those rows add "
            "about the same huge log loss at every C, so judge the model by its accuracy."
        )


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
