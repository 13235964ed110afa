"""The file of `--test`: checked before the sweep, and scored once after it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxlin import Predictor
from jaxlin._verbs.scoring import Scorer
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.roles import Roles, named_roles, read_roles, with_weight
from jaxlin.cli.rows import read_rows, warn_of_unseen
from jaxlin.cli.scores import score_rows
from jaxlin.cli.settings import Settings
from jaxlin.cli.target import match_classes, read_target
from jaxlin.files.categories import category_codes
from jaxlin.files.errors import InputError, log
from jaxlin.files.reading import read


@dataclass(frozen=True)
class Holdout:
    dataset: Dataset
    scores: dict[str, float]
    predicted: np.ndarray
    """Values, or class indices."""

    @property
    def confusion(self) -> np.ndarray | None:
        """The weight of the rows by true class, and then by predicted class."""
        if self.dataset.classes is None:
            return None
        counts = np.zeros((len(self.dataset.classes),) * 2)
        np.add.at(counts, (self.dataset.y, self.predicted), self.dataset.weight)
        return counts


def read_test(path: str, train: Dataset, settings: Settings) -> Dataset:
    """The file's rows, with the columns, categories and classes of `train`."""
    if Path(path).resolve() == Path(settings.data).resolve():
        raise InputError(f"--test {path} is the sweep's own data; pass rows that it never sees.")
    texts = list(train.categories)
    table = read(path, settings.dialect, [*train.numbers, *texts, train.target])
    if table.scaled and train.target not in table.places:
        raise InputError(f"{path} has no labels to score. For predictions, use `jaxlin predict`.")
    target = table.find(train.target)
    rows, usable = read_rows(table, train.numbers, train.dates, texts, settings.missing)
    values, unlabelled = read_target(table, target, settings)
    present = {role: name for role, name in named_roles(settings).items() if table.has(name)}
    if settings.weight is not None and "weight" not in present:
        log.info(f"{path} has no column {settings.weight!r}, so its rows count equally.")
    roles, described = read_roles(table, present, settings)
    usable = with_weight(table, roles, usable & ~unlabelled & described)
    if not usable.any():
        raise InputError(f"{path} has no usable rows.")
    rows, roles, labels = rows.take(usable), roles.take(usable), train.labels
    y = values[usable] if labels is None else match_classes(table, target, usable, labels)
    warn_of_unseen(rows, train.categories)
    _warn_of_overlap(path, roles, train.roles)
    test = replace(train, rows=rows, y=y, roles=roles)
    test.require_room()
    return test


def score_test(test: Dataset, predictor: Predictor, scorers: list[Scorer]) -> Holdout:
    scores = score_rows(scorers, predictor.model, predictor.encoding, test, slice(None))
    by_name = {scorer.__name__: float(score) for scorer, score in zip(scorers, scores, strict=True)}
    return Holdout(test, by_name, predictor.choose(predictor.scores(test.rows)))


def _warn_of_overlap(path: str, test: Roles, train: Roles) -> None:
    shared = {}
    if test.groups is not None and train.groups is not None:
        shared["are in the sweep's groups"] = category_codes(test.groups, [*{*train.groups}]) >= 0
    if test.time is not None and train.time is not None:
        shared["are no later than the sweep's last"] = test.time <= train.time.max()
    for cause, rows in shared.items():
        if rows.any():
            log.warning(f"{rows.sum():,} rows of {path} {cause}, so its scores may be too good.")
