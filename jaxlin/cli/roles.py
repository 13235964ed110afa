"""Columns that describe a row without being its features: its group, its time and its weight."""

from typing import NamedTuple

import numpy as np

from jaxlin.cli.rows import read_column
from jaxlin.cli.settings import Settings, flag
from jaxlin.files.categories import merge_spellings
from jaxlin.files.errors import InputError, log
from jaxlin.files.table import Table


class Roles(NamedTuple):
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    weight: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Roles":
        return Roles(*(None if values is None else values[rows] for values in self))


def named_roles(settings: Settings) -> dict[str, str]:
    """The column of each role that has one."""
    return {role: name for role in Roles._fields if (name := getattr(settings, role)) is not None}


def read_roles(table: Table, names: dict[str, str], settings: Settings) -> tuple[Roles, np.ndarray]:
    """The columns, and the rows that have all of them. None is ever filled."""
    columns, usable = {}, np.ones(table.size, bool)
    for role, name in names.items():
        values = columns[role] = _read(table, role, table.find(name), settings)
        empty = values == "" if role == "groups" else np.isnan(values)
        if settings.missing == "error" and empty.any():
            raise InputError(
                f"{table.where(int(empty.argmax()), name)} is empty, and {flag(role)} needs it. "
                "Pass --missing drop to leave out such rows."
            )
        usable &= ~empty
    return Roles(**columns), usable


def with_weight(table: Table, roles: Roles, usable: np.ndarray) -> np.ndarray:
    """The usable rows that count. A note tells of the others."""
    if not usable.all():
        lost = f"{(~usable).sum():,} of {table.size:,} rows"
        log.info(f"Left out {lost} of {table.source} for their empty cells.")
    if roles.weight is None or not (unweighted := usable & (roles.weight == 0)).any():
        return usable
    log.info(f"Left out {unweighted.sum():,} rows of {table.source}, whose weight is 0.")
    return usable & ~unweighted


def _read(table: Table, role: str, name: str, settings: Settings) -> np.ndarray:
    if role == "groups":
        cells = table.text(name)
        return merge_spellings(name, cells) if settings.merge_spellings else cells
    kind = table.kind(name)
    if kind == "text" or (kind, role) == ("date", "weight"):
        wanted = "numbers" if role == "weight" else "numbers or dates (see --date-format)"
        example = next(filter(None, table.text(name)), "")
        raise InputError(
            f"{table.source}: {flag(role)} needs {wanted}, but column {name!r} holds "
            f"{example[:60]!r}."
        )
    values = read_column(table, name, is_date=kind == "date")
    if role == "weight" and (values < 0).any():
        row = int((values < 0).argmax())
        raise InputError(
            f"{table.where(row, name)} is {values[row]:g}; a weight must be 0 or more."
        )
    return values
