"""A sweep's results by strength: as a printed table, and as records for CSV and JSON."""

import math
import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

import jaxlin
from jaxlin.cli.sweep import Run, Sweep, by_strength

SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "roc_auc": "ROC AUC",
    "neg_hinge": "-hinge",
    "neg_mean_squared_error": "-MSE",
    "neg_root_mean_squared_error": "-RMSE",
    "neg_mean_absolute_error": "-MAE",
    "r2": "R2",
}


def measures(run: Run) -> dict[str, np.ndarray]:
    """One number a strength. One-vs-rest gives the total objective and the worst of the rest."""
    columns = {
        "objective": by_strength(run.fit.objective).sum(axis=1),
        "gap": by_strength(run.fit.gap).max(axis=1),
    }
    if run.margin is not None:
        columns["margin"] = by_strength(run.margin).min(axis=1)
    return columns | {
        "score": run.scores,
        "score_error": run.score_errors,
        "steps": by_strength(run.fit.steps).max(axis=1),
        "converged": run.converged,
    }


def records(sweep: Sweep) -> list[dict[str, Any]]:
    rows = []
    for name, run in sweep.runs.items():
        columns = measures(run)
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
            "files": files,
        }
    )


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(sweep: Sweep) -> str:
    score, name = SCORE_NAMES.get(sweep.scoring, sweep.scoring), sweep.strength_name
    styles = {"objective": ".6g", "gap": ".1e", "margin": ".4g"}
    styles["score"] = ".5g" if sweep.scoring.startswith("neg_") else ".4f"
    marks = ["*" if lane == sweep.best else "" for lane in range(len(sweep.strengths))]
    blocks = [_block("", {"": marks, name: [f"{value:.4g}" for value in sweep.strengths]})]
    for solver, run in sweep.runs.items():
        values = measures(run)
        columns = {
            score if key == "score" else key: [format(value, style) for value in values[key]]
            for key, style in styles.items()
            if key in values
        }
        if not run.converged.all():
            columns["converged"] = ["yes" if good else "no" for good in run.converged]
        verb = "fit" if solver == "exact" else "train"
        blocks.append(_block(f"{solver} ({sweep.settings.model}.{verb})", columns))
    lines = [" | ".join(parts).rstrip() for parts in zip(*blocks, strict=True)]
    return "\n".join([_heading(sweep), "", *lines, "", *_notes(sweep, score, styles["score"])])


def _block(title: str, columns: dict[str, list[str]]) -> list[str]:
    cells = [[name, *values] for name, values in columns.items()]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    lines = ["  ".join(row) for row in zip(*padded, strict=True)]
    return [title.ljust(len(lines[0])), *lines]


def _heading(sweep: Sweep) -> str:
    dataset = sweep.dataset
    if dataset.classes is None:
        task = f"ridge on {dataset.target!r}"
    elif len(dataset.classes) == 2:
        task = f"SVM, {dataset.classes[1]!r} against {dataset.classes[0]!r}"
    else:
        task = f"SVM, {len(dataset.classes)} classes, each against the rest"
    return f"{sweep.settings.data}: {len(dataset.y):,} rows, {dataset.width:,} features; {task}"


def _notes(sweep: Sweep, score: str, style: str) -> list[str]:
    strength, run, rows = sweep.strengths[sweep.best], sweep.chosen, len(sweep.dataset.y)
    notes = [
        f"* Best: {sweep.strength_name} = {strength:.4g}, held-out {score} "
        f"{run.scores[sweep.best]:{style}} (standard error {run.score_errors[sweep.best]:.2g} "
        f"over {sweep.settings.folds} folds).",
        "The gap is a bound on (objective - optimum) / objective, for the fit to all rows.",
    ]
    if sweep.dataset.classes is not None:
        if len(sweep.dataset.classes) > 2:
            notes.append("Over the classes: the total objective, largest gap and smallest margin.")
        if sweep.settings.loss == "squared_hinge":
            notes.append("The loss is the squared hinge.")
        notes.append(
            f"C weighs the mean loss: scikit-learn's C is C / {rows}, here {strength / rows:.4g}."
        )
    return notes
