"""A sweep's results by strength: as a printed table, and as records for CSV and JSON."""

import math
import platform
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

import jaxlin
from jaxlin._core.printing import Table, plain
from jaxlin.cli import coefficients
from jaxlin.cli.holdout import Holdout
from jaxlin.cli.runs import Run, by_strength
from jaxlin.cli.scores import shown, title
from jaxlin.cli.settings import Settings
from jaxlin.cli.sweep import Sweep

# A larger confusion matrix does not fit a terminal.
MOST_CLASSES = 12
MODELS = {"svm": "SVM", "logistic": "logistic regression", "ridge": "ridge", "svr": "SVR"}
LOSSES = {
    "squared_hinge": "the squared hinge",
    "crammer_singer": "Crammer and Singer's",
    "softmax": "the softmax's",
}
STYLES = {"objective": ".6g", "gap": ".1e", "margin": ".4g", "features": ",d"}


def measures(run: Run, settings: Settings) -> dict[str, np.ndarray]:
    """One number a strength. One-vs-rest gives the total objective and the worst of the rest."""
    columns = {
        "objective": by_strength(run.fit.objective).sum(axis=1),
        "gap": by_strength(run.fit.gap).max(axis=1),
    }
    if run.margin is not None:
        columns["margin"] = by_strength(run.margin).min(axis=1)
    if settings.l1_ratio:
        w = run.fit.model.w
        columns["features"] = w.reshape(len(w), -1, w.shape[-1]).any(axis=1).sum(axis=1)
    return columns | {
        "score": run.scores,
        "score_error": run.score_errors,
        **run.also,
        "steps": by_strength(run.fit.steps).max(axis=1),
        "converged": run.converged,
    }


def records(sweep: Sweep) -> list[dict[str, Any]]:
    rows = []
    for name, run in sweep.runs.items():
        columns = measures(run, sweep.settings)
        for lane, strength in enumerate(sweep.strengths.tolist()):
            row = {key: column[lane].item() for key, column in columns.items()}
            best = run is sweep.chosen and lane == sweep.best
            rows.append({"solver": name, sweep.strength_name: strength, **row, "best": best})
    return rows


def summary(sweep: Sweep, files: list[str]) -> dict[str, Any]:
    dataset, results = sweep.dataset, records(sweep)
    fold_scores = [lane for run in sweep.runs.values() for lane in run.fold_scores.T.tolist()]
    packages = {name: version(name) for name in ("jax", "jaxlib", "optax", "numpy")}
    return _finite(
        {
            "versions": {
                "jaxlin": jaxlin.__version__,
                "python": platform.python_version(),
                **packages,
            },
            "settings": asdict(sweep.settings)
            | {"scoring": sweep.scoring, "standardize": dataset.standardize},
            "data": {
                "rows": len(dataset.y),
                "features": dataset.width,
                "target": dataset.target,
                "classes": dataset.classes,
            },
            "best": next(row for row in results if row["best"]),
            "results": [
                row | {"fold_scores": scores}
                for row, scores in zip(results, fold_scores, strict=True)
            ],
            "test": sweep.test and _test_summary(sweep.test),
            "files": files,
        }
    )


def _test_summary(test: Holdout) -> dict[str, Any]:
    confusion = None if test.confusion is None else test.confusion.tolist()
    return {"rows": len(test.predicted), "scores": test.scores, "confusion": confusion}


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(sweep: Sweep) -> str:
    name = sweep.strength_name
    marks = ["*" if lane == sweep.best else "" for lane in range(len(sweep.strengths))]
    blocks = [_block("", {"": marks, name: [f"{value:.4g}" for value in sweep.strengths]})]
    for solver, run in sweep.runs.items():
        values = measures(run, sweep.settings)
        columns = {
            key: [format(value, style) for value in values[key]]
            for key, style in STYLES.items()
            if key in values
        }
        for score, means in ({sweep.scoring: run.scores} | run.also).items():
            columns[title(score)] = [shown(score, mean) for mean in means]
        if not run.converged.all():
            columns["converged"] = ["yes" if good else "no" for good in run.converged]
        verb = "fit" if solver == "exact" else "train"
        family = sweep.settings.model.replace("svr", "jaxlin")
        blocks.append(_block(f"{solver} ({family}.{verb})", columns))
    lines = [" | ".join(parts).rstrip() for parts in zip(*blocks, strict=True)]
    parts = [[_heading(sweep)], lines, _notes(sweep), _coefficients(sweep), *_test(sweep)]
    return "\n\n".join("\n".join(part) for part in parts if part) + "\n"


def _block(heading: str, columns: dict[str, list[str]]) -> list[str]:
    lines = _aligned(list(columns), list(zip(*columns.values(), strict=True)), ">")
    return [heading.ljust(len(lines[0])), *lines]


def _aligned(header: Sequence[str], rows: Sequence[Sequence[str]], first: str = "<") -> list[str]:
    sides = first + ">" * (len(header) - 1)
    return Table(header, sides, len(rows), rows.__getitem__).text(None).split("\n")


def _coefficients(sweep: Sweep) -> list[str]:
    dataset, most = sweep.dataset, coefficients.MOST_PRINTED
    if sweep.predictor.model.lanes:
        return []
    header, *lines = coefficients.table(sweep, most)
    rows = [
        [plain(name), *("" if value == "" else f"{value:.5g}" for value in values)]
        for name, *values in lines
    ]
    part = f", the {most} strongest of {dataset.width:,}" if dataset.width > most else ""
    return [f"Coefficients in the file's units{part}:", *_aligned(header, rows)]


def _test(sweep: Sweep) -> Iterator[list[str]]:
    if (test := sweep.test) is None:
        return
    scores = ", ".join(f"{title(name)} {shown(name, value)}" for name, value in test.scores.items())
    yield [f"Test on {sweep.settings.test}, {len(test.predicted):,} rows: {scores}."]
    classes = list(map(plain, sweep.dataset.classes or []))
    if test.confusion is not None and len(classes) <= MOST_CLASSES:
        counts = ([f"{count:.10g}" for count in row] for row in test.confusion)
        rows = [[name, *row] for name, row in zip(classes, counts, strict=True)]
        yield _aligned(["true \\ predicted", *classes], rows)


def _heading(sweep: Sweep) -> str:
    dataset, settings = sweep.dataset, sweep.settings
    task = MODELS[settings.model]
    if dataset.classes is None:
        task += f" on {dataset.target!r}"
    elif len(dataset.classes) == 2:
        task += f", {dataset.classes[1]!r} against {dataset.classes[0]!r}"
    else:
        task += f", {len(dataset.classes)} classes"
        task += " together" if settings.is_joint else ", each against the rest"
    task += f", with an L1 ratio of {settings.l1_ratio:g}" if settings.l1_ratio else ""
    return f"{sweep.settings.data}: {len(dataset.y):,} rows, {dataset.width:,} features; {task}"


def _notes(sweep: Sweep) -> list[str]:
    settings, dataset, run = sweep.settings, sweep.dataset, sweep.chosen
    strength, total = sweep.strengths[sweep.best], dataset.weight.sum()
    folds = f"{settings.folds} folds"
    folds += f" forward in {settings.time!r}" if settings.time else ""
    folds += f" that keep each {settings.groups!r} on one side" if settings.groups else ""
    notes = [
        f"* Best: {sweep.strength_name} = {strength:.4g}, held-out {title(sweep.scoring)} "
        f"{shown(sweep.scoring, run.scores[sweep.best])} "
        f"(standard error {run.score_errors[sweep.best]:.2g} over {folds}).",
        "The gap is a bound on (objective - optimum) / objective, for the fit to all rows.",
    ]
    if run.fit.status.ndim > 1:
        notes.append("Over the classes: the total objective, largest gap and smallest margin.")
    if settings.loss in LOSSES:
        notes.append(f"The loss is {LOSSES[settings.loss]}.")
    if settings.epsilon is not None:
        notes.append(f"Errors within epsilon = {settings.epsilon:.4g} cost nothing.")
    if settings.l1_ratio:
        notes.append("`features` counts those with a coefficient that is not zero.")
    if settings.l1_ratio and settings.model == "ridge":
        notes.append(
            f"scikit-learn's ElasticNet takes alpha / {total:.9g}, here {strength / total:.4g}."
        )
    if sweep.strength_name == "C":
        notes.append(
            f"C weighs the mean loss: scikit-learn's C is C / {total:.9g}, "
            f"here {strength / total:.4g}."
        )
    return notes
