"""A classifier on two features: the rows, the boundary, the margins and the support vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from jaxlin._core.data import check_labels
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin.plots._axes import given_or_new, legend
from jaxlin.plots._style import COLOURS, MARKERS, literal

RESOLUTION = 400
MOST_NAMED = 14


def boundary(
    fit: Fit | Linear,
    X: Any,
    y: Any,
    ax: Axes | None = None,
    *,
    names: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    margins: bool = True,
) -> Axes:
    """The rows `X` and `y` that `fit` was given, under its model at one strength.

    `margins` is for an SVM. It draws the lines `f(x) = ±1`, or for a joint loss those where a class
    leads by 1, and rings an exact fit's support vectors.
    """
    model = fit.model if isinstance(fit, Fit) else fit
    points, signs = np.asarray(X, float), np.asarray(check_labels(np.asarray(y)))
    if points.shape != (len(signs), 2):
        raise ValueError(f"X has shape {points.shape}; pass two features for each label in y.")
    if np.shape(model.w) != (*signs.shape[1:], 2):
        raise ValueError(
            f"The model's w has shape {np.shape(model.w)}, not {(*signs.shape[1:], 2)}; "
            "pass one strength's lane, as `fit[k]`."
        )
    w, b = np.atleast_2d(model.w), np.atleast_1d(model.b)
    y = np.ravel(signs > 0) if len(w) == 1 else signs.argmax(axis=1)
    default = ["−1", "+1"] if len(w) == 1 else [f"class {index}" for index in range(len(w))]
    classes = default if classes is None else classes
    names = list(map(str, getattr(X, "columns", ("x₁", "x₂")) if names is None else names))
    if len(names) != 2 or len(classes) != len(default):
        raise ValueError(f"Pass two names and {len(default)} classes.")
    joint = isinstance(fit, Fit) and np.ndim(fit.status) < np.ndim(model.b)
    support: Any = np.zeros(len(points), bool)
    # Only an exact fit's duals are exactly zero away from the margin.
    if margins and isinstance(fit, Fit) and fit.dual is not None and fit.history is None:
        if fit.dual.shape[-1] != len(points):
            raise ValueError("X is not the rows of fit; for other rows, pass `fit.model`.")
        support = np.atleast_2d(fit.support).any(axis=0)
    ax = given_or_new(ax)
    low, high = points.min(axis=0), points.max(axis=0)
    pad = np.where(high > low, 0.07 * (high - low), 1)
    low, high = low - pad, high + pad
    across, up = np.linspace(low, high, RESOLUTION).T
    colours = np.array([to_rgb(colour) for colour in COLOURS])
    if len(classes) > len(COLOURS):
        colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(classes)))[:, :3]

    def score(lane: int) -> np.ndarray:
        return w[lane, 0] * across[None] + w[lane, 1] * up[:, None] + b[lane]

    # With two classes, the first has a score of zero everywhere.
    top = np.zeros((RESOLUTION, RESOLUTION)) if len(w) == 1 else score(0)
    winner = np.zeros(top.shape, int)
    for index in range(1, len(classes)):
        rival = score(index if len(w) > 1 else 0)
        winner, top = np.where(rival > top, index, winner), np.maximum(rival, top)
    extent = low[0], high[0], low[1], high[1]
    ax.imshow(0.9 + 0.1 * colours[winner], extent=extent, origin="lower", aspect="auto")

    size = float(np.clip(4000 / len(points), 3, 22))
    for index, name in enumerate(classes):
        ax.scatter(
            points[y == index, 0],
            points[y == index, 1],
            s=size,
            color=colours[index],
            marker=MARKERS[index % len(MARKERS)],
            linewidths=0,
            label=literal(str(name), 20) if index < MOST_NAMED else None,
        )
    if support.any():
        ring: dict = {"facecolors": "none", "edgecolors": "#333333", "linewidths": 0.5}
        ax.scatter(
            points[support, 0], points[support, 1], 3.5 * size, label="support vector", **ring
        )

    def trace(values: np.ndarray, level: float, colour: str, dashes: str, width: float) -> None:
        if values.min() < level < values.max():
            look: dict = {"colors": colour, "linestyles": dashes, "linewidths": width}
            ax.contour(across, up, values, [level], **look)

    # Past a few classes, lines would hide the rows, and the tints show the regions well enough.
    if len(w) <= len(COLOURS):
        scores = np.array([score(lane) for lane in range(len(w))])
        for lane, values in enumerate(scores):
            rivals = np.delete(scores, lane, axis=0).max(axis=0) if len(w) > 1 else 0
            trace(values - rivals, 0, "black", "-", 1.3)
            lead, levels = (values - rivals, [1]) if joint else (values, [-1, 1])
            for level in levels if margins else []:
                trace(lead, level, COLOURS[lane] if len(w) > 1 else "black", "--", 0.7)
        ax.plot([], [], color="black", label="boundary")
        if margins:
            ax.plot([], [], color="black", linestyle="--", linewidth=0.7, label="margins")
    ax.set(xlabel=literal(names[0], 50), ylabel=literal(names[1], 50))
    ax.set(xlim=extent[:2], ylim=extent[2:])
    legend(ax, markerscale=(22 / size) ** 0.5)
    return ax
