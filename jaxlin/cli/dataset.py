"""From a table and the settings to a learning problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from jaxlin.cli.settings import Settings
from jaxlin.files import limits
from jaxlin.files.categories import category_codes, merge_spellings
from jaxlin.files.cells import EMPTY, MISSING
from jaxlin.files.errors import InputError, listing, log, suggestion
from jaxlin.files.predictor import Encoding, Rows
from jaxlin.files.row_numbers import is_row_number
from jaxlin.files.table import Table

# The square of anything larger overflows float64.
LARGEST = 1e150


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    numbers: list[str]
    dates: list[str]
    categories: dict[str, list[str]]
    standardize: bool
    target: str
    y: np.ndarray
    """Values for ridge; for the SVM, indices into `classes`."""
    classes: list[str] | None

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(map(len, self.categories.values()))

    def encoding(self, train: np.ndarray) -> Encoding:
        """An encoding whose statistics come from the `train` rows alone.

        Every fold keeps all the categories, and so one shape. A category that is only in held-out
        rows is zero wherever there is weight, so it gets no coefficient.
        """
        if sparse.issparse(self.rows.numbers):
            return self._sparse_encoding(self.rows.numbers[train])
        known = ~np.isnan(self.rows.numbers) & train[:, None]
        count = np.maximum(known.sum(axis=0), 1)
        # Measured from one of its values, a constant column has a spread of exactly zero.
        origin = np.nan_to_num(self.rows.numbers[known.argmax(axis=0), np.arange(len(count))])
        moved = np.where(known, self.rows.numbers - origin, 0)
        offset = moved.sum(axis=0) / count
        spread = np.sqrt(np.sum((moved - offset) ** 2, axis=0, where=known) / count)
        mean, scale = origin + offset, np.where(spread > 0, spread, 1)
        shift = mean if self.standardize else np.zeros_like(mean)
        scale = scale if self.standardize else np.ones_like(mean)
        return Encoding(self.numbers, self.dates, self.categories, shift, scale, mean)

    def _sparse_encoding(self, train: Any) -> Encoding:
        """Centring would fill in the zeros, and the bias does its work anyway."""
        mean = train.mean(axis=0)
        variance = train.power(2).mean(axis=0) - mean**2
        varies = self.standardize & (variance > 1e-12 * mean**2)
        return Encoding(
            self.numbers, [], {}, 0 * mean, np.sqrt(np.where(varies, variance, 1)), mean
        )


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


def prepare(table: Table, settings: Settings) -> Dataset:
    if (name := settings.target or table.target) is None:
        if table.scaled:
            raise InputError(f"{table.source} has no labels. Add them, or pass --target COLUMN.")
        raise InputError(f"Pass --target with one of the columns: {listing(table.names, 16)}.")
    target = table.find(name)
    forced = set(map(table.find, settings.categorical))
    kinds = {
        name: "text" if name in forced else table.kind(name)
        for name in _features(table, target, settings)
    }
    if not kinds:
        raise InputError(f"{table.source} has no column to learn from beside {target!r}.")
    numbers = [name for name, kind in kinds.items() if kind != "text"]
    dates, texts = ([name for name in kinds if kinds[name] == kind] for kind in ("date", "text"))
    rows, usable = read_rows(table, numbers, dates, texts, settings.missing)
    is_sparse = sparse.issparse(rows.numbers)
    if is_sparse and texts:
        raise InputError(f"{table.source} is large and sparse, so it cannot take --categorical.")
    blank: Any = [] if is_sparse else np.flatnonzero(np.isnan(rows.numbers).all(axis=0))
    if len(blank):
        names = listing([numbers[place] for place in blank])
        raise InputError(f"{table.source}: column {names} is all empty; --drop it.")

    values, unlabelled = _labels(table, target, target in forced, settings)
    usable &= ~unlabelled
    if not usable.all():
        log.info(f"Left out {(~usable).sum():,} of {table.size:,} rows for their empty cells.")
        rows = Rows(rows.numbers[usable], {name: rows.texts[name][usable] for name in texts})
    if usable.sum() < settings.folds:
        raise InputError(
            f"{table.source} has {usable.sum()} usable rows, too few for --folds {settings.folds}."
        )
    y, classes = values[usable], None
    if settings.model == "svm":
        if y.dtype == object and settings.merge_spellings:
            y = merge_spellings(target, y)
        spelt = y if y.dtype == object else table.text(target)[usable]
        y, classes = _classes(y, spelt, target, settings.positive)
    if settings.merge_spellings:
        rows = Rows(rows.numbers, {name: merge_spellings(name, rows.texts[name]) for name in texts})
    categories = {name: _categories(name, rows.texts[name]) for name in texts}
    standardize = not table.scaled if settings.standardize is None else settings.standardize
    dataset = Dataset(rows, numbers, dates, categories, standardize, target, y, classes)
    widest = max(texts, key=lambda name: len(categories[name]), default=None)
    limits.require_entries(
        rows.numbers.nnz if is_sparse else len(y) * dataset.width,
        f"{len(y):,} rows of {dataset.width:,} features",
        f"Column {widest!r} makes {len(categories[widest]):,} of them; --drop it."
        if widest
        else "Use fewer rows or columns.",
    )
    return dataset


def _features(table: Table, target: str, settings: Settings) -> list[str]:
    left_out = {target, *map(table.find, settings.drop)}
    names = [name for name in table.names if name not in left_out]
    if table.scaled:
        return names
    wanted = set(map(table.find, (*settings.keep, *settings.categorical)))
    for name in names:
        if name not in wanted and is_row_number(table, name):
            left_out.add(name)
            log.info(f"Left out column {name!r}, which only numbers the rows. --keep it to fit it.")
    return [name for name in names if name not in left_out]


def _labels(
    table: Table, target: str, forced: bool, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The target as numbers or as text, and the rows in which it is missing."""
    is_number, hint = table.kind(target) == "number", ""
    if settings.model == "svm" and (forced or not is_number):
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
        values = table.numbers([target])[:, 0]
        _require_finite(table, [target], values[:, None])
        unlabelled = np.isnan(values)
    if settings.missing == "error" and unlabelled.any():
        place = table.where(int(unlabelled.argmax()), target)
        raise InputError(f"{place} is empty. Pass --missing drop to leave out such rows.{hint}")
    if hint:
        log.info(f"In column {target!r},{hint}")
    return values, unlabelled


def _require_finite(table: Table, names: Sequence[str], matrix: Any) -> None:
    if sparse.issparse(matrix):
        # A sparse file has no empty cells to fill, so NaN is refused too.
        entries = matrix.tocoo()
        cells = np.transpose(entries.coords)[~(abs(entries.data) <= LARGEST)]
    else:
        cells = np.argwhere(abs(matrix) > LARGEST)
    for row, place in cells[:1]:
        raise InputError(f"{table.where(row, names[place])} is {matrix[row, place]}; mend it.")


def _categories(name: str, cells: np.ndarray) -> list[str]:
    values = sorted(set(cells))
    if 2 * len(values) > len(cells) > 20:
        cause = f"Column {name!r} has {len(values):,} different texts in {len(cells):,} rows"
        if len(values) > limits.MAX_IDS:
            raise InputError(f"{cause}, like an id, and each would become a feature; --drop it.")
        log.warning(f"{cause}. If it is an id, --drop it.")
    return values


def _classes(
    values: np.ndarray, spelt: np.ndarray, target: str, positive: str | None
) -> tuple[np.ndarray, list[str]]:
    """Class indices and names. Numbers are compared by value, and named as they were written."""
    distinct, first, index = np.unique(values, return_index=True, return_inverse=True)
    classes = list(spelt[first])
    if len(classes) < 2:
        raise InputError(f"Column {target!r} has the one class {classes[0]!r}; an SVM needs two.")
    if positive is not None:
        (code,) = category_codes([positive], classes)
        if code < 0:
            raise InputError(
                f"Column {target!r} has no class {positive!r}. {suggestion(positive, classes)}"
            )
        positive = classes[code]
        others = [name for name in classes if name != positive]
        rest = others[0] if len(others) == 1 else f"not {positive}"
        return (index == code).astype(int), [rest, positive]
    fractional = distinct.dtype.kind == "f" and len(classes) > 2 and (distinct % 1).any()
    if fractional or len(classes) > min(limits.MAX_CLASSES, max(20, len(values) / 2)):
        raise InputError(
            f"Column {target!r} has {len(classes):,} different values, which do not look like "
            f"classes (the limit is {limits.MAX_CLASSES:,}). For a quantity, pass --model ridge."
        )
    return index, classes
