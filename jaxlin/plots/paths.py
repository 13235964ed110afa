"""Scores, gaps and coefficients against the strength."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from jaxlin.plots.style import COLOURS, GREY, WIDTH, literal

# A gap of zero has no place on a log axis, and none below rounding means anything.
SMALLEST_GAP = 1e-16
MOST_PATHS = 500
MOST_PANELS = 12


class Axis(NamedTuple):
    strengths: np.ndarray
    best: int
    label: str


class Curve(NamedTuple):
    score: np.ndarray
    error: np.ndarray
    gap: np.ndarray


def plot_scores(axis: Axis, curves: dict[str, Curve], score_label: str) -> Figure:
    figure = Figure((WIDTH, 2.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, curve in curves.items():
        # The two solvers' scores often coincide, so the marker of one fits inside the other's.
        exact = name == "exact"
        look: dict = {"color": COLOURS[0 if exact else 1], "marker": "o" if exact else "s"}
        if not exact:
            look |= {"linestyle": "--", "markerfacecolor": "none", "markersize": 5.5}
        left.plot(axis.strengths, curve.score, label=name, **look)
        band = curve.score - curve.error, curve.score + curve.error
        left.fill_between(axis.strengths, *band, color=look["color"], alpha=0.15, linewidth=0)
        right.plot(axis.strengths, np.maximum(curve.gap, SMALLEST_GAP), **look)
    # No score exceeds 1.
    bottom, top = left.get_ylim()
    left.set_ylim(top=min(top, 1 + 0.05 * abs(1 - bottom)))
    left.set_ylabel(f"{score_label} (± 1 s.e.)")
    # Up to 1, so that rounding noise in a tiny gap does not fill the panel.
    gaps = np.nan_to_num([curve.gap for curve in curves.values()], nan=1, posinf=1)
    span = max(gaps.min(), SMALLEST_GAP) / 10, 2 * max(gaps.max(), 1)
    right.set(yscale="log", ylim=span, ylabel="Relative gap (upper bound)")
    for axes in (left, right):
        _strength_axis(axes, axis, f"chosen: {axis.strengths[axis.best]:.3g}")
        axes.set_xlabel(axis.label)
        axes.grid(axis="y", linewidth=0.4, alpha=0.4)
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def plot_coefficients(
    axis: Axis, w: np.ndarray, names: list[str], classes: list[str], label: str
) -> Figure:
    """`w` is `(K, d)`, or `(K, T, d)` for a panel a class. The largest paths are named."""
    paths = w.reshape(len(w), -1, w.shape[-1])
    count = min(paths.shape[1], MOST_PANELS)
    rows = math.ceil(count / 5)
    columns = math.ceil(count / rows)
    figure = Figure((WIDTH, 3.4 if count == 1 else 1.1 + 1.5 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    order = np.argsort(-abs(paths[axis.best, :count]).max(axis=0), kind="stable")
    named, others = order[: len(COLOURS)], order[len(COLOURS) : MOST_PATHS]
    for panel, axes in enumerate(panels[:count]):
        axes.axhline(0, color=GREY, linewidth=0.5)
        _strength_axis(axes, axis, "chosen", ticks=8 if count == 1 else 4)
        if len(others):
            lines = [np.column_stack([axis.strengths, paths[:, panel, j]]) for j in others]
            shown = f"{len(others)} others" if len(order) <= MOST_PATHS else f"next {len(others)}"
            axes.add_collection(LineCollection(lines, colors="#CCCCCC", lw=0.5, label=shown))
        for colour, j in zip(COLOURS, named, strict=False):
            marker = "o" if len(w) == 1 else ""
            line = axis.strengths, paths[:, panel, j]
            name = f"column {names[j]}" if names[j].isdecimal() else names[j]
            axes.plot(*line, color=colour, marker=marker, label=literal(name))
        if count > 1:
            axes.set_title(literal(f"class {classes[panel]}", 18))
            axes.yaxis.set_major_locator(MaxNLocator(4))
    for axes in panels[count:]:
        axes.remove()
    handles, labels = panels[0].get_legend_handles_labels()
    first = len(handles) - len(named)
    entries = handles[first:] + handles[:first][::-1], labels[first:] + labels[:first][::-1]
    if count == 1:
        panels[0].set(xlabel=axis.label, ylabel=label)
        figure.legend(*entries, loc="outside right center")
    else:
        rest = f"; first {count} of {len(classes)} classes" if count < len(classes) else ""
        figure.supxlabel(axis.label + rest, fontsize="medium")
        figure.supylabel(label, fontsize="medium")
        longest = max(map(len, labels))
        figure.legend(*entries, loc="outside upper center", ncols=5 if longest < 14 else 3)
    return figure


def _strength_axis(axes: Axes, axis: Axis, label: str, ticks: int = 6) -> None:
    positive = axis.strengths[axis.strengths > 0]
    # With the chosen line as its only content, the axis would have no length.
    axes.update_datalim(np.column_stack([axis.strengths] * 2), updatey=False)
    if len(positive) == len(axis.strengths):
        axes.set_xscale("log")
        if positive.max() >= 100 * positive.min():
            axes.xaxis.set_major_locator(LogLocator(numticks=ticks))
            axes.xaxis.set_minor_locator(NullLocator())
    elif len(positive):
        axes.set_xscale("symlog", linthresh=positive.min())
    axes.axvline(axis.strengths[axis.best], color=GREY, linestyle=":", linewidth=1, label=label)
