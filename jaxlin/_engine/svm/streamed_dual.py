"""Duals and a gap for SVMs whose rows are read from a file, one pass at a time.

Smoothing the hinge gives each row the dual share `p = clip(½ + k r, 0, 1)`, for its shortfall `r`
and a stiffness `k`; the squared hinge has `p = max(2 r, 0)`. Once the heavier class is shrunk to
balance, these duals are feasible at any model, so every pass bounds the optimum from below. The
bound is tight near the smooth problem's minimum, which L-BFGS approaches at one pass a step.

The duals are a function of the model, so a lane's state is `O(d)`. All lanes share each pass, which
runs on the host in float64: at a large C the dual sum cancels by more digits than float32 has.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxlin._arrays.control import select_lanes
from jaxlin._arrays.precision import least_gap
from jaxlin._core import slabs
from jaxlin._core.mapped import MappedRows
from jaxlin._core.model import Linear
from jaxlin._engine.linear.whitening import Whitening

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

    theta: np.ndarray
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
    """`(L, 2)`: what balances the duals of the positive and of the negative class."""


def _where(chosen: np.ndarray, new: Any, old: Any) -> Any:
    """`select_lanes` on the host, which keeps float64."""
    return jax.tree.map(lambda a, b: np.where(chosen, a.T, b.T).T, new, old)


@dataclass(frozen=True)
class Lanes:
    """`L` problems on the same rows."""

    rows: MappedRows
    shift: np.ndarray
    C: np.ndarray
    target: np.ndarray
    intercept: bool
    squared: bool

    def to_theta(self, model: Linear) -> np.ndarray:
        w = np.asarray(model.w, np.float64)
        return np.column_stack([w, model.b + w @ self.shift]) if self.intercept else w

    def to_model(self, theta: np.ndarray) -> Linear:
        """Rounded to the data's float type."""
        w: Any = theta[:, : len(self.shift)].astype(self.rows.dtype)
        b: Any = theta[:, -1] - w @ self.shift if self.intercept else np.zeros(len(w))
        return Linear(w, b.astype(w.dtype))

    def _slabs(self, point: Point, task: str) -> Iterator[tuple[Any, ...]]:
        """Each slab's place and rows, then by lane its labels, costs, shortfalls and shares."""
        features = len(self.shift)
        size = slabs.slab_rows(2 * features + TEMPORARIES * len(self.C))
        for rows in self.rows.walk(task, size):
            X = self.rows.read(rows, np.dtype(np.float64))
            X -= self.shift
            y, cost = self.rows.y[self.target, rows], self.rows.share[self.target, rows]
            scores = point.theta[:, :features] @ X.T + point.theta[:, -1:] * self.intercept
            shortfall = 1 - y * scores
            if self.squared:
                share = 2 * np.maximum(shortfall, 0)
            else:
                share = np.clip(0.5 + point.stiffness[:, None] * shortfall, 0, 1)
            yield rows, X, y, cost * self.C[:, None], shortfall, share

    def measure(self, point: Point, task: str) -> Measure:
        count, features = len(self.C), len(self.shift)
        pull = np.zeros((count, 2, features))
        mass, conjugate = np.zeros((2, count, 2))
        loss, linear = np.zeros((2, count))
        for _, X, y, cost, shortfall, share in self._slabs(point, task):
            dual = cost * share
            by_class = np.stack([dual * (y > 0), dual * (y < 0)], axis=1)
            pull += (by_class.reshape(2 * count, -1) @ X).reshape(pull.shape)
            mass += by_class.sum(axis=2)
            loss += np.vecdot(cost, np.maximum(shortfall, 0) ** (2 if self.squared else 1))
            linear += np.vecdot(dual, shortfall)
            if self.squared:
                conjugate += np.vecdot(by_class, share[:, None]) / 4
        shrink = np.ones_like(mass)
        if self.intercept:
            np.divide(mass.min(axis=1, keepdims=True), mass, out=shrink, where=mass > 0)
        w, balanced = point.theta[:, :features], np.einsum("lc,lcd->ld", shrink * [1, -1], pull)
        lower = np.vecdot(shrink, mass - shrink * conjugate) - np.vecdot(balanced, balanced) / 2
        gradient = np.column_stack([w - pull[:, 0] + pull[:, 1], mass[:, 1] - mass[:, 0]])
        return Measure(
            np.vecdot(w, w) / 2 + loss,
            lower,
            loss - linear + conjugate.sum(axis=1),
            gradient[:, : point.theta.shape[1]],
            shrink,
        )

    def duals(self, point: Point, shrink: np.ndarray) -> np.ndarray:
        dual = np.empty((len(self.C), len(self.rows.X)), self.rows.dtype)
        for rows, _, y, cost, _, share in self._slabs(point, "writing the duals"):
            dual[:, rows] = cost * share * np.where(y > 0, shrink[:, :1], shrink[:, 1:])
        return dual


class Proof(NamedTuple):
    model: Linear
    objective: np.ndarray
    gap: np.ndarray
    dual: np.ndarray


@jax.jit
@jax.vmap
def _direction(memory: Any, slope: Array, move: Array, moved: Array) -> tuple[Any, Array]:
    """L-BFGS after a `move`. It sees only differences, so each step is taken from the origin."""
    uphill, new = optax.scale_by_lbfgs(MEMORY).update(slope, memory._replace(params=0 * move), move)
    return select_lanes(moved, new, memory), -uphill


def certify(
    lanes: Lanes,
    whitening: Whitening,
    theta: np.ndarray,
    first: Measure,
    wanted: np.ndarray,
    tol: float,
    *,
    improve: bool,
) -> Proof:
    """Bound the gaps of `theta`, whose measure is `first`. With `improve`, better models win."""
    basis, scale = (np.asarray(part, np.float64) for part in whitening)
    dtype, unit = lanes.rows.dtype, lanes.C[:, None] * (2 if lanes.squared else 1)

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
        move = _where(moved, direction, fraction[:, None] * move) * active[:, None]
        stiffen = moved & active & (2 * here.mismatch > here.objective - here.lower)
        move[stiffen] = 0
        # The model is rounded first, so that the objective is that of the one returned.
        trial = Point(
            lanes.to_theta(lanes.to_model(point.theta + (scale * move) @ basis)),
            point.stiffness * np.where(stiffen, GROWTH, 1),
        )
        worst = min(gap[active].max(), 1)
        there = lanes.measure(trial, f"pass {number + 1}, worst gap {worst:.1e}")

        better = active & (there.lower > bound.lower)
        witness, bound = _where(better, (trial, there), (witness, bound))
        better = active & (there.objective < least)
        least = np.where(better, there.objective, least)
        best, objective = _where(better & improve, (trial.theta, least), (best, objective))
        before, after = np.vecdot(slope, move), np.vecdot(whitened(there), move)
        moved = after <= -OVERSHOOT * before
        fraction = np.fmax(before / np.where(moved, 1, before - after), SHRINK)
        point, here = _where(moved, (trial, there), (point, here))
    return Proof(lanes.to_model(best), objective, gap, lanes.duals(witness, bound.shrink))


def _gap(objective: np.ndarray, lower: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.maximum(1 - lower / np.where(objective > 0, objective, 1), 0) + least_gap(dtype)
