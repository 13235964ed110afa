"""Score models on held-out rows, and choose among strengths."""

from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
from jax import Array

from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._arrays.running import runs_on_host, solver
from jaxlin._arrays.sparse import Compressed, SparseMatrix
from jaxlin._core.data import Data
from jaxlin._core.model import Linear
from jaxlin._core.result import Status
from jaxlin._verbs import scoring
from jaxlin._verbs.evaluation import line_up

TIE_ROUNDINGS = 2

Ties = Literal["smallest", "largest", "first"]
"""Which of several strengths with the best score is chosen."""


class GridEdgeWarning(UserWarning):
    """The best strength is at the edge of the user's grid, so a better one may lie outside."""


def reweighted(data: Data, uses: Any) -> Data:
    """The data with each row counted `uses` times."""
    return replace(data, weight=_times(np.zeros((), data.y.dtype), data.weight, uses))


@solver()
def _times(zero: Array, weight: Array | None, uses: Array) -> Array:
    uses = uses.astype(zero.dtype)
    return uses if weight is None else weight * (uses if weight.ndim == 1 else uses[:, None])


def held_out(data: Data, uses: Any) -> Data:
    """`reweighted`, without the unused rows where a new shape costs nothing."""
    data = reweighted(data, uses)
    if not runs_on_host(data):
        return data
    rows, X = np.flatnonzero(uses), data.X
    if isinstance(X, SparseMatrix):
        X = SparseMatrix.from_csr(cast(Compressed, X.compressed().by_row).matrix[rows])
    else:
        X = np.asarray(X)[rows]
    return Data(X, np.asarray(data.y)[rows], np.asarray(data.weight)[rows], data.finite)


def score_lanes(
    scorer: scoring.Scorer, model: Linear, data: Data, *, labels: bool, per_target: bool
) -> Array:
    return _score_lanes(scorer, labels, per_target, model, data)


@solver(0, 1, 2)
def _score_lanes(
    scorer: scoring.Scorer, labels: bool, per_target: bool, model: Linear, data: Data
) -> Array:
    lined = line_up(model, data, xp.ones((), data.y.dtype), labels=labels)
    joint = data.y.ndim == 2 and not per_target
    scores = scoring.by_lane(scorer, lined.scores, lined.y, lined.weight, joint=joint)
    # A fold whose rows have no weight has no score.
    return scores * (lined.poison.mean(axis=-1) if joint else lined.poison)


def choose(
    ties: Ties, strengths: Array, fold_scores: Array, status: Array
) -> tuple[Array, Array, Array]:
    """The mean scores, the best lane that converged in every fold, and its lead at the grid's edge.

    `fold_scores` is `(F, K, *T)` and `status` is `(F, K, ...)`. The lead is over the best lane
    inside the grid, relative to the scores at the ends, and 0 where there is none.
    """
    # A fold that no strength can score is left out. Any other NaN loses.
    scored = ~xp.isnan(fold_scores).all(axis=1, keepdims=True)
    count = scored.sum(axis=0).astype(fold_scores.dtype)
    scores = divide(xp.where(scored, fold_scores, 0).sum(axis=0), count, xp.nan)
    converged = (status <= Status.ONE_CLASS.value).all(axis=0)
    sound = converged.reshape(*scores.shape, -1).all(axis=-1) & ~xp.isnan(scores)
    # With no sound lane, the best of the others still beats an arbitrary one; the caller warns.
    eligible = xp.where(sound.any(axis=0, keepdims=True), sound, ~xp.isnan(scores))
    ranked = xp.where(eligible, scores, -xp.inf)
    grid = strengths.reshape(-1, *(1,) * (scores.ndim - 1))
    preference = {"smallest": -grid, "largest": grid, "first": xp.zeros_like(grid)}[ties]
    top = ranked.max(axis=0, keepdims=True)
    # Equal scores from different folds may round apart. "first" is as exact as scikit-learn.
    rounding = 0 if ties == "first" else TIE_ROUNDINGS * epsilon(scores.dtype) * abs(top)
    tied = (ranked == top) | (ranked >= top - rounding)
    best = xp.argmax(xp.where(tied, preference, -xp.inf), axis=0)

    # Nothing lies beyond an alpha of zero.
    inside = (grid < grid.max()) & ((grid > grid.min()) | (grid == 0))
    lead = top[0] - xp.where(inside, ranked, -xp.inf).max(axis=0)
    size = xp.where(~inside & xp.isfinite(scores), abs(scores), 0).max(axis=0)
    at_edge = ~(tied & inside).any(axis=0) & (len(grid) > 2)
    return scores, best, xp.where(at_edge, divide(lead, size, 1), 0)
