"""A table's cells as features, under the rule for empty cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxlin.files.categories import unseen_message
from jaxlin.files.errors import InputError, log
from jaxlin.files.predictor import Rows
from jaxlin.files.table import Table

# The square of anything larger overflows float64.
LARGEST = 1e150


def read_rows(
    table: Table, numbers: Sequence[str], dates: Sequence[str], texts: Sequence[str], missing: str
) -> tuple[Rows, np.ndarray]:
    """The columns, and which of their rows can be used under the rule for empty cells."""
    rows = Rows(table.numbers(numbers, dates), {name: table.text(name) for name in texts})
    _require_finite(table, numbers, rows.numbers)
    if sparse.issparse(rows.numbers):
        return rows, np.ones(table.size, bool)
    empty = np.column_stack([np.isnan(rows.numbers), *(text == "" for text in rows.texts.values())])
    if missing == "error" and empty[~table.blank].any():
        empty[table.blank] = False
        row, place = np.unravel_index(empty.argmax(), empty.shape)
        raise InputError(
            f"{table.where(int(row), [*numbers, *texts][place])} is empty ({empty.sum():,} such "
            "cells in all). Pass --missing drop to leave out their rows, or --missing fill."
        )
    if missing == "fill" and empty.any():
        log.info(f"Filled {empty.sum():,} empty cells.")
    return rows, np.asarray(~empty.any(axis=1) | (missing == "fill"))


def warn_of_unseen(rows: Rows, categories: dict[str, list[str]]) -> None:
    for name, cells in rows.texts.items():
        if message := unseen_message(name, cells, categories[name]):
            log.warning(message)


def read_column(table: Table, name: str, *, is_date: bool = False) -> np.ndarray:
    values = table.numbers([name], [name] if is_date else [])
    _require_finite(table, [name], values)
    return values[:, 0]


def _require_finite(table: Table, names: Sequence[str], matrix: Any) -> None:
    if sparse.issparse(matrix):
        # A sparse file has no empty cells to fill, so NaN is refused too.
        entries = matrix.tocoo()
        cells = np.transpose(entries.coords)[~(abs(entries.data) <= LARGEST)]
    else:
        cells = np.argwhere(abs(matrix) > LARGEST)
    for row, place in cells[:1]:
        raise InputError(f"{table.where(row, names[place])} is {matrix[row, place]}; mend it.")
