"""The columns of a CSV or TSV file, as numbers, dates or text."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxlin.files import cells
from jaxlin.files.errors import InputError
from jaxlin.files.layout import find_layout
from jaxlin.files.table import Dialect, Kind, Table

PLAIN = re.compile(r"[-+.\deE]*")
# With a comma for the decimal mark, 1.234 is a whole number.
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


class DelimitedTable(Table):
    def __init__(self, text: str, source: str, dialect: Dialect, expected: Sequence[str]) -> None:
        layout = find_layout(text, source, dialect, expected)
        self.source, self.dialect, self.separator = source, dialect, layout.separator
        self.names, self.size = layout.names, len(layout.records)
        self.lines = [record.line for record in layout.records]
        self.columns = list(zip(*(record.cells for record in layout.records), strict=False))

    def where(self, row: int, name: str) -> str:
        return f"{self.source}, line {self.lines[row]} (row {row + 1}), column {name!r}"

    def text(self, name: str) -> np.ndarray:
        return np.array(self._column(name), object)

    def kind(self, name: str) -> Kind:
        """What most of the cells are. A stray word among numbers is then an error, not a class."""
        if self._plain(name) is not None:
            return "number"
        column = [cell for cell in self._column(name) if not cells.is_empty(cell)]
        if not column:
            return "number" if len(set(self._column(name)) - {""}) < 2 else "text"
        distinct = set(column)
        numbers = set(filter(cells.is_number, distinct))
        dates = set(filter(cells.DATE.fullmatch, distinct))
        if 2 * sum(cell in numbers for cell in column) > len(column):
            return "number"
        if 2 * sum(cell in dates for cell in column) > len(column):
            return "date"
        pattern = self.dialect.date_format
        return "date" if pattern and cells.date_readings(distinct, pattern) else "text"

    def numbers(self, names: Sequence[str], dates: Sequence[str] = ()) -> np.ndarray:
        matrix = np.empty((self.size, len(names)))
        for place, name in enumerate(names):
            values = None if name in dates else self._plain(name)
            if values is None:
                reading = self._dates(name) if name in dates else self._numbers(name)
                values = np.array([reading.get(cell, np.nan) for cell in self._column(name)])
            matrix[:, place] = values
        return matrix

    def _column(self, name: str) -> tuple[str, ...]:
        return self.columns[self.places[self.find(name)]]

    def _distinct(self, name: str) -> list[str]:
        return [cell for cell in dict.fromkeys(self._column(name)) if not cells.is_empty(cell)]

    def _refuse(self, name: str, cell: str, cause: str) -> InputError:
        row = self._column(name).index(cell)
        return InputError(f"{self.where(row, name)}: {cell[:60]!r} {cause}")

    def _plain(self, name: str) -> np.ndarray | None:
        """The fast way, for a column of numbers as programs write them."""
        column = self._column(name)
        if self.dialect.decimal == "," or not PLAIN.fullmatch("".join(column)):
            return None
        if self.separator != "," and all(GROUPED.fullmatch(c) for c in column if "." in c):
            return None
        try:
            return np.array(column, float)
        except ValueError:
            return None

    def _numbers(self, name: str) -> dict[str, float]:
        distinct = self._distinct(name)
        readings = {
            mark: {cell: cells.number(cell, mark) for cell in distinct}
            for mark in self.dialect.decimal or ".,"
        }
        whole = {mark: read for mark, read in readings.items() if None not in read.values()}
        if not whole:
            best = min(readings.values(), key=lambda read: list(read.values()).count(None))
            raise self._refuse(
                name,
                next(cell for cell, value in best.items() if value is None),
                "is not a number like the rest. Mend it, or sweep with --categorical or --drop "
                "for this column.",
            )
        mark = next(iter(whole))
        if len(whole) == 2 and whole["."] != whole[","]:
            cell = next(cell for cell in distinct if whole["."][cell] != whole[","][cell])
            if len(self._marks) == 1:
                (mark,) = self._marks
            elif "," in cell or self.separator == ";" or self._marks:
                raise self._refuse(
                    name,
                    cell,
                    f"could be {whole['.'][cell]:g} or {whole[','][cell]:g}. "
                    "Name the decimal mark: --decimal . or --decimal ,",
                )
        return {cell: value for cell, value in whole[mark].items() if value is not None}

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of those cells in the file that can be read in only one way."""
        marks = set()
        for column in self.columns:
            for cell in set(column[:1000]):
                fitting = [mark for mark in ".," if cells.number(cell, mark) is not None]
                if len(fitting) == 1:
                    marks.add(fitting[0])
        return marks

    def _dates(self, name: str) -> dict[str, float]:
        distinct, pattern = self._distinct(name), self.dialect.date_format
        readings = cells.date_readings(distinct, pattern)
        remedy = "Pass a pattern such as --date-format %d/%m/%Y, or --drop the column."
        if not readings:
            odd = (cell for cell in distinct if not cells.date_readings([cell], pattern))
            cause = f"is not a date in a known spelling that the whole column shares. {remedy}"
            raise self._refuse(name, next(odd, distinct[0]), cause)
        if len(readings) > 1:
            cell = next(cell for cell in distinct if readings[0][cell] != readings[1][cell])
            raise self._refuse(name, cell, f"could have its day or its month first. {remedy}")
        return readings[0]
