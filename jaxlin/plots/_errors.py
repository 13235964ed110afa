"""Where a model's predictions go wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxlin.plots._axes import given_or_new
from jaxlin.plots._style import COLOURS, literal

MOST_COUNTED = 12
MOST_NAMED = 40
# More points than this add time and no detail.
MOST_POINTS = 20_000


def confusion(counts: Any, ax: Axes | None = None, *, classes: Sequence[str] | None = None) -> Axes:
    """Counts with a row for each true class, shaded by each cell's share of its row."""
    counts = np.asarray(counts, float)
    names = [
        literal(str(name), 18) for name in (range(len(counts)) if classes is None else classes)
    ]
    if counts.shape != (len(names),) * 2:
        raise ValueError(
            f"counts has shape {counts.shape}; pass a row and a column for each class."
        )
    ax, totals = given_or_new(ax), counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Share of the true class", shrink=0.8)
    places = range(0, len(names), -(-len(names) // MOST_NAMED))
    labels = [names[place] for place in places]
    crowded = len(labels) * max(map(len, labels)) > 40
    ax.set_xticks(places, labels, rotation=90 if crowded else 0)
    ax.set_yticks(places, labels)
    if len(names) <= MOST_COUNTED:
        for (row, column), count in np.ndenumerate(counts):
            text = f"{count:.0f}" if count % 1 == 0 and count < 1e6 else f"{count:.3g}"
            colour = "white" if shares[row, column] > 0.6 else "black"
            ax.text(column, row, text, color=colour, ha="center", va="center", fontsize="small")
    ax.set(xlabel="Predicted class", ylabel="True class")
    return ax


def residuals(predicted: Any, y: Any, ax: Axes | None = None) -> Axes:
    """`y - predicted` against `predicted`. Of very many rows, a sample and the worst are drawn."""
    predicted, y = np.asarray(predicted, float), np.asarray(y, float)
    if predicted.ndim != 1 or predicted.shape != y.shape or not len(y):
        raise ValueError(f"predicted and y are {predicted.shape} and {y.shape}; pass two vectors.")
    ax, errors, rows = given_or_new(ax), y - predicted, np.arange(len(y))
    if len(y) > MOST_POINTS:
        sample = np.random.default_rng(0).choice(len(y), MOST_POINTS, replace=False)
        rows = np.union1d(sample, np.argsort(abs(errors))[-MOST_POINTS // 100 :])
    size = float(np.clip(4000 / len(rows), 3, 22))
    ax.scatter(predicted[rows], errors[rows], size, COLOURS[0], alpha=0.6, linewidths=0)
    ax.axhline(0, color="black", linewidth=0.7)
    ax.set(xlabel="Predicted", ylabel="Residual (true − predicted)")
    return ax
