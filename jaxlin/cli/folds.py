"""The command's folds: shuffled, by group, or forward in time."""

import numpy as np

from jaxlin._verbs.folds import Folds, shuffled_folds
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.settings import Settings
from jaxlin.files.errors import InputError


def make_folds(dataset: Dataset, settings: Settings) -> Folds:
    rows, (names, time, _) = len(dataset.y), dataset.roles
    classes = np.zeros(rows, int) if dataset.classes is None else dataset.y
    groups = None if names is None else np.unique(names, return_inverse=True)[1]
    if time is not None:
        folds = forward_folds(time, settings.folds)
        return folds if groups is None else _on_new_groups(folds, groups)
    if groups is not None:
        return grouped_folds(groups, classes, settings.folds, settings.seed)
    return shuffled_folds(rows, settings.folds, settings.seed, classes)


def grouped_folds(groups: np.ndarray, classes: np.ndarray, count: int, seed: int) -> Folds:
    """Whole groups, the largest first, each to the fold that most lacks its rows and classes."""
    members = np.zeros((groups.max() + 1, classes.max() + 1))
    _require(len(members) >= count, f"--groups finds {len(members)} groups", len(members), count)
    np.add.at(members, (groups, classes), 1)
    shares = np.column_stack([members / members.sum(axis=0), members.sum(axis=1) / len(groups)])
    order = np.random.default_rng(seed).permutation(len(members))
    load, fold = np.zeros((count, shares.shape[1])), np.empty(len(members), int)
    for group in order[np.argsort(-members.sum(axis=1)[order], kind="stable")]:
        # This adds least to the sum of the squared loads.
        fold[group] = (load @ shares[group]).argmin()
        load[fold[group]] += shares[group]
    validation = fold[groups] == np.arange(count)[:, None]
    return Folds(~validation, validation)


def forward_folds(time: np.ndarray, count: int) -> Folds:
    """Cut time into `count + 1` periods. Each but the first is scored by a fit to all before it."""
    _, moment, sizes = np.unique(time, return_inverse=True, return_counts=True)
    _require(
        len(sizes) > count, f"--time finds {len(sizes)} different times", len(sizes) - 1, count
    )
    before, starts = np.cumsum(sizes) - sizes, [0]
    for left in range(count, 0, -1):
        # An even share of the remaining rows, as nearly as ties and the later periods allow.
        goal = before[starts[-1]] + (len(time) - before[starts[-1]]) / (left + 1)
        starts.append(np.clip(abs(before - goal).argmin(), starts[-1] + 1, len(sizes) - left))
    period, scored = np.searchsorted(starts, moment, "right") - 1, np.arange(1, count + 1)[:, None]
    return Folds(period < scored, period == scored)


def _on_new_groups(folds: Folds, groups: np.ndarray) -> Folds:
    validation = np.array([held & ~np.isin(groups, groups[seen]) for seen, held in folds.each()])
    if not validation.any(axis=1).all():
        raise InputError(
            "With --time and --groups, a fold scores only the groups that it has not trained on, "
            "and one period has no new group. Pass fewer --folds, or --time alone to forecast "
            "known groups."
        )
    return Folds(folds.train, validation)


def _require(holds: bool, found: str, most: int, count: int) -> None:
    if not holds:
        remedy = f"--folds {most}" if most > 1 else "another column"
        raise InputError(f"{found}, too few for --folds {count}. Pass {remedy}.")
