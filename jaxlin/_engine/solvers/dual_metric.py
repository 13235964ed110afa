"""A stand-in for the kernel of sparse rows, `M = D + H Hᵀ`, and the projection that it measures.

`H` holds the heavy columns, and the diagonal `D` a multiple of what the others add to each row. `M`
is near enough to the kernel for a projected gradient step to find most of the support vectors.
That step's dual has one variable for each heavy column, and a few Newton steps solve it. The bias
is one more such column, with no penalty.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._engine.linear.conjugate_gradients import Operator
from jaxlin._engine.linear.heavy_columns import KeptGram
from jaxlin._engine.solvers.box import SEARCH_LIMIT, Box

# Newton's steps end after this many, or once their gap is this share of the move's size.
NEWTON_LIMIT = 20
ENOUGH = 0.3
# A line search ends at this share of its first slope.
FLAT = 0.1


class Jump(NamedTuple):
    move: Any
    free: Any
    """The rows that it does not take to a bound."""
    bias: Any
    """The change of the bias that balances it."""
    size: Any
    """`moveᵀ M move`."""
    sound: Any
    """False if Newton's steps ran out."""


class Metric:
    """Of the rows of `kept` at `index`. The sum is kept from one set of rows to the next."""

    def __init__(self, kept: KeptGram, index: Any, diagonal: np.ndarray, intercept: bool) -> None:
        H = kept.H if len(index) == kept.H.shape[0] else kept.H[index]
        self.H, self.transposed, self.rate = H, H.T, 1 / diagonal
        self.kept, self.index = kept, index
        self.penalised = (np.arange(H.shape[1]) < H.shape[1] - intercept).astype(float)
        self.solve: Any = None

    def _solver(self, free: np.ndarray) -> Any:
        weight = np.zeros_like(self.kept.weight)
        weight[self.index] = self.rate * free
        if self.kept.update(weight) or self.solve is None:
            # With no free row the bias has no curvature, and the line search sizes its step.
            self.solve = self.kept.solver(
                self.penalised if free.any() else np.maximum(self.penalised, self.rate.mean())
            )
        return self.solve

    def inverse(self, free: np.ndarray) -> Operator:
        """Of the `free` rows' part of `M`, among balanced vectors."""
        solve, index = self._solver(free), np.flatnonzero(free)
        H, rate = self.H[index], self.rate[index]
        transposed = H.T
        return lambda residual: rate * (residual - H @ solve(transposed @ (rate * residual)))

    def project(self, room: Box, residual: np.ndarray) -> Jump:
        """The balanced move within `room` that minimises `½ moveᵀ M move - residual · move`."""
        rate, penalised = self.rate, self.penalised
        trial, heavy = rate * residual, np.zeros(len(penalised))
        move: Any = room.clip(trial)
        sums = self.transposed @ move
        for _ in range(NEWTON_LIMIT):
            free, downhill = move == trial, sums - penalised * heavy
            direction = self._solver(free)(downhill)
            length, trial, move = self._search(room, trial, heavy, direction, downhill @ direction)
            heavy = heavy + length * direction
            exact = length == 1 and (free == (move == trial)).all()
            shift = room.balance(trial, rate, 0 * rate[0])
            trial, heavy = trial - rate * shift, heavy + (1 - penalised) * shift
            move = room.clip(trial)
            sums = self.transposed @ move
            size = move @ (move / rate) + penalised @ sums**2
            if sound := exact or penalised @ (sums - heavy) ** 2 <= ENOUGH * size:
                break
        return Jump(move, room.is_free(trial), heavy @ (1 - penalised), size, sound)

    def _search(
        self, room: Box, start: Any, heavy: np.ndarray, direction: np.ndarray, gain: float
    ) -> tuple[float, Any, Any]:
        """The length at which the slope along `direction` vanishes, with the trial and its clip."""
        scores, pull = self.H @ direction, self.penalised * direction
        change, length, below, above = self.rate * scores, 1.0, 0.0, np.inf
        for left in reversed(range(SEARCH_LIMIT)):
            trial = start - length * change
            move = room.clip(trial)
            slope = move @ scores - pull @ (heavy + length * direction)
            if not (left and abs(slope) > FLAT * gain):
                break
            below, above = (length, above) if slope > 0 else (below, length)
            root = length + slope / (pull @ direction + change @ (scores * (move == trial)))
            length = root if below < root < above else min((below + above) / 2, 4 * length)
        return length, trial, move
