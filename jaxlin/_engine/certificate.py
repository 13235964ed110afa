"""A proof of how near a fit is to its optimum: the duality gap of a model and its duals.

With `v = Σ cost · p · x` and `Σ cost · p = 0`, the gap is a sum of terms that are never negative,

    ½‖w - v‖² + Σ cost · (loss(r) + the loss's conjugate at p - p · r),

so it is computed without cancellation. Both the residuals `r` and `v` do cancel, by many digits at
a large C. The host sums them in float64. Elsewhere each factor is split into leading bits, whose
products are exact, and a small remainder. One pass over `X` serves all lanes.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxlin._arrays.control import map_groups, put_slice, take_slice
from jaxlin._arrays.namespace import answer_type, on_host, xp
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
from jaxlin._core.design import Design, cached_rows, window
from jaxlin._core.model import Linear
from jaxlin._engine.linear.kernel import Kernel
from jaxlin._engine.problem import Setup
from jaxlin.penalty import ElasticNet

# Sums of up to 2**12 products of leading bits are exact.
SUM_BITS = 12
# Beyond this many entries, paging in the lanes' temporaries costs more than a pass for each.
LONG_LANES = 2**21
# The dual sum of a column that has no penalty must vanish to this many of its roundings.
VANISHING = 64.0


class Certificate(NamedTuple):
    """By lane."""

    objective: Array
    gap: Array
    residual: Array
    dual_sum: Array
    """`Σ cost · p · x` over the shifted design."""


class _Sums(NamedTuple):
    residual: Array
    signed: RunningSum
    unsigned: Array
    """`Σ cost · |p| · x`."""


_Totals = tuple[RunningSum, Array]


class _Errors(NamedTuple):
    """Bounds on the rounding of the sums."""

    residual: Array
    signed: Array
    mean: Array
    """Of a weighted mean of rows that is taken from `unsigned`."""


def _plain_products(
    design: Design, kernel: Kernel | None, origin: Array, weight: Array, theta: Array, dual: Array
) -> tuple[_Sums, _Errors]:
    """Short sums, sparse or over a kernel's few rows, with a bound on their rounding."""
    eps, live, size = epsilon(theta.dtype), weight[None] > 0, abs(dual)
    if kernel is None:
        sizes = replace(design, X=design.X.map(abs), shift=-abs(design.shift))
        scores, sums = sizes.scores(abs(theta)), sizes.combine(size)[:, : design.features]
    else:
        design = replace(design, X=kernel.rows, shift=xp.zeros_like(design.shift))
        lengths, w = xp.sqrt(xp.diagonal(kernel.products)), theta[:, : design.features]
        scores = xp.outer(xp.linalg.norm(w, axis=1), lengths) + abs(design.bias(theta))[:, None]
        sums = (inner(size, lengths) / design.features**0.5)[:, None]
    residual = origin[None] - xp.where(live, design.scores(theta), 0)
    signed, unsigned = design.combine(xp.stack([dual, size]))
    score_error = xp.where(live, eps * (abs(origin)[None] + scores), 0)
    errors = _Errors(score_error, eps * sums, xp.zeros_like(dual[:, 0]))
    return _Sums(residual, RunningSum(signed, 0 * signed), unsigned), errors


def _dense_products(
    design: Design, origin: Array, weight: Array, theta: Array, dual: Array
) -> tuple[_Sums, _Errors]:
    eps, lanes = epsilon(theta.dtype), len(theta)
    bits = 0 if on_host() else (xp.finfo(theta.dtype).nmant + 1 - SUM_BITS) // 2
    bound = design.extend(power_of_two_above(design.reach), 1)[None]
    shift = design.extend(design.shift, 0)[None]
    terms = theta * bound
    term_bound = power_of_two_above(abs(terms).max(axis=1, keepdims=True))
    theta_high = leading_bits(terms, term_bound, bits) / bound
    theta_parts = xp.concatenate([theta_high, theta - theta_high])
    dual_bound: Any = (
        None if on_host() else power_of_two_above(abs(dual).max(axis=1, keepdims=True))
    )

    # An outlying row makes the bound below, which all rows share, too coarse for float64 answers.
    by_row = on_host() and answer_type(theta.dtype) == theta.dtype
    score_errors: Any = xp.zeros_like(dual) if by_row else None

    def whole_products(X: Array, start: Any, live: Array, origin: Array, dual: Array) -> Any:
        rows = replace(design, X=X).block(start, live)
        if by_row:
            put_slice(score_errors, start, eps * inner(abs(theta), abs(rows)), axis=1)
        return origin - inner(theta, rows), (matmul(dual, rows), 0.0), matmul(abs(dual), rows)

    def split_products(X: Array, start: Any, live: Array, origin: Array, dual: Array) -> Any:
        rows = xp.where(live[:, None], design.extend(take_slice(X, start, len(live)), 1), shift)
        high = leading_bits(rows - shift, bound, bits)
        low = rows - (shift + high)
        scores = inner(theta_parts, high)
        residual = (origin - scores[:lanes]) - (scores[lanes:] + inner(theta, low))
        dual_high = leading_bits(dual, dual_bound, bits)
        pulls = matmul(xp.concatenate([dual_high, dual - dual_high, abs(dual)]), high)
        exact, rest, unsigned = pulls.reshape(3, lanes, -1)
        return residual, (exact, rest + matmul(dual, low)), unsigned

    def sum_rows(
        totals: _Totals, X: Array, origin: Array, weight: Array, dual: Array
    ) -> tuple[_Totals, Array]:
        def add_block(sums: _Sums, start: Array, fresh: Array) -> _Sums:
            live, part = (take_slice(values, start, len(fresh)) for values in (weight, origin))
            products = whole_products if on_host() else split_products
            residual, signed, unsigned = products(
                X, start, live > 0, part[None], window(dual, start, fresh)
            )
            return _Sums(
                put_slice(sums.residual, start, residual, axis=1),
                sums.signed.add(*signed),
                sums.unsigned + unsigned,
            )

        size = min(cached_rows(design.width), 2**SUM_BITS)
        sums = fold_blocks(add_block, _Sums(xp.zeros_like(dual), *totals), len(weight), size)
        return (sums.signed, sums.unsigned), sums.residual

    zero = xp.zeros_like(theta)
    nothing = RunningSum(zero, zero), zero
    totals, residual = map_shards(sum_rows, nothing, design.X, origin, weight, dual)
    # Only the low bits' products were rounded, and the split `unsigned` left those bits out.
    low = 2.0**-bits * design.extend(design.reach, 1)
    score_error = eps * (abs(design.bias(theta)) / 2 + inner(abs(theta), low))
    low = xp.broadcast_to(low[: design.features], (lanes, design.features))
    sum_error = eps * xp.sqrt(xp.einsum("kn,kn->k", dual, dual))[:, None] * low
    return _Sums(residual, *totals), _Errors(
        score_errors if by_row else score_error, sum_error, low * float(bits > 0)
    )


def balanced_gap(
    design: Design, theta: Array, signed: Array, unsigned: Array, lost: Array, error: Any = 0.0
) -> tuple[Array, Array]:
    """The gap's part that is not the rows' own, and the share by which some duals must shrink.

    Duals that do not quite balance are made to, by shrinking those of the heavier sign. As no loss
    is negative, that adds at most the same share of their rows' loss, which is `lost`.
    """
    pull, shrink = _balance(design, signed, unsigned)
    distance = abs(theta[: design.features] - pull) + error
    return shrink * lost + xp.sum(distance**2) / 2, shrink


def _balance(design: Design, signed: Array, unsigned: Array) -> tuple[Array, Array]:
    imbalance = design.bias(signed)
    heavier = unsigned + xp.sign(imbalance) * signed
    shrink = xp.minimum(divide(2 * abs(imbalance), design.bias(heavier)), 1)
    return (signed - xp.sign(imbalance) * shrink * heavier / 2)[: design.features], shrink


def selection_gap(
    penalty: ElasticNet, w: Array, pull: Array, error: Array, rounding: Array
) -> tuple[Array, Array]:
    """The penalty's Fenchel–Young gap at a `pull` known to within `error`, and the share by which
    all duals must first shrink, as a column without a square bounds its pull.

    No shrinking helps a column with no penalty at all. Its pull must vanish to `rounding`.
    """
    square, slope, flat = penalty.square, penalty.slope, penalty.square == 0
    size = xp.where(penalty.floor == 0, pull, abs(pull)) + error
    kept = xp.where(flat & (slope > 0) & (size > slope), divide(slope, size), 1).min()
    # The pull splits into the part that the L1 term or the constraint takes up, and the square's.
    least = xp.where(penalty.floor == 0, -xp.inf, -slope)
    taken = xp.minimum(xp.maximum(kept * pull, least), slope)
    rest = abs(kept * pull - square * w - taken) + error
    gaps = slope * abs(w) - taken * w + xp.where(flat, rest * abs(w), divide(rest**2, 2 * square))
    unbounded = flat & (slope == 0) & (size - 2 * error > VANISHING * rounding)
    return xp.sum(xp.where(unbounded, xp.inf, gaps)), 1 - kept


def certify(
    design: Design,
    setup: Setup,
    costs: Array,
    model: Linear,
    dual: Array,
    trial: Array | None = None,
    kernel: Kernel | None = None,
) -> Certificate:
    """Bound the relative distance from the optimum of `(K,)` lanes that share their rows.

    `dual` is in units of each row's cost. A loss with no conjugate needs the `trial` behind it.
    """
    if on_host() and isinstance(design.X, SparseMatrix) and model.w[1:].size > LONG_LANES:

        def alone(lane: Any) -> Certificate:
            found = certify(design, setup, *jax.tree.map(lambda leaf: leaf[None], lane))
            return jax.tree.map(lambda leaf: leaf[0], found)

        return map_groups(alone, (costs, model, dual, trial), 1)
    theta, terms = design.from_model(model), setup.terms
    pull = dual * setup.weight[None]
    pull *= costs[:, None]
    arguments = terms.origin, setup.weight, theta, pull
    if kernel is not None or isinstance(design.X, SparseMatrix):
        sums, errors = _plain_products(design, kernel, *arguments)
    else:
        sums, errors = _dense_products(design, *arguments)

    def certify_lane(lane: tuple[Any, ...]) -> tuple[Array, Array]:
        cost, theta, dual, trial, (residual, running, unsigned), error = lane
        signed, problem = running.value, setup.problem(design, cost)

        def rows_gap(dual: Array) -> Array:
            return xp.maximum(
                terms.gap(residual - error.residual, dual, trial),
                terms.gap(residual + error.residual, dual, trial),
            )

        imbalance, losses = design.bias(signed), terms.value(residual)
        heavier = (dual * imbalance > 0).astype(dual.dtype)
        mismatch, lost = problem.totals(
            rows_gap(dual), heavier * (losses + abs(dual) * error.residual)
        )
        sum_error = error.signed + abs(imbalance) * error.mean
        if setup.penalty is None:
            gap = mismatch + balanced_gap(design, theta, signed, unsigned, lost, sum_error)[0]
        else:
            (pull, moved), w = _balance(design, signed, unsigned), theta[: design.features]
            rounding = epsilon(w.dtype) * problem.total(abs(dual)) * xp.sqrt(design.variance)
            gap, shrink = selection_gap(setup.penalty, w, pull, sum_error, rounding)
            if trial is None:
                mismatch = problem.total(rows_gap((1 - shrink) * dual))
            else:
                # A row's gap is convex in its dual, and is its loss at a dual of 0.
                mismatch += shrink * problem.total(losses)
            gap += moved * lost + mismatch
        # A pairwise sum: `problem.total` favours speed over the last digits.
        objective = problem.penalty_at(theta) + cost * xp.sum(setup.weight * losses)
        # A user's function may break its promise never to be negative.
        relative = xp.where(gap == xp.inf, 1, divide(gap, abs(objective)))
        return objective, xp.fmin(relative + least_gap(dual.dtype), 1)

    objective, gap = map_groups(certify_lane, (costs, theta, dual, trial, sums, errors), 1)
    return Certificate(objective, gap, sums.residual, sums.signed.value)
