"""The SVM: interior points in float64, then the exact active set in extended precision.

The problem is `½ Σ penalty v² + Σ cost · loss(1 − A v)`, where `A` holds the rows times their
labels. Nothing rests on this solver being right, since `bracket` proves what it found.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import linalg

from .least_squares import CAUTION, EXTENDED, NOISE, Design, factor, minimise, norm, solve

INTERIOR_STEPS = 100
EXCHANGES = 8
RANK_CUTOFF = 1e-13


class Point(NamedTuple):
    v: np.ndarray
    dual: np.ndarray
    inside: np.ndarray
    """The rows strictly inside the margin."""
    on_margin: np.ndarray
    error: float = np.inf
    """An estimate of the error in `w`, which is infinite until the active set has settled."""


def interior_point(design: Design, cost: np.ndarray, squared: bool) -> Point:
    """Mehrotra's method. Row 0 of each pair is for the margins, and row 1 for the slacks."""
    A, penalty, pairs = design.plain, design.penalised, 1 if squared else 2
    # The start is central: all products are equal, however uneven the costs are.
    v, dual = np.zeros(len(penalty)), np.tile(cost / 2, (pairs, 1))
    primal = cost.mean() / dual
    softness = squared / (2 * cost)
    # Sparse factors are costly and less accurate, so the active set takes over sooner.
    tolerance = 1e-9 if sp.issparse(A) else 1e-14
    for _ in range(INTERIOR_STEPS):
        resistance = (primal / dual).sum(axis=0) + softness
        R = factor(A, 1 / resistance, penalty)
        shortfall = 1 - A @ v + primal[0] - (softness * dual[0] if squared else primal[1])
        pull, products = dual[0] @ A - penalty * v, primal * dual
        target, signs = -products, np.array([[1], [-1]])[:pairs]
        for correcting in False, True:
            rhs = shortfall + (signs * target / dual).sum(axis=0)
            v_step = solve(R, pull + (rhs / resistance) @ A)
            dual_step = signs * (rhs - A @ v_step) / resistance
            primal_step = (target - primal * dual_step) / dual
            rates = primal_step / primal, dual_step / dual
            length = 1 / max(1, -min(map(np.min, rates)) / 0.99)
            if not correcting:
                reached = ((primal + length * primal_step) * (dual + length * dual_step)).sum()
                centre = (reached / products.sum()) ** 3 * products.mean()
                target = centre - products - primal_step * dual_step
        v, primal, dual = (
            v + length * v_step,
            primal + length * primal_step,
            dual + length * dual_step,
        )
        if products.sum() < tolerance * dual[0].sum():
            break
    # Of each pair, the one that shrinks faster is on its way to zero.
    tight = rates[0] < rates[1]
    inside = tight[0] if squared else tight[0] & ~tight[1]
    return Point(v.astype(EXTENDED), dual[0].astype(EXTENDED), inside, tight[0] & ~inside)


class ActiveSet:
    """Exact optima of one problem and of its close neighbours, which share their factors."""

    def __init__(self, design: Design, squared: bool) -> None:
        self.design, self.squared = design, squared
        self.factors: dict[bytes, object] = {}

    def settle(self, start: Point, cost: np.ndarray, penalty: np.ndarray) -> Point:
        """Solve with each row's state fixed, and move the rows that contradict theirs."""
        point = start
        for _ in range(EXCHANGES):
            point = (self._squared if self.squared else self._hinge)(point, cost, penalty)
            v, dual, inside, on_margin, _ = point
            slack, noise = 1 - self.design.exact @ v, 100 * self.design.score_noise(v)
            crossed = ~on_margin & np.where(inside, slack < -noise, slack > noise)
            full, empty = on_margin & (dual > cost), on_margin & (dual < 0)
            if not (crossed | full | empty).any():
                return point
            if self.squared:
                point = point._replace(inside=inside ^ crossed)
            else:
                on_margin = on_margin & ~full & ~empty | crossed
                point = point._replace(inside=inside & ~crossed | full, on_margin=on_margin)
        return point._replace(error=np.inf)

    def _cached(self, rows: np.ndarray, make: Callable[[], object]) -> object:
        if rows.tobytes() not in self.factors:
            self.factors[rows.tobytes()] = make()
        return self.factors[rows.tobytes()]

    def _squared(self, point: Point, cost: np.ndarray, penalty: np.ndarray) -> Point:
        if not point.inside.any():
            return point._replace(error=np.inf)
        rows, weight = self.design.rows(point.inside), 2 * cost[point.inside]
        R = self._cached(point.inside, lambda: factor(rows.plain, weight, penalty))
        v, error = minimise(rows, np.ones(len(weight)), weight, penalty, R)
        dual = 2 * cost * point.inside * (1 - self.design.exact @ v)
        return point._replace(v=v, dual=dual, error=error)

    def _hinge(self, point: Point, cost: np.ndarray, penalty: np.ndarray) -> Point:
        v, dual, inside, on_margin, _ = point
        rows, free = self.design.rows(on_margin), dual[on_margin]
        fixed = cost[inside] @ self.design.exact[inside]
        inverse, null, R = self._cached(on_margin, lambda: self._split(rows, cost[on_margin]))
        for _ in range(4):
            step = inverse @ (1 - rows.exact @ v).astype(float)
            pull = (fixed + free @ rows.exact - penalty * (v + step)).astype(float)
            along = null @ solve(R, pull @ null) if null.size else 0 * step
            v, free = v + step + along, free - (pull - penalty * along).astype(float) @ inverse
        dual = cost * inside
        dual[on_margin] = free
        # The rows on the margin may contradict each other, or be too few to balance the classes.
        met = (abs(1 - rows.exact @ v) <= 1e4 * rows.score_noise(v)).all()
        balanced = abs(pull[self.design.penalised == 0].sum()) <= 1e4 * NOISE * dual.sum()
        error = CAUTION * norm((step + along) * self.design.penalised)
        return Point(v, dual, inside, on_margin, error if met and balanced else np.inf)

    def _split(self, rows: Design, cost: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows' pseudo-inverse, their null space, and the penalty's factor in that space."""
        penalised = rows.penalised
        if not len(cost):
            null = np.eye(len(penalised))[:, penalised > 0]
            return np.zeros((len(penalised), 0)), null, np.eye(null.shape[1])
        # Dependent rows then share a change of their duals in proportion to their costs.
        root = np.sqrt(cost / cost.max()).astype(float)
        A = root[:, None] * (rows.plain.toarray() if sp.issparse(rows.plain) else rows.plain)
        scale = np.maximum(abs(A).max(axis=0), 1e-3)
        U, values, Vt = linalg.svd(A / scale, full_matrices=len(A) < len(scale))
        rank, V = (values > RANK_CUTOFF * values[0]).sum(), Vt.T / scale[:, None]
        inverse = V[:, :rank] / values[:rank] @ (U[:, :rank].T * root)
        R = np.linalg.qr(penalised[:, None] * V[:, rank:], mode="r")
        return inverse, V[:, rank:], np.asfortranarray(R)


def bracket(design: Design, cost: np.ndarray, squared: bool, point: Point) -> tuple[float, float]:
    """An upper bound on the optimum, and by duality a bound on the distance of `w` from its `w`."""
    A, penalised = design.exact, design.penalised
    dual = np.clip(point.dual, 0, np.inf if squared else cost)
    if not penalised.all():
        positive = design.plain @ (1 - penalised) > 0
        totals = np.where(positive, dual[positive].sum(), dual[~positive].sum())
        dual = dual * np.divide(totals.min(), totals, out=np.zeros_like(dual), where=totals > 0)
    # A little further out, rounding puts no row on the costly side of the margin.
    stretch = 4 * design.score_noise(point.v)[point.on_margin].max(initial=0)
    v = point.v + point.v * stretch
    w, slack, noise = v * penalised, 1 - A @ v, design.score_noise(v)
    slacks = np.stack([slack - noise, slack + noise])
    losses = cost * np.maximum(slacks, 0) ** (1 + squared)
    if squared:
        half = dual / (2 * cost)
        gaps = cost * (np.maximum(slacks, 0) - half) ** 2 - dual * np.minimum(slacks, 0)
    else:
        gaps = np.where(slacks > 0, cost - dual, -dual) * slacks
    blur = NOISE * norm(dual.astype(float) @ abs(design.plain) * penalised)
    mismatch = norm(w - dual @ A * penalised) + blur
    gap = mismatch**2 / 2 + gaps.max(axis=0).sum() + NOISE * dual.sum()
    return float(w @ w / 2 + losses[1].sum()), float(np.sqrt(2 * gap)) + stretch * norm(w)
