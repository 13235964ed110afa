"""The look that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager

from jaxlin.files.errors import log

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
MARKERS = "o", "s", "^", "D", "v"
GREY = "#777777"
# A journal's full text width, in inches.
WIDTH = 7.0
# For the scripts that matplotlib's own font lacks.
WIDE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Zen Hei"),
    *("Microsoft YaHei", "Malgun Gothic", "PingFang SC", "Hiragino Sans", "Arial Unicode MS"),
)
SETTINGS: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "savefig.dpi": 200,
    "text.usetex": False,
    "text.parse_math": True,
}


@contextmanager
def paper() -> Iterator[None]:
    installed = set(font_manager.get_font_names())
    families = ["DejaVu Sans", *(name for name in WIDE_FONTS if name in installed)]
    with (
        matplotlib.rc_context(SETTINGS | {"font.family": families}),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    for message in {_reworded(str(warning.message)) for warning in caught}:
        log.warning(message)


def _reworded(message: str) -> str:
    if message.startswith("Glyph"):
        return "The plots lack a font for some names. Install one such as Noto Sans CJK."
    return message


def literal(text: str, most: int = 30) -> str:
    """A user's text, cut to fit, which matplotlib reads neither as maths nor as a hidden label."""
    text = " ".join(text.split())
    text = text if len(text) <= most else text[: most - 1] + "…"
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")
