"""The look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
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
    "axes.formatter.limits": (-5, 7),
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "savefig.dpi": 200,
    "text.usetex": False,
    "text.parse_math": True,
}

# Inside `paper`, the characters that none of its fonts has.
_undrawn: ContextVar[set[str] | None] = ContextVar("undrawn", default=None)


@cache
def _families() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in WIDE_FONTS if name in installed)]


@contextmanager
def paper() -> Iterator[None]:
    """The command's look, with one warning for all the characters that cannot be drawn."""
    undrawn: set[str] = set()
    token = _undrawn.set(undrawn)
    try:
        with matplotlib.rc_context(SETTINGS | {"font.family": _families()}):
            yield
    finally:
        _undrawn.reset(token)
    if undrawn:
        log.warning("The plots lack a font for some names. Install one such as Noto Sans CJK.")


def _drawable(character: str) -> str:
    """matplotlib would warn about each character that no font has."""
    if " " <= character <= "~" or (undrawn := _undrawn.get()) is None:
        return character
    paths = (
        font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _families()
    )
    if any(font_manager.get_font(path).get_char_index(ord(character)) for path in paths):
        return character
    undrawn.add(character)
    return "□"


def literal(text: str, most: int = 30) -> str:
    """A user's text, cut to fit, which matplotlib reads neither as maths nor as a hidden label."""
    text = " ".join(text.split())
    text = "".join(map(_drawable, text if len(text) <= most else text[: most - 1] + "…"))
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")
