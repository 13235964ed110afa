"""The certificate for rows that are read from a file, one pass at a time.

With its multiplier fixed halfway between its bounds, a row's dual is a function of the model, so a
lane's state is `O(d)` where the other solvers' is `O(n)`. Such duals are feasible at any model, and
every pass bounds the optimum from below. The bound is tight near the smooth problem's minimum,
which optax's L-BFGS approaches at one pass a step. All lanes share each pass, on the host.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._arrays.control import map_groups, select_lanes
from jaxlin._arrays.lazy import optax
from jaxlin._arrays.namespace import host, xp
from jaxlin._arrays.precision import least_gap
from jaxlin._arrays.running import compiled
from jaxlin._core import slabs
from jaxlin._core.design import Design
from jaxlin._core.mapped import MappedRows
from jaxlin._core.model import Linear
from jaxlin._engine.certificate import balanced_gap
from jaxlin._engine.linear.whitening import Whitening
from jaxlin.losses import Loss

# Each pass reads the whole file, so the search ends here with the best bound that it has.
MAX_PASSES = 100
# A pass holds about this many temporaries for each row and lane.
TEMPORARIES = 8
# The hinge starts as curved as the squared hinge...
FIRST_STIFFNESS = 2.0
# ...and stiffens by this factor whenever smoothing makes up over half of the gap.
GROWTH = 2.0
# A step is refused if the slope at its end has turned by more than this share of the first.
OVERSHOOT = 0.8
# A refused step shrinks by no more than this factor.
SHRINK = 0.1
# A gap that cannot meet the tolerance is tight enough once at most this share of it is in doubt.
DOUBT = 0.25
# Steps that L-BFGS remembers. They cost nothing beside a pass.
MEMORY = 30


class Point(NamedTuple):
    """A model of the shifted rows for each of `L` lanes, and the smoothing that gives it duals."""

    theta: Any
    stiffness: np.ndarray


class Measure(NamedTuple):
    """By lane."""

    objective: np.ndarray
    lower: np.ndarray
    """A lower bound on the optimum."""
    mismatch: np.ndarray
    """The part of the gap that smoothing causes."""
    gradient: np.ndarray
    shrink: np.ndarray
    """The share that balancing takes off the duals of one sign, with that sign."""


@dataclass(frozen=True)
class Lanes:
    """`L` problems on the same rows."""

    rows: MappedRows
    design: Design
    C: np.ndarray
    target: np.ndarray
    loss: Loss

    def _slabs(self, point: Point, task: str) -> Iterator[tuple[Any, ...]]:
        """Each slab's place and design, then by lane its terms, costs, residuals and duals."""
        size = slabs.slab_rows(2 * self.design.features + TEMPORARIES * len(self.C))
        for rows in self.rows.walk(task, size):
            slab = replace(self.design, X=self.rows.read(rows, np.dtype(np.float64)))
            y, cost = self.rows.y[self.target, rows], self.rows.share[self.target, rows]
            terms: Any = self.loss.terms(xp.asarray(y, np.float64), xp.asarray(cost > 0))
            residual = terms.origin - slab.scores(point.theta)
            if terms.softness:
                dual = terms.prox(residual / terms.softness, 1 / terms.softness)
            else:
                stiffness = point.stiffness[:, None]
                dual = terms.prox((terms.low + terms.high) / 2 + stiffness * residual, stiffness)
            yield rows, slab, terms, cost * self.C[:, None], residual, dual

    def measure(self, point: Point, task: str) -> Measure:
        design, theta = self.design, point.theta
        sums: Any = np.zeros((2, *theta.shape))
        totals = np.zeros((4, len(theta)))
        for _, slab, terms, cost, residual, dual in self._slabs(point, task):
            sums += slab.combine(np.stack([cost * dual, cost * abs(dual)]))
            losses = terms.value(residual)
            by_sign = np.where(dual > 0, losses, 0), np.where(dual < 0, losses, 0)
            by_row = losses, terms.gap(residual, dual), *by_sign
            totals += [np.vecdot(cost, values) for values in by_row]
        (loss, mismatch, positive, negative), side = totals, np.sign(design.bias(sums[0]))
        lanes = theta, *sums, np.where(side > 0, positive, negative)
        rest, shrink = map_groups(lambda lane: balanced_gap(design, *lane), lanes)
        w = design.penalised * theta
        objective = np.vecdot(w, w) / 2 + loss
        return Measure(objective, objective - mismatch - rest, mismatch, w - sums[0], side * shrink)

    def duals(self, point: Point, shrink: np.ndarray) -> np.ndarray:
        """As users see them."""
        duals = np.empty((len(self.C), len(self.rows.X)), self.rows.dtype)
        for rows, _, _, cost, _, dual in self._slabs(point, "writing the duals"):
            duals[:, rows] = cost * abs(dual) * (1 - np.maximum(np.sign(dual) * shrink[:, None], 0))
        return duals

    def rounded(self, theta: Any) -> Any:
        """That of the model which the caller will get."""
        return self.design.from_model(self.design.to_model(theta))


class Proof(NamedTuple):
    model: Linear
    objective: np.ndarray
    gap: np.ndarray
    dual: np.ndarray


def _direction(*lanes: Any) -> tuple[Any, np.ndarray]:
    with host(None):
        memory, direction = _lbfgs(*lanes)
    return memory, np.asarray(direction, np.float64)


@compiled()
@jax.vmap
def _lbfgs(memory: Any, slope: Array, move: Array, moved: Array) -> tuple[Any, Array]:
    """L-BFGS after a `move`. It sees only differences, so each step is taken from the origin."""
    uphill, new = optax.scale_by_lbfgs(MEMORY).update(slope, memory._replace(params=0 * move), move)
    return select_lanes(moved, new, memory), -uphill


def certify(
    lanes: Lanes,
    whitening: Whitening,
    theta: Any,
    first: Measure,
    wanted: np.ndarray,
    tol: float,
    *,
    improve: bool,
) -> Proof:
    """Bound the gaps of `theta`, whose measure is `first`. With `improve`, better models win.

    Call this on the host.
    """
    basis, scale = (np.asarray(part, np.float64) for part in whitening)
    dtype, unit = lanes.rows.dtype, lanes.C[:, None] * lanes.loss.curvature

    def whitened(measure: Measure) -> np.ndarray:
        return scale * (measure.gradient @ basis.T) / unit

    point, here = Point(theta, np.full(len(theta), FIRST_STIFFNESS)), first
    best, objective, least = theta, first.objective, first.objective
    witness, bound = point, first
    memory = jax.vmap(optax.scale_by_lbfgs(MEMORY).init)(jnp.zeros(scale.shape, dtype))
    move, moved, fraction = 0 * scale, np.ones(len(theta), bool), np.ones(len(theta))
    for number in range(1, MAX_PASSES + 1):
        gap = _gap(objective, bound.lower, dtype)
        excess = 1 - least / np.where(objective > 0, objective, 1)
        active = wanted & (gap > tol) & ~((excess > tol) & (excess >= (1 - DOUBT) * gap))
        if number == MAX_PASSES or not active.any():
            break
        slope = whitened(here)
        memory, direction = _direction(memory, slope.astype(dtype), move.astype(dtype), moved)
        direction = np.where(np.vecdot(direction, slope)[:, None] < 0, direction, -slope)
        move = select_lanes(moved, direction, fraction[:, None] * move) * active[:, None]
        stiffen = moved & active & (2 * here.mismatch > here.objective - here.lower)
        move[stiffen] = 0
        # The model is rounded first, so that the objective is that of the one returned.
        trial = Point(
            lanes.rounded(point.theta + (scale * move) @ basis),
            point.stiffness * np.where(stiffen, GROWTH, 1),
        )
        worst = min(gap[active].max(), 1)
        there = lanes.measure(trial, f"pass {number + 1}, worst gap {worst:.1e}")

        better = active & (there.lower > bound.lower)
        witness, bound = select_lanes(better, (trial, there), (witness, bound))
        better = active & (there.objective < least)
        least = np.where(better, there.objective, least)
        best, objective = select_lanes(better & improve, (trial.theta, least), (best, objective))
        before, after = np.vecdot(slope, move), np.vecdot(whitened(there), move)
        moved = after <= -OVERSHOOT * before
        fraction = np.fmax(before / np.where(moved, 1, before - after), SHRINK)
        point, here = select_lanes(moved, (trial, there), (point, here))
    return Proof(lanes.design.to_model(best), objective, gap, lanes.duals(witness, bound.shrink))


def _gap(objective: np.ndarray, lower: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.maximum(1 - lower / np.where(objective > 0, objective, 1), 0) + least_gap(dtype)
