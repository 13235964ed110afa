"""Each coefficient's path along the strengths."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from jaxlin._core.result import Fit
from jaxlin.plots._axes import by_strength, given_or_new, legend, mark_strength, strength_axis
from jaxlin.plots._style import COLOURS, GREY, literal

MOST_PATHS = 500
MOST_COUNTS = 8


def coefficients(
    fit: Fit,
    ax: Axes | None = None,
    *,
    names: Sequence[str] | None = None,
    target: int | None = None,
    chosen: float | None = None,
    highlight: Sequence[int] | None = None,
) -> Axes:
    """The coefficients by strength, with a line at the `chosen` one.

    The columns in `highlight`, by default the seven largest, are coloured and named. Where the
    penalty selects, a triangle marks the last strength at which each one is still zero, and
    the top edge counts the non-zeros. `target` picks one of several targets or classes.
    """
    strengths, order = by_strength(fit)
    w = np.asarray(fit.model.w)[order]
    if (w.ndim == 3) != (target is not None):
        remedy = "pass `target`, the index of one" if w.ndim == 3 else "leave `target` out"
        raise ValueError(f"fit has {w[0].size // w.shape[-1]} targets or classes; {remedy}.")
    w = w if target is None else w[:, target]
    labels: list = list(range(w.shape[1]) if names is None else names)
    if len(labels) != w.shape[1]:
        raise ValueError(f"names has {len(labels)} entries, but fit has {w.shape[1]} features.")
    ranked = by_size(w, strengths, chosen)
    named = ranked[: len(COLOURS)] if highlight is None else np.asarray(highlight, int)
    others = ranked[~np.isin(ranked, named)]

    ax = given_or_new(ax)
    strength_axis(ax, strengths)
    ax.axhline(0, color=GREY, linewidth=0.5)
    counts = np.count_nonzero(w, axis=1)
    # From the strongest penalty, which is the least C but the greatest alpha.
    inwards = slice(None, None, 1 if counts[0] < counts[-1] else -1)
    selects, first = counts.min() < counts.max(), np.argmax(w[inwards] != 0, axis=0)
    entry = strengths[inwards][first - 1]
    for colour, j in zip(cycle(COLOURS), named):
        name = f"column {labels[j]}" if str(labels[j]).isdecimal() else str(labels[j])
        marker = "o" if len(w) == 1 else ""
        ax.plot(strengths, w[:, j], color=colour, marker=marker, label=literal(name))
        if selects and first[j]:
            ax.plot(entry[j], 0, "^", color=colour, markersize=6, zorder=3)
    if len(shown := others[: max(MOST_PATHS - len(named), 0)]):
        label = f"{len(shown)} others" if len(shown) == len(others) else f"next {len(shown)}"
        # One line with breaks in it draws many times faster than a line for each.
        across = np.tile(np.append(strengths, np.nan), len(shown))
        up = np.pad(w[:, shown].T, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
        ax.plot(across, up, color="#CCCCCC", linewidth=0.5, label=label, zorder=1)
        if selects and len(entries := np.unique(entry[shown[first[shown] > 0]])):
            ax.plot(entries, 0 * entries, "^", color=GREY, markersize=3)
    if chosen is not None:
        mark_strength(ax, chosen)
    if selects:
        _count_along_the_top(ax, strengths, counts)
    ax.set_ylabel("Coefficient")
    legend(ax)
    return ax


def by_size(w: np.ndarray, strengths: np.ndarray, chosen: float | None) -> np.ndarray:
    """The columns by their size at the chosen strength, and then by their largest anywhere."""
    size = abs(w).reshape(len(w), -1, w.shape[-1]).max(axis=1)
    keys = [size.max(axis=0)] + ([] if chosen is None else [size[abs(strengths - chosen).argmin()]])
    return np.lexsort(np.negative(keys))


def _count_along_the_top(ax: Axes, strengths: np.ndarray, counts: np.ndarray) -> None:
    room = int(np.clip(ax.bbox.width / ax.figure.dpi / 0.6, 2, MOST_COUNTS))
    places = np.unique(np.linspace(0, len(counts) - 1, room).round().astype(int))
    top = ax.secondary_xaxis("top")
    top.set_xticks(strengths[places], list(map(str, counts[places])))
    top.minorticks_off()
    top.set_xlabel("Non-zero coefficients")
