"""Columns that have types already: those of a DataFrame, a dict or a Parquet file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from jaxlin.files import cells
from jaxlin.files.columns import TextTable
from jaxlin.files.dates import MIDNIGHT
from jaxlin.files.errors import InputError
from jaxlin.files.table import Dialect, Kind, Table


class FrameTable(Table):
    """Numbers and dates are taken as they are, and anything else as the text of a CSV file."""

    def __init__(self, source: str, columns: Mapping[str, Any], dialect: Dialect) -> None:
        self.source, self.dialect, self.names = source, dialect, list(columns)
        self.columns = {name: _array(column) for name, column in columns.items()}
        shapes = {column.shape for column in self.columns.values()}
        if len(shapes) > 1 or len(shape := shapes.pop()) != 1:
            raise InputError(f"{source} must hold one value for each row in every column.")
        (self.size,) = shape

    def kind(self, name: str) -> Kind:
        code = self.columns[name].dtype.kind
        if code in "fiuM":
            return "date" if code == "M" else "number"
        # Digits that were stored as text are codes.
        strings = "".join(cell for cell in self.columns[name] if isinstance(cell, str))
        return "text" if strings.isdecimal() else self._texts.kind(name)

    def numbers(self, names: Sequence[str], dates: Sequence[str] = ()) -> np.ndarray:
        matrix = np.empty((self.size, len(names)))
        for place, name in enumerate(names):
            matrix[:, place] = self._numbers(self.find(name), name in dates)
        return matrix

    def text(self, name: str) -> np.ndarray:
        name = self.find(name)
        if name in self._texts.columns:
            return self._texts.text(name)
        return np.array(_spelt(self.columns[name]), object)

    def _numbers(self, name: str, is_date: bool) -> np.ndarray:
        values, second = self.columns[name], np.timedelta64(1, "s")
        if values.dtype.kind == "M":
            return (values - np.datetime64(0, "s")) / second
        if values.dtype.kind == "m" and is_date:
            return MIDNIGHT + values / second
        # Under a decimal comma, the text 1.234 is not Python's float.
        if values.dtype.kind != "O" or not any(isinstance(cell, str) for cell in values):
            with suppress(TypeError, ValueError):
                return values.astype(float)
        return self._texts.numbers([name], [name] if is_date else [])[:, 0]

    @cached_property
    def _texts(self) -> TextTable:
        texts = {
            name: _spelt(column)
            for name, column in self.columns.items()
            if column.dtype.kind in "Ob"
        }
        return TextTable(self.source, texts, self.dialect)


def _array(column: Any) -> np.ndarray:
    if np.ma.is_masked(column):
        if column.dtype.kind in "fM":
            return column.filled(
                np.array("NaT" if column.dtype.kind == "M" else "nan", column.dtype)
            )
        return np.where(column.mask, np.array(None), column.data.astype(object))
    array = np.asarray(column)
    # Beside a string, NumPy would spell NaN as "nan".
    return np.asarray(column, object) if array.dtype.kind in "UST" else array


def _spelt(column: np.ndarray) -> list[str]:
    if column.dtype.kind == "M":
        column = column.astype("datetime64[us]").astype(object)
    return list(map(cells.spelt, column))
