"""What the figures share: an axis to draw on, checked results, and the axis of strengths."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from jaxlin._core.result import Fit
from jaxlin.plots._style import GREY

RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def given_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # It chooses a display, which a caller's own axis does not need.

    return pyplot.subplots(layout="constrained")[1]


def legend(ax: Axes, **look: Any) -> None:
    """Beside the axis, if the figure's layout will make room there."""
    if ax.figure.get_constrained_layout():
        look |= {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    ax.legend(**look)


def by_strength(fit: Any) -> tuple[np.ndarray, np.ndarray]:
    """A sweep's strengths in ascending order, and their lanes."""
    if not isinstance(fit, Fit) or np.ndim(fit.strength) == 0:
        raise TypeError("fit must be the result of `fit` or `train` for a grid of strengths.")
    strengths = np.asarray(fit.strength).reshape(len(fit.strength), -1)
    if (strengths != strengths[:, :1]).any():
        raise ValueError("The targets of fit have different strengths; pass one, as `fit[:, t]`.")
    order = np.argsort(strengths[:, 0])
    return strengths[order, 0], order


def strength_axis(ax: Axes, strengths: np.ndarray) -> None:
    positive = strengths[strengths > 0]
    ax.set_xlabel("Strength")
    if len(positive) == len(strengths):
        ax.set_xscale("log")
        if positive.max() >= 100 * positive.min():
            ax.xaxis.set_major_locator(LogLocator())
            ax.xaxis.set_major_formatter(power_of_ten)
            ax.xaxis.set_minor_locator(NullLocator())
    elif len(positive):
        ax.set_xscale("symlog", linthresh=positive.min())


def power_of_ten(value: float, _: Any) -> str:
    """A tick's label. matplotlib's own is a formula, whose parser is slow to start and to run."""
    power = round(np.log10(value))
    return (
        f"10{str(power).translate(RAISED)}" if np.isclose(value / 10.0**power, 1) else f"{value:g}"
    )


def mark_strength(ax: Axes, strength: float) -> None:
    ax.axvline(strength, color=GREY, linestyle=":", linewidth=1, label=f"chosen: {strength:.3g}")
