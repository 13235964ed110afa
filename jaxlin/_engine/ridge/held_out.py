"""Ridge on the folds of tall data, on the host, without a pass over any fold's training rows.

A fold's normal equations are those of all rows, less those of the rows that it leaves out. In its
factor's eigenbasis each alpha only rescales the coordinates, so predictions need no model. Nothing
is refined: the gap is what the factor's conditioning proves in float64, where it proves enough.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlin._arrays.control import put
from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import divide, epsilon, least_gap, sum_squares
from jaxlin._core.model import Linear
from jaxlin._engine.linear.factor import RANK_ROUNDINGS, Factor
from jaxlin._engine.linear.gram import normal_equations
from jaxlin._engine.ridge.corrections import W_TOLERANCE
from jaxlin._engine.ridge.least_squares import ROUNDINGS, SAFETY, conditioning
from jaxlin._engine.ridge.system import Centred, System

# Beyond this share of a solve, its error could show in a score.
LARGEST_ERROR = 1e-6


class Band(NamedTuple):
    """The alphas that one factor serves. Products by lane are in the answer's float type."""

    lanes: Any
    """Their places in the grid."""
    system: System
    factor: Factor
    coordinates: Any
    """`(T, m)`: the right-hand sides in the factor's basis."""
    gap: Any
    """`(len(lanes), T)`."""

    def scores(self, index: Any) -> Iterator[Any]:
        """Of these rows, less the targets' level, `(T, len(index))` for each alpha in turn."""
        rows = self.system.design.rows(index, xp.ones(len(index), bool))
        return self._times(self.factor.basis @ rows.T)

    def models(self, level: Any) -> Iterator[Linear]:
        for flat in self._times(_unshifted_basis(self.system, self.factor)):
            yield Linear(flat[:, :-1], flat[:, -1] + level)

    def _times(self, vectors: Any) -> Iterator[Any]:
        dtype = answer_type(np.float64)
        coordinates, vectors = self.coordinates.astype(dtype), vectors.astype(dtype)
        for shrink in (1 / self.factor.diagonal(self.system.alpha)).astype(dtype):
            yield coordinates @ (shrink[:, None] * vectors)


def solve_fold(whole: System, y: Centred, gone: Any, *, models: bool) -> list[Band] | None:
    """Without the rows at `gone`, or None if some alpha needs the solver's refinement.

    `y` holds those rows alone, with the sums of all. The gaps are those of the `models` as they
    will be rounded, or else of the unrounded ones.
    """
    assert whole.gram is not None and whole.pull is not None
    part, weight = replace(whole.design, X=whole.design.X[gone]), whole.weight[gone]
    lost, lost_pull = normal_equations(part, weight, y.y, in_place=True)
    cancelled = whole.gram.cancelled + lost.cancelled + 2 * epsilon(np.float64) * lost.squares
    gram = whole.gram._replace(matrix=whole.gram.matrix - lost.matrix, cancelled=cancelled)
    # A zero would mark an empty column, but may be what cancellation left.
    xp.fill_diagonal(gram.matrix, np.maximum(gram.squares, cancelled))
    fold = replace(whole, gram=gram, weight=put(whole.weight, gone, 0))
    pull, spread = whole.pull - lost_pull, y.spread - sum_squares(y.y, weight)
    bands, pending = [], np.ones(len(whole.alpha), bool)
    while pending.any():
        factor = fold.factor_from(whole.alpha[pending].min())
        lanes = np.flatnonzero(
            pending & (factor.serves(whole.alpha) | (whole.alpha == factor.alpha))
        )
        system, pending[lanes] = replace(fold, alpha=whole.alpha[lanes]), False
        coordinates = pull @ factor.basis.T
        gap = _gap(system, factor, coordinates, y, spread, models)
        if gap is None:
            return None
        bands.append(Band(lanes, system, factor, coordinates, gap))
    return bands


def _gap(
    system: System, factor: Factor, coordinates: Any, y: Centred, spread: Any, models: bool
) -> Any:
    """The sums of all rows, in `y`, set the rounding. `spread` is that of the fold's own."""
    _, softness, error = conditioning(system, factor)
    if not (error <= LARGEST_ERROR).all():
        return None
    total, eps, coarse = system.weight.sum(), epsilon(np.float64), epsilon(answer_type(np.float64))
    shrink, squares = 1 / factor.diagonal(system.alpha), coordinates.T**2
    excess = ((SAFETY * error) ** 2 + ROUNDINGS**2 * eps * error) * y.spread
    objective = spread - shrink @ squares - (SAFETY * error + ROUNDINGS * eps) * y.spread
    if models:
        cost, moved = _rounding(system, factor, coordinates)
        # The spectrum gives `R(w)`, and so a lower bound on the length of `w`.
        size = (shrink**2 * factor.spectrum) @ squares / system.design.penalty.max()
        if not (softness * excess + moved**2 <= W_TOLERANCE**2 * size).all():
            return None
        excess = (np.sqrt(excess) + cost + coarse * np.sqrt(total) * abs(y.level)) ** 2
    reference = np.maximum(objective, coarse * (spread + total * y.level**2))
    return divide(excess, reference, xp.where(excess == 0, 0, 1)) + least_gap(np.float64)


def _rounding(system: System, factor: Factor, coordinates: Any) -> tuple[Any, Any]:
    """The root of what forming the models may add to the objective, and how far it may move `w`.

    Each coefficient is off by a few roundings of its terms, and all these errors may add up.
    """
    assert system.gram is not None
    design, total, basis = system.design, system.weight.sum(), _unshifted_basis(system, factor)
    d, unit = design.features, RANK_ROUNDINGS * epsilon(answer_type(np.float64))
    lengths = np.sqrt(system.gram.squares[:d] + system.strength * design.penalty[:d])
    lengths += np.sqrt(total) * abs(design.shift)
    reach = lengths @ abs(basis[:, :d]).T + np.sqrt(total) * abs(basis[:, d])
    shrink, terms = 1 / factor.diagonal(system.alpha), unit * abs(coordinates.T)
    return (shrink * reach) @ terms, (shrink * np.sqrt(sum_squares(basis[:, :d]))) @ terms


def _unshifted_basis(system: System, factor: Factor) -> Any:
    """Each direction as `(w; b)`."""
    design, w = system.design, factor.basis[:, : system.design.features]
    return np.c_[w, design.bias(factor.basis) - w @ design.shift]
