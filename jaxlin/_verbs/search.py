"""The loop over folds and strengths that the functions, the estimators and the command share."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._arrays.checks import is_hidden, is_in_host_memory
from jaxlin._arrays.namespace import host, xp
from jaxlin._arrays.progress import Progress
from jaxlin._arrays.running import LARGE_BYTES, aligned_empty
from jaxlin._core.result import Status, warn_caller
from jaxlin._verbs.folds import Folds
from jaxlin._verbs.selection import GridEdgeWarning, Ties, choose

# A default grid grows while its edge leads by this share of the score...
LEAST_LEAD = 1e-4
# ...by this share of its length each time, and this many times at most.
GROWTH = 1 / 8
MOST_GROWTHS = 8
# A fit within this gap scores as the optimum does.
NEAR_MISS = 1e-2


class Trial(NamedTuple):
    """One fold's results. Every array's first axis runs over the strengths."""

    scores: Any
    status: Any
    gap: Any
    kept: Any = None
    """Whatever the caller wants back, such as the models."""


class Search(NamedTuple):
    """NumPy arrays if the trials' were in the host's memory."""

    strengths: Any
    trials: Trial
    """With a leading axis for the folds."""
    scores: Any
    best: Any
    lead: Any
    """By how much an edge of the grid beats the strengths inside it."""

    def status_to_report(self, *, default_grid: bool) -> Any:
        """The trials' status, without the near misses of default strengths that lost anyway.

        A default grid runs to the limits of the float type, where rounding blurs the last digits.
        """
        if not default_grid or is_hidden(self.lead):
            return self.trials.status
        status, gap, scores, best = map(
            np.asarray, (self.trials.status, self.trials.gap, self.scores, self.best)
        )
        lost = scores <= np.take_along_axis(scores, best[None], axis=0)
        lost = lost.reshape(lost.shape + (1,) * (status.ndim - 1 - lost.ndim))
        excused = lost & (status == Status.PRECISION) & (gap < NEAR_MISS)
        return np.where(excused, Status.CONVERGED, status)

    def warn_at_edge(self, name: str, remedy: str) -> None:
        if not is_hidden(self.lead) and np.asarray(self.lead).any():
            warn_caller(
                f"The best value is at the edge of {name}. Extend the grid, or pass {remedy} for "
                "one that follows the data's scale.",
                GridEdgeWarning,
            )


def search(
    run: Callable[[Any, Any], Trial],
    folds: list[Any] | Folds,
    grid: Any,
    *,
    ties: Ties,
    grows: bool,
) -> Search:
    """Call `run(fold, grid)` for each fold, and choose a strength.

    A list of folds is taken in turn, and `Folds` in one compiled loop. A grid that `grows` is in
    ascending order, and is extended past an edge that wins, unless a trace hides the scores.
    """

    def run_folds(grid: Any) -> Trial:
        if isinstance(folds, Folds):
            return jax.lax.map(lambda fold: run(fold, grid), folds)
        stacks = None
        with Progress("cross-validation", len(folds)) as progress:
            for place, fold in enumerate(folds):
                leaves, structure = jax.tree.flatten(run(fold, grid))
                stacks = stacks or [_room_for(len(folds), leaf) for leaf in leaves]
                for stack, leaf in zip(stacks, leaves, strict=True):
                    stack[place] = leaf
                progress.advance()
        return jax.tree.unflatten(structure, map(_stacked, stacks or ()))

    def judge(grid: Any, trials: Trial) -> Search:
        choice = _in_place(partial(choose, ties), grid, trials.scores, trials.status)
        return Search(_in_place(lambda grid: xp.asarray(grid), grid), trials, *choice)

    found = judge(grid, run_folds(grid))
    for _ in range(MOST_GROWTHS if grows and not is_hidden(found.lead) else 0):
        added = _beyond(found, max(round(GROWTH * len(grid)), 2))
        if not added.size:
            break
        strengths = np.concatenate([found.strengths, added])
        order = np.argsort(strengths)
        join = partial(_in_place, lambda *parts, at=order: xp.concatenate(parts, axis=1)[:, at])
        found = judge(strengths[order], jax.tree.map(join, found.trials, run_folds(added)))
    return found


def _room_for(count: int, leaf: Any) -> Any:
    """The host writes each fold's large arrays, such as its models, straight into their place."""
    if not is_in_host_memory(leaf) or getattr(leaf, "nbytes", 0) < LARGE_BYTES:
        return [None] * count
    return aligned_empty((count, *np.shape(leaf)), leaf.dtype)


def _stacked(room: Any) -> Any:
    return _in_place(lambda *parts: xp.stack(parts), *room) if isinstance(room, list) else room


def _beyond(found: Search, count: int) -> np.ndarray:
    """More strengths, past each edge that wins for some target."""
    grid, best, lead = map(np.asarray, (found.strengths, found.best, found.lead))
    edges = np.unique(best[lead > LEAST_LEAD])
    step = np.diff(np.log(grid)).min(initial=np.inf)
    with np.errstate(all="ignore"):
        added = grid[edges, None] * np.exp(
            np.where(edges, step, -step)[:, None] * np.arange(1, count + 1, dtype=grid.dtype)
        )
    return added[(added > np.finfo(grid.dtype).tiny) & (added < np.inf)]


def _in_place(function: Callable[..., Any], *arrays: Any) -> Any:
    """Call a slight function of `xp`, on NumPy if the arrays are in the host's memory."""
    if not all(map(is_in_host_memory, arrays)):
        return function(*arrays)
    with host(np.dtype(np.float64)):
        return function(*map(np.asarray, arrays))
