"""The host's shortcut through the folds of tall data."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlin._arrays.namespace import host, xp
from jaxlin._arrays.running import runs_on_host
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import Data
from jaxlin._core.model import Linear
from jaxlin._core.result import Status
from jaxlin._engine.linear.kernel import is_wide
from jaxlin._engine.ridge.held_out import solve_fold
from jaxlin._engine.ridge.system import Centred, System, centre, make_system
from jaxlin._engine.ridge.task import SMALL_WORK
from jaxlin._verbs.folds import Folds
from jaxlin._verbs.scoring import REGRESSION, Scorer, by_lane
from jaxlin._verbs.search import Trial


class Shortcut:
    """Scores folds from sums over all rows, which it takes once. None means that it cannot."""

    def __init__(
        self, intercept: bool, scorer: Scorer, per_target: bool, tol: Any, data: Data
    ) -> None:
        self.intercept, self.scorer, self.tol, self.data = intercept, scorer, tol, data
        self.joint = data.y.ndim == 2 and not per_target

    def __call__(self, fold: Folds, grid: Any, keep: bool) -> Trial | None:
        if not self._suits(fold, grid):
            return None
        with host(self.data.y.dtype):
            return self._trial(fold, np.asarray(grid, float), keep)

    def _suits(self, fold: Folds, grid: Any) -> bool:
        X, y, weight, penalty = self.data.X, self.data.y, self.data.weight, self.data.penalty
        return (
            runs_on_host(self.data, fold, grid, self.tol)
            and self.scorer in REGRESSION
            and not (is_matrix_free(X) or is_wide(X) or (penalty is not None and penalty.selects))
            and (weight is None or weight.ndim == 1)
            and y.size * X.shape[1] * len(grid) > SMALL_WORK
            and np.asarray(grid).min() > 0
            and fold.train.max() == 1
        )

    @cached_property
    def _sums(self) -> tuple[System, Centred]:
        X, weight = np.asarray(self.data.X), self.data.weight
        y = xp.asarray(self.data.y, float).reshape(len(X), -1).T
        weight = xp.ones(len(X)) if weight is None else xp.asarray(weight, float)
        y = y if weight.all() else xp.where(weight > 0, y, 0)
        centred, penalty = centre(y, weight, intercept=self.intercept), self.data.penalty
        scale = None if penalty is None else np.asarray(penalty.scale, float)
        options: dict[str, Any] = {"intercept": self.intercept, "scale": scale, "quick": True}
        return make_system(X, weight, xp.ones(1), y=centred.y, **options), centred._replace(
            y=y[:, :0].copy()
        )

    def _trial(self, fold: Folds, alpha: Any, keep: bool) -> Trial | None:
        whole, sums = self._sums
        uses, y = fold.validation * whole.weight, np.asarray(self.data.y)
        gone, held = np.flatnonzero((fold.train == 0) & (whole.weight > 0)), np.flatnonzero(uses)
        if not (gone.size and held.size):
            return None

        def targets(rows: Any) -> Any:
            return np.subtract(y[rows].reshape(len(rows), -1).T, sums.level[:, None], order="C")

        wanted = targets(held)
        left_out = sums._replace(y=wanted if np.array_equal(gone, held) else targets(gone))
        bands = solve_fold(replace(whole, alpha=alpha), left_out, gone, models=keep)
        if bands is None or not all((band.gap <= np.asarray(self.tol)).all() for band in bands):
            return None
        scores, gap = np.empty((2, len(alpha), len(wanted)), y.dtype)
        w, b = xp.empty((*gap.shape, whole.design.features * keep), y.dtype), np.empty_like(gap)
        for band in bands:
            gap[band.lanes] = band.gap
            for lane, found in zip(band.lanes, band.scores(held), strict=True):
                # These scorers ignore a level that predictions and targets share.
                scores[lane] = by_lane(self.scorer, found, wanted, uses[None, held], joint=False)
            for lane, model in zip(
                band.lanes, band.models(sums.level) if keep else (), strict=False
            ):
                w[lane], b[lane] = model.w, model.b
        if not np.isfinite(scores).all():
            return None
        lanes = (len(alpha), *y.shape[1:])
        kept = Linear(w.reshape(*lanes, -1), b.reshape(lanes)) if keep else None
        scores = (
            scores.mean(axis=1, dtype=float).astype(y.dtype)
            if self.joint
            else scores.reshape(lanes)
        )
        return Trial(scores, np.full(lanes, Status.CONVERGED, np.int32), gap.reshape(lanes), kept)
