"""An SVM on two features: the rows, the boundary, the margins and the support vectors."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from jaxlin.plots.style import COLOURS, MARKERS, literal

RESOLUTION = 400
MOST_NAMED = 14


def plot_boundary(
    points: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    b: np.ndarray,
    support: np.ndarray,
    names: list[str],
    classes: list[str],
    title: str,
) -> Figure:
    """`y` holds class indices. `w` is `(1, 2)` for two classes, and `(T, 2)` for one-vs-rest."""
    figure = Figure((5.8, 3.9), layout="constrained")
    axes = figure.subplots()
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
    axes.imshow(0.9 + 0.1 * colours[winner], extent=extent, origin="lower", aspect="auto")

    size = float(np.clip(4000 / len(points), 3, 22))
    for index, name in enumerate(classes):
        axes.scatter(
            points[y == index, 0],
            points[y == index, 1],
            s=size,
            color=colours[index],
            marker=MARKERS[index % len(MARKERS)],
            linewidths=0,
            label=literal(name, 20) if index < MOST_NAMED else None,
        )
    if support.any():
        ring: dict = {"facecolors": "none", "edgecolors": "#333333", "linewidths": 0.5}
        axes.scatter(
            points[support, 0], points[support, 1], 3.5 * size, label="support vector", **ring
        )

    def trace(values: np.ndarray, level: float, colour: str, dashes: str, width: float) -> None:
        if values.min() < level < values.max():
            look: dict = {"colors": colour, "linestyles": dashes, "linewidths": width}
            axes.contour(across, up, values, [level], **look)

    # Past a few classes, lines would hide the rows, and the tints show the regions well enough.
    if len(w) <= len(COLOURS):
        scores = np.array([score(lane) for lane in range(len(w))])
        for lane, values in enumerate(scores):
            rivals = np.delete(scores, lane, axis=0).max(axis=0) if len(w) > 1 else 0
            trace(values - rivals, 0, "black", "-", 1.3)
            for level in (-1, 1):
                trace(values, level, COLOURS[lane] if len(w) > 1 else "black", "--", 0.7)
        axes.plot([], [], color="black", label="boundary")
        axes.plot([], [], color="black", linestyle="--", linewidth=0.7, label="margins")
    axes.set(xlabel=literal(names[0], 50), ylabel=literal(names[1], 50), title=literal(title, 60))
    axes.set(xlim=extent[:2], ylim=extent[2:])
    figure.legend(loc="outside right center", markerscale=(22 / size) ** 0.5)
    return figure
