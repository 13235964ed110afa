"""Default grids of strengths, which cover the scales at which the data can change the fit.

A direction of variance `v` enters the fit as `C` passes `1 / v`, or as alpha falls below `n v`.
"""

from dataclasses import replace
from typing import NamedTuple

from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import stop_gradient
from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import divide, epsilon, matmul, sum_squares
from jaxlin._arrays.running import solver
from jaxlin._arrays.sharded import pick_rows
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.data import Data, by_target
from jaxlin._core.design import Design, describe
from jaxlin._engine.linear.kernel import over_scale
from jaxlin._verbs.entry_grid import entry_grid
from jaxlin._verbs.scoring import NegLoss, neg_mean_squared_error
from jaxlin.losses import Loss, squared_error

C_COUNT = 16
ALPHA_COUNT = 40
# Below this C times the total variance, the penalty is too strong for any score to reach 1.
SOFTEST = 0.3
# The grid reaches this value of scikit-learn's C, on standardised columns...
HARDEST = 10.0
# ...and this C times any direction's variance, where even a thin margin along it is affordable.
C_REACH = 1e3
# Alphas run from this multiple of all columns' sum of squares, which leaves almost nothing of `w`,
STRONGEST = 1e2
# to this share of a typical column's, or what the float type resolves, and this of any direction's.
WEAKEST = 1e-10
ALPHA_REACH = 1e-4
# Up to this many columns, an SVD of a few rows finds the directions in which columns cancel.
MOST_ROTATED = 256
SPARE_ROWS = 64
# A spread within this many roundings of the data, or of the arithmetic, is no direction.
DATA_ROUNDINGS = 2.0
WORKING_ROUNDINGS = 100.0
# Nor is a column whose variance is this share of the total, as centring a constant can leave.
DUST = 1e-29
# Two mean losses within this share of each other differ by rounding.
SAME_LOSS = 1e-2


class _Spectrum(NamedTuple):
    total: Array
    typical: Array
    """The geometric mean of the columns' variances."""
    variances: Array
    """Of the columns and directions that can matter, descending. Repeats fill the other places."""
    weight: Array


@solver(1, 2, 3)
def default_C(data: Data, intercept: bool, count: int, loss: Loss) -> Array:
    if data.penalty is not None and data.penalty.has_l1:
        return entry_grid(data, intercept, count, loss)
    spectrum = _spectrum(data, intercept)
    # Weights count as copies of rows, unless they are small enough to be shares.
    counted = 1 if data.weight is None else xp.mean(data.weight > 0, dtype=data.y.dtype)
    hardest = HARDEST * xp.maximum(spectrum.weight, counted * len(data.X))
    if loss.labels:
        return xp.exp(_cover(spectrum, SOFTEST, hardest, C_REACH, count))
    logs = _cover(spectrum, 1 / STRONGEST, hardest, 1 / ALPHA_REACH, count)
    return xp.exp(logs) * _squares_per_loss(loss, data)


def _squares_per_loss(loss: Loss, data: Data) -> Array:
    """The null model's squared error over its loss, or 1 unless that is a loss of `y - scores`."""
    clean = by_target(stop_gradient(data), labels=False)
    y, weight = clean.y, xp.atleast_2d(clean.weight)
    centre = xp.sum(weight * y, axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
    plain, moved = NegLoss(loss)(centre, y, weight), NegLoss(loss)(0 * centre, y - centre, weight)
    shifts = abs(plain - moved) < SAME_LOSS * abs(moved)
    return xp.where(shifts, neg_mean_squared_error(centre, y, weight) / moved, 1)


@solver(1)
def default_alpha(data: Data, intercept: bool) -> Array:
    if data.penalty is not None and data.penalty.has_l1:
        total = len(data.X) if data.weight is None else data.weight.sum(axis=0).max()
        return stop_gradient(
            total / 2 / entry_grid(data, intercept, ALPHA_COUNT, squared_error)[::-1]
        )
    spectrum = _spectrum(data, intercept)
    weakest = max(WEAKEST, epsilon(answer_type(data.y.dtype)))
    logs = _cover(spectrum, 1 / STRONGEST, 1 / weakest, 1 / ALPHA_REACH, ALPHA_COUNT)
    return xp.exp(xp.log(spectrum.weight) - logs[::-1])


def _cover(
    spectrum: _Spectrum, first: float, last: Array | float, reach: float, count: int
) -> Array:
    """Logs of C from `first / total` to `last / typical`, and on to each direction's `reach / v`.

    They skip the stretches in which one direction has settled and the next has yet to enter.
    """
    logs = xp.log(spectrum.variances)
    begins = xp.log(first / spectrum.total) + (logs[0] - logs)
    settled = xp.log(xp.maximum(last, reach)) - logs[:-1]
    skipped = xp.maximum(begins[1:] - settled, 0)

    def length_to(end: Array) -> Array:
        return end - begins[0] - xp.clip(end - settled, 0, skipped).sum()

    usual = length_to(xp.log(last) - xp.log(spectrum.typical))
    further = xp.maximum(length_to(xp.log(reach) - logs[-1]) - usual, 0)
    # The usual end stays on the grid, and the steps on each side of it are even.
    steps = xp.arange(count, dtype=logs.dtype)
    knot = xp.maximum(xp.round(steps[-1] * usual / (usual + further)), 1)
    beyond = divide(xp.maximum(steps - knot, 0), steps[-1] - knot)
    lengths = usual * xp.minimum(steps / knot, 1) + further * beyond
    passed = lengths[:, None] > (begins[1:] - begins[0] - xp.cumsum(skipped))[None]
    return begins[0] + lengths + xp.where(passed, skipped[None], 0).sum(axis=1)


def _spectrum(data: Data, intercept: bool) -> _Spectrum:
    clean = by_target(stop_gradient(data), labels=False)
    weight = xp.atleast_2d(clean.weight).mean(axis=0)
    design = describe(clean.X, weight, intercept=intercept)
    rounding = (epsilon(answer_type(weight.dtype)) * design.shift) ** 2
    varies = design.variance > xp.maximum(rounding, DUST * design.variance.sum())
    if data.penalty is not None and data.penalty.scale is not None:
        # A scale acts as a change of the column's unit, and no strength moves a free column.
        design = replace(design, scale=stop_gradient(data.penalty.scale))
        varies &= design.penalty[: design.features] > 0
    variances = xp.where(varies, over_scale(design.variance, design.scale), 0)
    total = xp.where(varies.any(), variances.sum(), 1)
    logs = xp.log(xp.where(varies, variances, 1))
    typical = xp.exp(divide(logs.sum(), varies.sum(dtype=logs.dtype)))
    # Once as many columns as rows fit any target, smaller ones add nothing.
    variances = xp.sort(variances)[::-1][: len(weight)]
    if not isinstance(design.X, SparseMatrix) and design.features <= MOST_ROTATED:
        variances = xp.sort(xp.concatenate([variances, _directions(design, weight, varies)]))[::-1]
    smallest = xp.where(variances > 0, variances, total).min()
    return _Spectrum(total, typical, xp.maximum(variances, smallest), weight.sum())


def _directions(design: Design, weight: Array, varies: Array) -> Array:
    """The variances along the principal axes of the standardised columns, or 0 for rounding."""
    size = min(len(weight), 2 * design.features + SPARE_ROWS)
    index = xp.asarray([place * len(weight) // size for place in range(size)])
    share = divide(weight[index], weight[index].sum())
    rows = xp.where((share[:, None] > 0) & varies[None], pick_rows(design.X, index), 0).astype(
        share.dtype
    )
    # Whole numbers were not rounded when they were stored.
    stored = xp.where((rows == xp.round(rows)).all(axis=0), 0, abs(rows).max(axis=0))
    if design.intercept:
        rows = rows - rows[xp.argmax(share)][None]
        rows = rows - matmul(share, rows)[None]
    rows = xp.sqrt(share)[:, None] * rows
    scale = divide(1, xp.sqrt(xp.sum(rows**2, axis=0)))[None]
    _, spreads, axes = lapack.svd(xp.nan_to_num(rows * scale, posinf=0, neginf=0))
    axes = axes * scale
    rounding = epsilon(answer_type(share.dtype)) * xp.sqrt(xp.sum((axes * stored[None]) ** 2, 1))
    real = (
        spreads > DATA_ROUNDINGS * rounding + WORKING_ROUNDINGS * epsilon(share.dtype) * spreads[0]
    )
    return xp.where(real, divide(spreads**2, sum_squares(axes, design.scale)), 0)
