"""Columns of text cells, as numbers, dates or categories."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from jaxlin.files import cells, dates
from jaxlin.files.errors import InputError
from jaxlin.files.table import Dialect, Kind, Table

PLAIN = re.compile(r"[-+.\deE]*")
# With a comma for the decimal mark, 1.234 is a whole number.
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
WITH_UNIT = re.compile(r".*\d\s?(?P<unit>(?:[^\W\d_]|[°℃℉㎡])\D{0,11})")
# With no more values than this, "36 months" and "60 months" serve as categories.
FEW_VALUES = 10


class TextTable(Table):
    def __init__(
        self,
        source: str,
        columns: Mapping[str, Sequence[str]],
        dialect: Dialect,
        separator: str | None = ",",
        lines: Sequence[int] | None = None,
        unnamed: Collection[str] = (),
    ) -> None:
        self.source, self.columns, self.dialect = source, columns, dialect
        self.separator, self.lines, self.unnamed = separator, lines, unnamed
        self.names, self.size = list(columns), len(next(iter(columns.values()), ()))
        self._parsed: dict[str, np.ndarray | None] = {}

    @cached_property
    def blank(self) -> np.ndarray:
        first, *others = self.columns.values()
        rows = (
            not cell and not any(other[row] for other in others) for row, cell in enumerate(first)
        )
        return np.fromiter(rows, bool, self.size)

    def where(self, row: int, name: str) -> str:
        if self.lines is None:
            return super().where(row, name)
        return f"{self.source}, line {self.lines[row]} (row {row + 1}), column {name!r}"

    def text(self, name: str) -> np.ndarray:
        return np.array(self._column(name), object)

    def kind(self, name: str) -> Kind:
        """What most of the cells are. A stray word among numbers is then an error, not a class."""
        if self._plain(name) is not None:
            return "number"
        distinct = set(self._distinct(name))
        if not distinct:
            return "number" if len(set(self._column(name)) - {""}) < 2 else "text"
        column = [cell for cell in self._column(name) if cell in distinct]

        def mostly(chosen: set[str]) -> bool:
            return 2 * sum(cell in chosen for cell in column) > len(column)

        if mostly(set(filter(cells.is_number, distinct))):
            return "number"
        if len(distinct) > FEW_VALUES and _unit(distinct):
            return "number"
        days = set(filter(dates.DATE.fullmatch, distinct))
        if mostly(days) and not any(map(dates.CODE.fullmatch, distinct - days)):
            return "date"
        if all(map(dates.TIME.fullmatch, distinct)):
            return "date"
        pattern = self.dialect.date_format
        return "date" if pattern and dates.readings(distinct, pattern) else "text"

    def numbers(self, names: Sequence[str], dates: Sequence[str] = ()) -> np.ndarray:
        matrix, dated = np.empty((self.size, len(names))), set(dates)
        for place, name in enumerate(names):
            values = None if name in dated else self._plain(name)
            if values is None:
                reading = self._dates(name) if name in dated else self._numbers(name)
                values = np.array([reading.get(cell, np.nan) for cell in self._column(name)])
            matrix[:, place] = values
        return matrix

    def _column(self, name: str) -> Sequence[str]:
        return self.columns[self.find(name)]

    def _distinct(self, name: str) -> list[str]:
        return [cell for cell in dict.fromkeys(self._column(name)) if not cells.is_empty(cell)]

    def _refuse(self, name: str, cell: str, cause: str) -> InputError:
        row = self._column(name).index(cell)
        return InputError(f"{self.where(row, name)}: {cell[:60]!r} {cause}")

    def _plain(self, name: str) -> np.ndarray | None:
        """The fast way, for a column of numbers as programs write them."""
        name = self.find(name)
        if name not in self._parsed:
            self._parsed[name] = self._parse_plain(self._column(name))
        return self._parsed[name]

    def _parse_plain(self, column: Sequence[str]) -> np.ndarray | None:
        joined = "".join(column)
        if self.dialect.decimal == "," or not joined or not PLAIN.fullmatch(joined):
            return None
        may_be_grouped = self.separator != "," and "." in joined
        if may_be_grouped and all(GROUPED.fullmatch(cell) for cell in column if "." in cell):
            return None
        try:
            return np.array([cell or "nan" for cell in column] if "" in column else column, float)
        except ValueError:
            return None

    def _numbers(self, name: str) -> dict[str, float]:
        distinct = self._distinct(name)
        readings = {
            mark: {cell: cells.number(cell, mark) for cell in distinct}
            for mark in self.dialect.decimal or ".,"
        }
        whole = {mark: read for mark, read in readings.items() if None not in read.values()}
        if not whole and (unit := _unit(distinct)):
            # Dropping it would let a later file in pounds pass for one in kilograms.
            cause = f"has the unit {unit!r}. Move it to the header, or sweep with --categorical."
            raise self._refuse(name, distinct[0], cause)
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
        for column in self.columns.values():
            for cell in set(column[:1000]):
                fitting = [mark for mark in ".," if cells.number(cell, mark) is not None]
                if len(fitting) == 1:
                    marks.add(fitting[0])
        return marks

    def _dates(self, name: str) -> dict[str, float]:
        distinct, pattern = self._distinct(name), self.dialect.date_format
        readings = dates.readings(distinct, pattern)
        remedy = "Pass a pattern such as --date-format %d/%m/%Y, or --drop the column."
        if not readings:
            odd = (cell for cell in distinct if not dates.readings([cell], pattern))
            cause = f"is not a date in a known spelling that the whole column shares. {remedy}"
            raise self._refuse(name, next(odd, distinct[0]), cause)
        if len(readings) > 1:
            cell = next(cell for cell in distinct if readings[0][cell] != readings[1][cell])
            cause = f"could have its day or its month first. {remedy}"
            if dates.TIME.fullmatch(cell):
                cause = "could be a time or a day. Pass --date-format %H.%M.%S or %d.%m.%y."
            raise self._refuse(name, cell, cause)
        return readings[0]


def _unit(distinct: Collection[str]) -> str:
    """The unit that follows a number in every cell, or ""."""
    match = WITH_UNIT.fullmatch(next(iter(distinct), ""))
    unit = match["unit"] if match else ""
    numbers = (
        cell.endswith(unit) and cells.is_number(cell[: -len(unit)].strip()) for cell in distinct
    )
    return unit if unit and all(numbers) else ""
