"""Independent targets a block at a time, so that only one block's models are ever in memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._arrays.checks import is_in_host_memory
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import is_concrete, rearrange
from jaxlin._core.data import Data
from jaxlin._core.result import Fit
from jaxlin._verbs.search import Trial

Run = Callable[[Any, Any], Trial]
"""From a fold and a grid."""

# A block's models and predictions have about this many entries...
ENTRIES = 2**25
# ...but each block factorises anew, which fewer targets than this would not repay.
LEAST_TARGETS = 64


class TargetBlocks(NamedTuple):
    data: Data
    size: int | None
    """None takes all targets together."""

    @classmethod
    def of(cls, data: Data, grid: Any, *, split: bool) -> "TargetBlocks":
        size = max(ENTRIES // (len(grid) * sum(data.X.shape)), LEAST_TARGETS)
        many = data.y.size > size * len(data.y)
        return cls(data, size if split and many and is_concrete(data, grid) else None)

    def runner(self, prepare: Callable[[Data], Run]) -> Run:
        """Join each block's `prepare(data)`, for a score by target or one that is their mean."""
        if self.size is None:
            return prepare(self.data)
        runs = [prepare(self._block(at)) for at in self._slices()]

        def join(*trials: Trial) -> Trial:
            status, gap = _joined(1, *((trial.status, trial.gap) for trial in trials))
            if trials[0].scores.ndim == 2:
                return Trial(_joined(1, *(trial.scores for trial in trials)), status, gap)
            total = sum(trial.scores * (trial.gap.shape[1] / gap.shape[1]) for trial in trials)
            return Trial(total, status, gap)

        return lambda fold, grid: rearrange(join, *(run(fold, grid) for run in runs))

    def fit(self, solve: Callable[[Data, Any], Fit], best: Any) -> Fit:
        """`solve(data, best)`, for one `best` index or one a target."""
        if self.size is None:
            return solve(self.data, best)
        fits = (solve(self._block(at), best[at] if best.ndim else best) for at in self._slices())
        return rearrange(lambda *fits: _joined(0, *fits), *fits)

    def _slices(self) -> list[slice]:
        assert self.size is not None
        return [slice(at, at + self.size) for at in range(0, self.data.y.shape[1], self.size)]

    def _block(self, at: slice) -> Data:
        def cut(values: Any) -> Any:
            if values is None or values.ndim < 2:
                return values
            return (np.asarray(values) if is_in_host_memory(values) else values)[:, at]

        return replace(self.data, y=cut(self.data.y), weight=cut(self.data.weight))


def _joined(axis: int, *trees: Any) -> Any:
    return jax.tree.map(lambda *parts: xp.concatenate(parts, axis=axis), *trees)
