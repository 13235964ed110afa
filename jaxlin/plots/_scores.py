"""The held-out score and the gap, against the strength."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from jaxlin._core.result import Fit
from jaxlin._verbs.cross_validate import CrossValidation
from jaxlin.plots._axes import by_strength, given_or_new, mark_strength, power_of_ten, strength_axis

# A gap of zero has no place on a log axis, and none below rounding means anything.
SMALLEST_GAP = 1e-16
MARKED: dict[str, Any] = {"marker": "o", "markersize": 3}


def scores(result: CrossValidation, ax: Axes | None = None, **line: Any) -> Axes:
    """The mean held-out score by strength, a band of one standard error, and a ring on the best.

    A result with `per_target` gets a line for each target. `line` goes to `Axes.plot`.
    """
    if not isinstance(result, CrossValidation):
        raise TypeError(f"result is a {type(result).__name__}; pass that of `cross_validate`.")
    ax, strengths = given_or_new(ax), np.asarray(result.strengths)
    order, means = np.argsort(strengths), np.asarray(result.scores).reshape(len(strengths), -1)
    errors = np.full_like(means, np.nan)
    if result.fold_scores is not None and len(result.fold_scores) > 1:
        folds = np.ma.masked_invalid(np.asarray(result.fold_scores).reshape(-1, *means.shape))
        errors = (folds.std(axis=0, ddof=1) / np.ma.sqrt(folds.count(axis=0))).filled(np.nan)
    strength_axis(ax, strengths)
    for mean, error, best in zip(means.T, errors.T, np.ravel(result.best_index), strict=True):
        (drawn,) = ax.plot(strengths[order], mean[order], **MARKED | line)
        band, colour = ((mean - error)[order], (mean + error)[order]), drawn.get_color()
        ax.fill_between(strengths[order], *band, color=colour, alpha=0.15, linewidth=0)
        ax.plot(strengths[best], mean[best], "o", color=colour, fillstyle="none", markersize=10)
    ax.set_ylabel("Held-out score" + ("" if np.isnan(errors).all() else " (± 1 s.e.)"))
    return ax


def gaps(fit: Fit, ax: Axes | None = None, *, chosen: float | None = None, **line: Any) -> Axes:
    """The largest gap at each strength, with a line at the `chosen` one."""
    strengths, order = by_strength(fit)
    ax, largest = given_or_new(ax), np.asarray(fit.gap).reshape(len(order), -1).max(axis=1)[order]
    strength_axis(ax, strengths)
    ax.plot(strengths, np.maximum(largest, SMALLEST_GAP), **MARKED | line)
    # Up to 1, so that rounding noise in a tiny gap does not fill the axis.
    ax.update_datalim([(strengths[0], 1)])
    ax.set(yscale="log", ylabel="Relative gap (upper bound)")
    ax.yaxis.set_major_formatter(power_of_ten)
    ax.yaxis.set_minor_locator(NullLocator())
    if chosen is not None:
        mark_strength(ax, chosen)
    return ax
