"""From a table and the settings to a learning problem."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from jaxlin.cli.roles import Roles, named_roles, read_roles, with_weight
from jaxlin.cli.rows import read_rows
from jaxlin.cli.settings import Settings, flag
from jaxlin.cli.target import Classes, find_classes, read_target
from jaxlin.files import limits
from jaxlin.files.categories import merge_spellings
from jaxlin.files.errors import InputError, listing, log
from jaxlin.files.predictor import Encoding, Rows
from jaxlin.files.row_numbers import is_row_number
from jaxlin.files.table import Table


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    numbers: list[str]
    dates: list[str]
    categories: dict[str, list[str]]
    standardize: bool
    target: str
    y: np.ndarray
    """Values, or indices into `classes`."""
    labels: Classes | None
    roles: Roles

    @property
    def classes(self) -> list[str] | None:
        return None if self.labels is None else self.labels.names

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(map(len, self.categories.values()))

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.rows.numbers)

    @cached_property
    def weight(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.roles.weight is None else self.roles.weight

    @cached_property
    def targets(self) -> np.ndarray:
        """`y` as the solvers take it: values, or ±1 with a column a class for three or more."""
        if self.classes is None:
            return self.y
        count = len(self.classes)
        limits.require_entries(len(self.y) * count, "One-vs-rest labels", "Use fewer classes.")
        chosen = self.y == 1 if count == 2 else self.y[:, None] == np.arange(count)
        return np.where(chosen, 1.0, -1.0)

    @cached_property
    def final_encoding(self) -> Encoding:
        return self.encoding(np.ones(len(self.y), bool))

    def encoding(self, train: np.ndarray) -> Encoding:
        """An encoding whose statistics come from the `train` rows alone, by their weights.

        Every fold keeps all the categories, and so one shape. A category that is only in held-out
        rows is zero wherever there is weight, so it gets no coefficient.
        """
        numbers, weight = self.rows.numbers[train], self.weight[train]
        moments = _sparse_moments if self.is_sparse else _moments
        mean, spread = moments(numbers, weight / weight.sum())
        # Centring would fill in a sparse matrix, and the bias does its work anyway.
        shift = mean if self.standardize and not self.is_sparse else np.zeros_like(mean)
        scale = np.where(self.standardize & (spread > 0), spread, 1)
        return Encoding(self.numbers, self.dates, self.categories, shift, scale, mean)

    def require_room(self) -> None:
        sizes = {name: len(values) for name, values in self.categories.items()}
        widest = max(sizes, key=sizes.__getitem__, default=None)
        limits.require_entries(
            self.rows.numbers.nnz if self.is_sparse else len(self.y) * self.width,
            f"{len(self.y):,} rows of {self.width:,} features",
            f"Column {widest!r} makes {sizes[widest]:,} of them; --drop it."
            if widest
            else "Use fewer rows or columns.",
        )


def _moments(numbers: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each column's known cells."""
    empty = np.isnan(numbers)
    # Measured from one of its values, a constant column has a spread of exactly zero.
    origin = np.nan_to_num(numbers[empty.argmin(axis=0), np.arange(numbers.shape[1])])
    moved = numbers - origin
    moved[empty] = 0
    known = np.maximum(share @ ~empty, np.finfo(float).tiny) if empty.any() else 1
    offset = share @ moved / known
    moved -= offset
    moved[empty] = 0
    return origin + offset, np.sqrt(share @ np.square(moved, out=moved) / known)


def _sparse_moments(numbers: Any, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = share @ numbers
    variance = share @ numbers.power(2) - mean**2
    return mean, np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 0))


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

    values, unlabelled = read_target(table, target, settings)
    roles, described = read_roles(table, named_roles(settings), settings)
    usable = with_weight(table, roles, usable & ~unlabelled & described)
    if usable.sum() < settings.folds:
        raise InputError(
            f"{table.source} has {usable.sum()} usable rows, too few for --folds {settings.folds}."
        )
    rows, y, classes = rows if usable.all() else rows.take(usable), values[usable], None
    if settings.classifies:
        y, classes = find_classes(table, target, values, usable, settings)
    if settings.merge_spellings:
        rows = Rows(rows.numbers, {name: merge_spellings(name, rows.texts[name]) for name in texts})
    categories = {name: _categories(name, rows.texts[name]) for name in texts}
    standardize = not table.scaled if settings.standardize is None else settings.standardize
    dataset = Dataset(
        rows, numbers, dates, categories, standardize, target, y, classes, roles.take(usable)
    )
    dataset.require_room()
    return dataset


def _features(table: Table, target: str, settings: Settings) -> list[str]:
    roles = {table.find(name): role for role, name in named_roles(settings).items()}
    if target in roles:
        raise InputError(
            f"{flag(roles[target])} names the target, {target!r}; pass another column."
        )
    kept = set(map(table.find, settings.keep))
    left_out = {target, *map(table.find, settings.drop), *roles.keys() - kept}
    names = [name for name in table.names if name not in left_out]
    if table.scaled:
        return names
    wanted = kept | set(map(table.find, settings.categorical))
    for name in names:
        if name not in wanted and is_row_number(table, name):
            left_out.add(name)
            log.info(f"Left out column {name!r}, which only numbers the rows. --keep it to fit it.")
    return [name for name in names if name not in left_out]


def _categories(name: str, cells: np.ndarray) -> list[str]:
    values = sorted(set(cells))
    if 2 * len(values) > len(cells) > 20:
        cause = f"Column {name!r} has {len(values):,} different texts in {len(cells):,} rows"
        if len(values) > limits.MAX_IDS:
            raise InputError(f"{cause}, like an id, and each would become a feature; --drop it.")
        log.warning(f"{cause}. If it is an id, --drop it.")
    return values
