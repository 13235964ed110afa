"""A proof of how near an SVM is to its optimum: the duality gap of a model and its duals.

With `v = Σ alpha y x` and `Σ alpha y = 0`, the gap is a sum of terms that are never negative,

    ½‖w - v‖² + Σ (cost · loss(r) + the loss's conjugate - alpha · r),    r = 1 - y f(x),

so it is computed without cancellation. Both `r` and `v` do cancel, by many digits at a large C.
They are computed from the original `X` by splitting each factor into leading bits, whose products
are exact, and a small remainder. One pass over `X` serves all lanes.
"""

from dataclasses import replace
from typing import NamedTuple

from jax import Array

from jaxlin._arrays.control import map_groups, put_slice, take_slice
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import (
    RunningSum,
    divide,
    epsilon,
    inner,
    leading_bits,
    least_gap,
    matmul,
    power_of_two_above,
)
from jaxlin._arrays.rows import fold_blocks
from jaxlin._arrays.sharded import map_shards
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import Design, block_rows, window
from jaxlin._core.model import Linear
from jaxlin._engine.linear.kernel import Kernel
from jaxlin._engine.svm.lagrangian import Problem

# Sums of up to 2**12 products of leading bits are exact.
SUM_BITS = 12


class Certificate(NamedTuple):
    """By lane."""

    objective: Array
    gap: Array
    shortfall: Array
    dual_sum: Array
    """`Σ alpha y x` over the shifted design."""


class _Sums(NamedTuple):
    shortfall: Array
    signed: RunningSum
    unsigned: Array
    """`Σ alpha x`."""


_Totals = tuple[RunningSum, Array]


class _Errors(NamedTuple):
    """Bounds on the rounding of the sums."""

    shortfall: Array
    signed: Array
    mean: Array
    """Of a weighted mean of rows that is taken from `unsigned`."""


def _plain_products(
    design: Design, kernel: Kernel | None, y: Array, weight: Array, theta: Array, dual: Array
) -> tuple[_Sums, _Errors]:
    """Short sums, sparse or over a kernel's few rows, with a bound on their rounding."""
    eps, live = epsilon(theta.dtype), weight[None] > 0
    if kernel is None:
        sizes = replace(design, X=design.X.map(abs), shift=-abs(design.shift))
        scores, sums = sizes.scores(abs(theta)), sizes.combine(dual)[:, : design.features]
    else:
        design = replace(design, X=kernel.rows, shift=xp.zeros_like(design.shift))
        lengths, w = xp.sqrt(xp.diagonal(kernel.products)), theta[:, : design.features]
        scores = xp.outer(xp.linalg.norm(w, axis=1), lengths) + abs(design.bias(theta))[:, None]
        sums = (inner(dual, lengths) / design.features**0.5)[:, None]
    shortfall = xp.where(live, 1 - y[None] * design.scores(theta), 0)
    signed, unsigned = design.combine(xp.stack([y[None] * dual, dual]))
    errors = _Errors(xp.where(live, eps * (1 + scores), 0), eps * sums, xp.zeros_like(dual[:, 0]))
    return _Sums(shortfall, RunningSum(signed, 0 * signed), unsigned), errors


def _dense_products(
    design: Design, y: Array, weight: Array, theta: Array, dual: Array
) -> tuple[_Sums, _Errors]:
    eps = epsilon(theta.dtype)
    bits = (xp.finfo(theta.dtype).nmant + 1 - SUM_BITS) // 2
    bound = design.extend(power_of_two_above(design.reach), 1)[None]
    shift = design.extend(design.shift, 0)[None]
    terms = theta * bound
    term_bound = power_of_two_above(abs(terms).max(axis=1, keepdims=True))
    theta_high = leading_bits(terms, term_bound, bits) / bound
    theta_parts = xp.concatenate([theta_high, theta - theta_high])
    dual_bound = power_of_two_above(dual.max(axis=1, keepdims=True))
    lanes = len(theta)

    def sum_rows(
        totals: _Totals, X: Array, y: Array, weight: Array, dual: Array
    ) -> tuple[_Totals, Array]:
        def add_block(sums: _Sums, start: Array, fresh: Array) -> _Sums:
            size = len(fresh)
            signs, live = (take_slice(v, start, size)[None] for v in (y, weight > 0))
            rows = design.extend(take_slice(X, start, size), 1)
            rows = xp.where(live.T, rows, shift)
            high = leading_bits(rows - shift, bound, bits)
            low = rows - (shift + high)
            scores = inner(theta_parts, high)
            shortfall = (1 - signs * scores[:lanes]) - signs * (scores[lanes:] + inner(theta, low))
            alpha = window(dual, start, fresh)
            signed = signs * alpha
            signed_high = leading_bits(signed, dual_bound, bits)
            pulls = matmul(xp.concatenate([signed_high, signed - signed_high, alpha]), high)
            pulls = pulls.reshape(3, lanes, -1)
            return _Sums(
                put_slice(sums.shortfall, start, shortfall, axis=1),
                sums.signed.add(pulls[0], pulls[1] + matmul(signed, low)),
                sums.unsigned + pulls[2],
            )

        size = min(block_rows(design.width), 2**SUM_BITS)
        sums = fold_blocks(add_block, _Sums(xp.zeros_like(dual), *totals), len(y), size)
        return (sums.signed, sums.unsigned), sums.shortfall

    zero = xp.zeros_like(theta)
    nothing = RunningSum(zero, zero), zero
    totals, shortfall = map_shards(sum_rows, nothing, design.X, y, weight, dual)
    sums = _Sums(shortfall, *totals)
    # Only the low bits' products were rounded, and `unsigned` left those bits out.
    low = 2.0**-bits * design.extend(design.reach, 1)
    score_error = eps * (abs(design.bias(theta)) / 2 + inner(abs(theta), low))
    low = xp.broadcast_to(low[: design.features], (lanes, design.features))
    return sums, _Errors(score_error, eps * xp.linalg.norm(dual, axis=1, keepdims=True) * low, low)


def certify(
    design: Design,
    y: Array,
    weight: Array,
    costs: Array,
    model: Linear,
    dual: Array,
    squared: bool,
    kernel: Kernel | None = None,
) -> Certificate:
    """Bound the relative distance from the optimum of `(K,)` lanes that share `y` and `weight`."""
    features, theta = design.features, design.from_model(model)
    if kernel is not None or isinstance(design.X, SparseMatrix):
        sums, errors = _plain_products(design, kernel, y, weight, theta, dual)
    else:
        sums, errors = _dense_products(design, y, weight, theta, dual)

    def certify_lane(lane: tuple[Array, Array, Array, _Sums, _Errors]) -> tuple[Array, Array]:
        cost, theta, alpha, (shortfall, running, unsigned), error = lane
        signed, score_error = running.value, error.shortfall
        problem = Problem(design, y, weight, cost, squared)
        share = divide(alpha, cost * weight)
        share = share if squared else xp.minimum(share, 1)
        imbalance = design.bias(signed)
        rows = xp.maximum(
            problem.mismatch(shortfall - score_error, share),
            problem.mismatch(shortfall + score_error, share),
        )
        # Duals that do not quite balance are made to, by shrinking the heavier class's.
        heavier = unsigned + xp.sign(imbalance) * signed
        shrink = xp.minimum(divide(2 * abs(imbalance), design.bias(heavier)), 1)
        moved = (xp.sign(imbalance) * shrink * heavier / 2)[:features]
        sum_error = error.signed + abs(imbalance) * error.mean
        distance = abs(theta[:features] - signed[:features] + moved) + sum_error
        lost = xp.where(y * imbalance > 0, alpha, 0) * (shortfall + score_error)
        if squared:
            lost -= xp.where(y * imbalance > 0, alpha, 0) * share * (2 - shrink) / 4
        gap = problem.total(rows) + shrink * lost.sum() + xp.sum(distance**2) / 2
        # A pairwise sum: `problem.total` favours speed over the last digits.
        objective = problem.squared_norm(theta) / 2 + cost * xp.sum(
            weight * problem.loss(shortfall)
        )
        return objective, xp.minimum(divide(gap, objective) + least_gap(dual.dtype), 1)

    objective, gap = map_groups(certify_lane, (costs, theta, dual, sums, errors), 1)
    return Certificate(objective, gap, sums.shortfall, sums.signed.value)
