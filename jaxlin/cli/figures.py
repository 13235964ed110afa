"""Which plots a sweep gets, and how they are laid out."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxlin import CrossValidation, plots
from jaxlin.cli.holdout import Holdout
from jaxlin.cli.runs import Run
from jaxlin.cli.scores import shown, title
from jaxlin.cli.sweep import Sweep
from jaxlin.plots._coefficients import by_size
from jaxlin.plots._style import COLOURS, WIDTH, literal, paper

MOST_PANELS = 12
STRENGTHS = {"C": "C (weight of the mean loss)", "alpha": "α (weight of the penalty)"}
# The two solvers' scores often coincide, so the marker of one fits inside the other's.
LOOKS: dict[str, dict[str, Any]] = {
    "exact": {"color": COLOURS[0]},
    "optax": {"color": COLOURS[1], "ls": "--", "marker": "s", "mfc": "none", "markersize": 5.5},
}


def draw(sweep: Sweep, folder: Path) -> list[str]:
    files = []
    with paper():
        for name, figure in _figures(sweep):
            files.append(f"{name}.png")
            figure.savefig(folder / files[-1])
    return files


def _figures(sweep: Sweep) -> Iterator[tuple[str, Figure]]:
    dataset = sweep.dataset
    yield "scores", _scores(sweep)
    yield "coefficients", _coefficients(sweep)
    if dataset.classes and len(dataset.numbers) == dataset.width == 2:
        yield "boundary", _boundary(sweep)
    if "optax" in sweep.runs:
        figure = _figure(5.8, 3.4)
        legend: Any = plots.history(sweep.runs["optax"].fit, figure.subplots()).get_legend()
        legend.set_title(sweep.strength_name.replace("alpha", "α"))
        yield "history", figure
    if sweep.test is not None:
        yield "confusion" if dataset.classes else "residuals", _errors(sweep, sweep.test)


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def _typeset(text: str) -> str:
    return text.replace("-", "−").replace("R2", "R²")


def _scores(sweep: Sweep) -> Figure:
    def validation(run: Run) -> CrossValidation:
        best: Any = sweep.best
        parts: Any = sweep.strengths, run.scores, best, chosen, run.fit[best], run.fold_scores
        parts += None, run.status.max(axis=0)
        return CrossValidation(*parts)

    figure, chosen = _figure(WIDTH, 2.9), sweep.strengths[sweep.best]
    left, right = figure.subplots(1, 2)
    for name, run in sweep.runs.items():
        plots.scores(validation(run), left, **LOOKS[name])
        marked = chosen if run is sweep.chosen else None
        plots.gaps(run.fit, right, chosen=marked, label=name, **LOOKS[name])
    # No score exceeds 1.
    bottom, top = left.get_ylim()
    left.set_ylim(top=min(top, 1 + 0.05 * abs(1 - bottom)))
    left.set_ylabel(f"Held-out {_typeset(title(sweep.scoring))} (± 1 s.e.)")
    for axes in (left, right):
        axes.set_xlabel(STRENGTHS[sweep.strength_name])
        axes.grid(axis="y", linewidth=0.4, alpha=0.4)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def _coefficients(sweep: Sweep) -> Figure:
    fit, classes, chosen = sweep.chosen.fit, sweep.dataset.classes, sweep.strengths[sweep.best]
    shared: Any = {"names": sweep.predictor.encoding.feature_names, "chosen": chosen}
    across = STRENGTHS[sweep.strength_name]
    up = "Coefficient (standardised)" if sweep.dataset.standardize else "Coefficient"
    if classes is None or len(classes) == 2:
        figure = _figure(WIDTH, 3.4)
        plots.coefficients(fit, figure.subplots(), **shared).set(xlabel=across, ylabel=up)
        return figure
    count = min(len(classes), MOST_PANELS)
    rows = math.ceil(count / 4)
    figure = _figure(WIDTH, 1.1 + 1.5 * rows)
    panels = figure.subplots(rows, math.ceil(count / rows), sharey=True, squeeze=False).ravel()
    named = by_size(fit.model.w[:, :count], sweep.strengths, chosen)[: len(COLOURS)].tolist()
    for target, axes in enumerate(panels[:count]):
        plots.coefficients(fit, axes, target=target, highlight=named, **shared)
        axes.set(title=literal(f"class {classes[target]}", 18), xlabel="", ylabel="")
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.get_legend().remove()
        for top in axes.child_axes:
            top.set_xlabel("")
    for axes in panels[count:]:
        axes.remove()
    across += "; above, the non-zeros" if any(axes.child_axes for axes in figure.axes) else ""
    across += f"; first {count} of {len(classes)} classes" if count < len(classes) else ""
    figure.supxlabel(across, fontsize="medium")
    figure.supylabel(up, fontsize="medium")
    handles, labels = panels[0].get_legend_handles_labels()
    columns = 5 if max(map(len, labels)) < 14 else 3
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def _boundary(sweep: Sweep) -> Figure:
    """In the file's own units."""
    dataset, encoding, figure = sweep.dataset, sweep.predictor.encoding, _figure(5.8, 3.9)
    axes = plots.boundary(
        replace(sweep.chosen.fit[sweep.best], model=sweep.predictor.in_file_units()),
        encoding(dataset.rows) * encoding.scale + encoding.shift,
        dataset.targets,
        figure.subplots(),
        names=encoding.numbers,
        classes=dataset.classes,
        margins=sweep.settings.model == "svm",
    )
    axes.set_title(literal(f"{dataset.target}, C = {sweep.strengths[sweep.best]:.3g}", 60))
    return figure


def _errors(sweep: Sweep, test: Holdout) -> Figure:
    classes, name = sweep.dataset.classes, sweep.scoring
    if classes is None:
        figure = _figure(5.8, 3.9)
        axes = plots.residuals(test.predicted, test.dataset.y, figure.subplots())
    else:
        width = min(3.8 + 0.25 * len(classes), WIDTH)
        figure = _figure(width, 0.85 * width)
        axes = plots.confusion(test.confusion, figure.subplots(), classes=classes)
    score = _typeset(f"{title(name)} {shown(name, test.scores[name])}")
    axes.set_title(f"{literal(sweep.dataset.target)}: test {score}")
    return figure
