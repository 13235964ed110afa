"""Results as tables: text for a terminal, and HTML for a notebook."""

import html
import itertools
import math
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._arrays.checks import count, is_hidden

# Beyond these, a printed result is abridged.
MAX_ROWS = 60
MAX_TABLES = 4
MAX_NAME = 40
GAP = "..."
# `vmap` and `jax.tree.map` can put anything in a result's fields, and give them any shape.
UNPRINTABLE = (TypeError, ValueError, IndexError, AttributeError, OverflowError, RuntimeError)


class Table(NamedTuple):
    header: Sequence[str]
    alignment: str
    """A "<" or ">" for each column."""
    length: int
    row: Callable[[int], Sequence[str]]
    title: str = ""
    notes: Sequence[str] = ()
    kept: Collection[int] = ()
    """Rows that abridging must show."""

    def shown(self, max_rows: int | None) -> list[Sequence[str]]:
        """The first and last rows, and those that are `kept`."""
        if max_rows is None or self.length <= max_rows:
            return [self.row(index) for index in range(self.length)]
        end = max(max_rows // 3, 1)
        wanted = {*range(end), *range(self.length - end, self.length), *sorted(self.kept)[:end]}
        rows = [self.row(0)]
        for last, index in itertools.pairwise(sorted(wanted)):
            if index > last + 1:
                rows.append([f"{GAP} {index - last - 1} more", *[""] * (len(self.header) - 1)])
            rows.append(self.row(index))
        return rows

    def text(self, max_rows: int | None) -> str:
        rows = [self.header, *self.shown(max_rows)]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(_padded, row, self.alignment, widths)).rstrip() for row in rows]
        return "\n".join(filter(None, [self.title, *lines, *self.notes]))

    def html(self, max_rows: int | None) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            sides = ({"<": "left", ">": "right"}[side] for side in self.alignment)
            cells = (
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        title = self.title and f"<p><b>{html.escape(self.title)}</b></p>"
        body = "".join(line("td", row) for row in self.shown(max_rows))
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        head = line("th", self.header)
        return f"{title}<table><thead>{head}</thead><tbody>{body}</tbody></table>{notes}"


class Printed:
    """A dataclass that prints a table for each of its lanes, or its fields if it cannot."""

    def _tables(self) -> tuple[tuple[int, ...], Callable[[tuple[int, ...]], Table]]:
        """The shape of the lanes that get a table each, and the function that makes one."""
        raise NotImplementedError

    def to_string(self, max_rows: int | None = None) -> str:
        """What `print` shows, but in full unless `max_rows` is given."""
        max_rows = None if max_rows is None else count("max_rows", max_rows, least=2)
        if parts := self._rendered(Table.text, max_rows):
            return "\n\n".join(parts)
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(fields)})"

    def __repr__(self) -> str:
        return self.to_string(MAX_ROWS)

    def _repr_html_(self) -> str | None:
        parts = self._rendered(Table.html, MAX_ROWS)
        # Without these classes, a notebook typesets whatever lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>' if parts else None
        )

    def _rendered(self, render: Callable[[Table, Any], str], max_rows: int | None) -> list[str]:
        try:
            lanes, table = self._tables()
            shown = itertools.islice(np.ndindex(lanes), None if max_rows is None else MAX_TABLES)
            parts = [render(table(lane), max_rows) for lane in shown]
        except UNPRINTABLE:
            return []
        left = math.prod(lanes) - len(parts)
        return parts + [f"{GAP} {left} more tables; `to_string()` has them all"] * (left > 0)


def readable(*arrays: Any) -> list[np.ndarray]:
    """NumPy's view of arrays whose entries are at hand."""
    if not all(isinstance(a, Array | np.ndarray | np.generic) and not is_hidden(a) for a in arrays):
        raise TypeError("Only concrete arrays make a table.")
    return [np.asarray(array) for array in arrays]


def lane_name(lane: Sequence[int]) -> str:
    return ",".join(map(str, lane))


def plain(name: Any) -> str:
    """A user's name on one line, with no control characters for a terminal to obey."""
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))
    # Names that share a long beginning differ at their ends.
    half = (MAX_NAME - len(GAP)) // 2
    return text if len(text) <= MAX_NAME else text[:half] + GAP + text[-half:]


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(unicodedata.combining(letter) > 0 for letter in text)


def _padded(cell: str, side: str, width: int) -> str:
    space = " " * (width - _width(cell))
    return cell + space if side == "<" else space + cell
