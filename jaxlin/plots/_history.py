"""How an optax run approached the optimum."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from jaxlin._core.result import Fit
from jaxlin.plots._axes import given_or_new, legend

MOST_NAMED = 8


def history(fit: Fit, ax: Axes | None = None) -> Axes:
    """The objective of `train` by step, as a multiple of its last value, for each strength.

    Several targets or classes are added up. With minibatches, the values are estimates.
    """
    if not isinstance(fit, Fit) or fit.history is None:
        raise TypeError("fit has no history; pass the result of `train`.")
    ax, lanes = given_or_new(ax), len(np.atleast_1d(fit.strength))
    strengths, steps = (np.asarray(part).reshape(lanes, -1) for part in (fit.strength, fit.steps))
    values = np.asarray(fit.history, float).reshape(lanes, strengths.shape[1], -1).sum(axis=1)
    order = np.argsort(strengths[:, 0])
    named = order[np.linspace(0, lanes - 1, MOST_NAMED).round().astype(int)]
    for lane, colour in zip(order, colormaps["viridis"](np.linspace(0, 0.9, lanes)), strict=True):
        path = values[lane, : max(steps[lane].max(), 1)]
        # A run that diverged is measured from its start.
        usable = path[np.isfinite(path) & (path > 0)]
        unit = min(usable[-1], usable[0]) if len(usable) else 1
        label = f"{strengths[lane, 0]:.3g}" if lane in named else None
        look: dict = {"color": colour, "label": label, "marker": "o", "markevery": [len(path) - 1]}
        ax.plot(np.arange(1, len(path) + 1), path / unit, markersize=3, **look)
    ax.set(xscale="log", yscale="log", xlabel="Step", ylabel="Objective / final objective")
    if ax.get_ylim()[1] < 10 * ax.get_ylim()[0]:
        ax.set_yscale("linear")
    legend(ax, title="Strength")
    return ax
