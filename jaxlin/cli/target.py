"""The column to predict, as values or as classes."""

from typing import NamedTuple

import numpy as np

from jaxlin.cli.rows import read_column
from jaxlin.cli.settings import Settings
from jaxlin.files import limits
from jaxlin.files.categories import category_codes, merge_spellings
from jaxlin.files.cells import EMPTY, MISSING
from jaxlin.files.errors import InputError, listing, log, suggestion
from jaxlin.files.table import Table, plain


class Classes(NamedTuple):
    names: list[str]
    places: dict[str, int]
    """Each label's place in `names`. Under `--positive`, all but one share a place."""


def read_target(table: Table, target: str, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The target as numbers or as text, and the rows in which it is missing."""
    forced = plain(target) in map(plain, settings.categorical)
    is_number, hint = table.kind(target) == "number", ""
    if settings.classifies and (forced or not is_number):
        values = table.text(target)
        words = EMPTY if is_number else {""} if forced else MISSING
        marks = {cell for cell in set(values) if cell.lower() in words} - {settings.positive}
        unlabelled = np.array([cell in marks for cell in values])
        if not is_number and (marks := marks - {""}):
            hint = (
                f" {listing(sorted(marks))} is taken for a missing label; if it is a class, "
                "pass the target to --categorical."
            )
    else:
        values = read_column(table, target)
        unlabelled = np.isnan(values)
    if settings.missing == "error" and unlabelled.any():
        place = table.where(int(unlabelled.argmax()), target)
        raise InputError(f"{place} is empty. Pass --missing drop to leave out such rows.{hint}")
    if hint:
        log.info(f"In column {target!r},{hint}")
    return values, unlabelled


def find_classes(
    table: Table, target: str, values: np.ndarray, usable: np.ndarray, settings: Settings
) -> tuple[np.ndarray, Classes]:
    """The usable rows' classes. Numbers are compared by value, and named as they were written."""
    values = values[usable]
    if values.dtype == object and settings.merge_spellings:
        values = merge_spellings(target, values)
    spelt = values if values.dtype == object else table.text(target)[usable]
    distinct, first, index = np.unique(values, return_index=True, return_inverse=True)
    labels, positive = list(spelt[first]), settings.positive
    if len(labels) < 2:
        raise InputError(f"Column {target!r} has the one class {labels[0]!r}, and needs two.")
    if positive is not None:
        (code,) = category_codes([positive], labels)
        if code < 0:
            raise InputError(
                f"Column {target!r} has no class {positive!r}. {suggestion(positive, labels)}"
            )
        positive = labels[code]
        rest = labels[1 - code] if len(labels) == 2 else f"not {positive}"
        places = {label: int(label == positive) for label in labels}
        return (index == code).astype(int), Classes([rest, positive], places)
    fractional = distinct.dtype.kind == "f" and len(labels) > 2 and (distinct % 1).any()
    if fractional or len(labels) > min(limits.MAX_CLASSES, max(20, len(values) / 2)):
        raise InputError(
            f"Column {target!r} has {len(labels):,} different values, which do not look like "
            f"classes (the limit is {limits.MAX_CLASSES:,}). For a quantity, pass --model ridge."
        )
    return index, Classes(labels, {label: place for place, label in enumerate(labels)})


def match_classes(table: Table, target: str, usable: np.ndarray, classes: Classes) -> np.ndarray:
    """The classes of another file's usable rows."""
    cells, labels = table.text(target), list(classes.places)
    codes = category_codes(cells, labels)
    for row in np.flatnonzero(usable & (codes < 0))[:1]:
        raise InputError(
            f"{table.where(row, target)}: the sweep's data has no class {cells[row][:60]!r}, so no "
            f"model could predict it. Mend or delete such rows. {suggestion(cells[row], labels)}"
        )
    return np.array(list(classes.places.values()))[codes[usable]]
