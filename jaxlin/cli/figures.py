"""Which plots a sweep gets, and what goes into them."""

from pathlib import Path

import numpy as np

from jaxlin.cli.report import SCORE_NAMES, measures
from jaxlin.cli.sweep import Sweep
from jaxlin.plots import style
from jaxlin.plots.boundary import plot_boundary
from jaxlin.plots.paths import Axis, Curve, plot_coefficients, plot_scores


def draw(sweep: Sweep, folder: Path) -> list[str]:
    dataset, encoding, fit = sweep.dataset, sweep.predictor.encoding, sweep.chosen.fit
    classes = dataset.classes or []
    label = "C (weight of the mean loss)" if classes else "α (weight of the penalty)"
    axis = Axis(sweep.strengths, sweep.best, label)
    curves = {
        name: Curve(run.scores, run.score_errors, measures(run)["gap"])
        for name, run in sweep.runs.items()
    }
    score = SCORE_NAMES.get(sweep.scoring, sweep.scoring).replace("-", "−").replace("R2", "R²")
    unit = "Coefficient (standardised)" if dataset.standardize else "Coefficient"
    with style.paper():
        figures = {
            "scores.png": plot_scores(axis, curves, f"Held-out {score}"),
            "coefficients.png": plot_coefficients(
                axis, fit.model.w, encoding.feature_names, classes, unit
            ),
        }
        if classes and len(encoding.numbers) == dataset.width == 2:
            # The plot is in the file's own units.
            w = np.atleast_2d(sweep.predictor.model.w) / encoding.scale
            b = np.atleast_1d(sweep.predictor.model.b) - w @ encoding.shift
            points = encoding(dataset.rows) * encoding.scale + encoding.shift
            # Only the exact solver's duals are exactly zero away from the margin.
            support: np.ndarray = np.zeros(len(points), bool)
            if "exact" in sweep.runs:
                support = np.atleast_2d(fit.support[sweep.best]).max(axis=0)
            title = f"{dataset.target}, C = {sweep.strengths[sweep.best]:.3g}"
            figures["boundary.png"] = plot_boundary(
                points, dataset.y, w, b, support, encoding.numbers, classes, title
            )
        for name, figure in figures.items():
            figure.savefig(folder / name)
    return list(figures)
