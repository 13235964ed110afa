"""A cross-validation as a table, with one line a strength."""

from typing import Any

import numpy as np

from jaxlin._core.printing import Table, lane_name, readable
from jaxlin._core.result import Status

# With a strength for each target, this many targets get a column.
MAX_TARGETS = 6


def score_table(result: Any, task: tuple[int, ...]) -> Table:
    """`task` indexes the axes that `vmap` added."""
    fields = result.strengths, result.scores, result.best_index, result.status
    strengths, scores, best, status = (field[task] for field in readable(*fields))
    per_target = scores.ndim > 1
    scores, status = scores.reshape(len(strengths), -1), status.reshape(len(strengths), -1)
    targets, best = scores.shape[1], best.reshape(-1)[:MAX_TARGETS]
    folds = None if result.fold_scores is None else readable(result.fold_scores)[0][task]
    spread = None if folds is None or per_target or len(folds) < 2 else _spread(folds)

    def row(k: int) -> list[str]:
        marked = (f"{scores[k, t]:#.6g} {'*' if k == at else ' '}" for t, at in enumerate(best))
        return [
            str(k),
            f"{strengths[k]:.4g}",
            *marked,
            *([] if spread is None else [f"{spread[k]:.2g}"]),
            _failure(status[k]),
        ]

    columns = [f"target {t}  " for t in range(len(best))] if per_target else ["score  "]
    header = ["lane", "strength", *columns, *([] if spread is None else ["fold std"]), ""]
    notes = ["* chosen; a higher score is better"]
    if targets > len(best):
        notes.append(f"{targets - len(best)} more targets are in `scores`")
    if failure := _failure(readable(result.fit.status)[0][task]):
        notes.append(f"The fit to all rows: {failure}")
    splits = {0: "leave-one-out", 1: "one split"}.get(count := 0 if folds is None else len(folds))
    title = f"Cross-validation, {splits or f'{count} folds'}"
    title += f", task {lane_name(task)}" if task else ""
    alignment = ">" * (len(header) - 1) + "<"
    return Table(header, alignment, len(strengths), row, title, notes, set(map(int, best)))


def _spread(fold_scores: np.ndarray) -> np.ndarray:
    """The standard deviation over the folds that have a score."""
    return np.ma.masked_invalid(fold_scores.astype(float)).std(axis=0, ddof=1).filled(np.nan)


def _failure(status: np.ndarray) -> str:
    worst = Status(int(status.max()))
    return f"not converged ({worst.name.lower()})" if worst > Status.ONE_CLASS else ""
