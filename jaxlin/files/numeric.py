"""A CSV file of plain numbers alone, which NumPy parses several times faster than cell by cell."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from jaxlin.files.columns import TextTable
from jaxlin.files.table import Dialect

# Each cut passes over the whole text, so after this many it is split for good.
MAX_CUTS = 8


def plain_matrix(rows: Sequence[str], width: int) -> np.ndarray | None:
    """None unless each line is `width` finite numbers between commas."""
    if not rows or not all(rows):
        return None
    try:
        matrix = np.loadtxt(rows, delimiter=",", comments=None, ndmin=2)
    except ValueError:
        return None
    return matrix if matrix.shape == (len(rows), width) and np.isfinite(matrix).all() else None


class NumericTable(TextTable):
    """Every column holds the whole lines, and is cut from them only if its spelling is wanted."""

    def __init__(
        self,
        source: str,
        names: list[str],
        rows: Sequence[str],
        matrix: np.ndarray,
        dialect: Dialect,
        first_line: int,
        unnamed: Collection[str],
    ) -> None:
        lines = range(first_line, first_line + len(rows))
        super().__init__(source, dict.fromkeys(names, rows), dialect, ",", lines, unnamed)
        self._parsed = dict(zip(names, matrix.T, strict=True))
        self._cuts = 0

    def _column(self, name: str) -> Sequence[str]:
        place = self.places[self.find(name)]
        self._cuts += 1
        if self._cuts > MAX_CUTS:
            return [cells[place].strip() for cells in self._cells]
        return [row.split(",", place + 1)[place].strip() for row in super()._column(name)]

    @cached_property
    def _cells(self) -> list[list[str]]:
        return [row.split(",") for row in self.columns[self.names[0]]]
