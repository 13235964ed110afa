"""Newton systems of the smoothed SVM: `(I + scale · Σ weight x xᵀ) step = -gradient`.

The sum runs over the rows inside the clip. It is kept from step to step and changed by the rows
that enter or leave, so a step costs one Cholesky factorisation and `d²` for each such row.

At a large `scale` the identity is lost in the sum's rounding. The factor then includes a little
jitter and serves as a preconditioner for conjugate gradients, whose products go through the rows
themselves and keep it.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import take, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import epsilon, inner, matmul
from jaxlin._arrays.rows import fold_chosen, gram_block, is_small
from jaxlin._core.design import Design
from jaxlin._engine.svm.lagrangian import Problem

# Past this many rows a feature, a sample of them describes the hinge's curvature well enough.
SAMPLE_PER_FEATURE = 8
SAMPLE_AT_LEAST = 2048
# A sample can miss a rare feature, so each gets the curvature of this share of its largest value.
RARE_FEATURE_PRIOR = 0.1
# Updates leave rounding behind; rebuild once they have moved this many times the rows held.
TURNOVER_LIMIT = 4
# The jitter, in roundings of the diagonal, and its growth when a factorisation still fails.
FIRST_JITTER = 4.0
JITTER_GROWTH = 8.0
# Conjugate gradients start when the jitter makes up this share of the step's curvature...
JITTER_SHARE = 0.05
# ...and stop at this reduction of the squared residual, or after this many products.
CG_REDUCTION = 1e-3
CG_LIMIT = 20


class Curvature(NamedTuple):
    gram: Array
    held: Array
    """The rows that `gram` sums."""
    fraction: Array
    """Their share of the rows inside the clip."""
    peak: Array
    """The largest diagonal since the last rebuild, which sets the size of its rounding."""
    turnover: Array
    jitter: Array


def empty(rows: int, like: Array) -> Curvature:
    width, one = len(like), xp.ones((), like.dtype)
    gram = xp.zeros((width, width), like.dtype)
    held = xp.zeros(rows, bool)
    return Curvature(gram, held, one, xp.zeros_like(like), xp.int32(0), FIRST_JITTER * one)


def update(problem: Problem, old: Curvature, inside: Array) -> Curvature:
    design, dtype = problem.design, old.gram.dtype
    held, fraction, turnover, rebuild = inside, old.fraction, old.turnover, xp.array(True)
    if not is_small(len(inside)):
        count = inside.sum(dtype=xp.int32)
        budget = max(SAMPLE_PER_FEATURE * design.width, SAMPLE_AT_LEAST)
        if not problem.squared and budget < len(inside):
            fraction = xp.minimum(1, budget / count.astype(dtype))
            held &= _lottery(len(inside), dtype) <= fraction
            count = xp.minimum(count, budget)
        changes = (held != old.held).sum(dtype=xp.int32)
        rebuild = (changes >= count) | (turnover + changes > TURNOVER_LIMIT * count)
        turnover = xp.where(rebuild, 0, turnover + changes)

    def add_changes(gram: Array, design: Design, *by_row: Array) -> Array:
        changed, held, weight = by_row

        def add_rows(gram: Array, index: Array, real: Array) -> Array:
            rows = design.rows(index, real)
            signed = xp.where(take(held, index), 1, -1) * take(weight, index)
            return gram + matmul(rows.T * signed[None], rows)

        return fold_chosen(add_rows, gram, changed, gram_block(design.width))

    changed = held != (old.held & ~rebuild)
    gram = design.fold(add_changes, xp.where(rebuild, 0, old.gram), changed, held, problem.weight)
    peak = xp.maximum(xp.where(rebuild, 0, old.peak), xp.diagonal(gram))
    return Curvature(gram, held, fraction, peak, turnover, old.jitter)


def _lottery(rows: int, dtype: xp.dtype) -> Array:
    """A fixed, evenly spread number in [0, 1] for each row: multiples of the golden ratio."""
    return (xp.arange(rows, dtype=xp.uint32) * xp.uint32(0x9E3779B9)).astype(dtype) / 2.0**32


class _Search(NamedTuple):
    step: Array
    residual: Array
    direction: Array
    size: Array
    products: Array


def solve(
    problem: Problem, curvature: Curvature, stiffness: Array, slope: Array
) -> tuple[Array, Curvature]:
    """The Newton step. If the factorisation fails it is zero, and the jitter is raised."""
    design, eps = problem.design, epsilon(slope.dtype)
    scale = problem.cost * stiffness / curvature.fraction
    prior = RARE_FEATURE_PRIOR * (1 - curvature.fraction) * design.extend(design.reach**2, 1)
    # With no row inside the clip the bias has no curvature, and the line search sizes its step.
    idle = (1 - design.penalised) * (curvature.peak == 0)
    diagonal = design.penalised + scale * (prior + idle)
    jitter = scale * eps * curvature.jitter * curvature.peak
    on_diagonal = xp.eye(design.width, dtype=bool)
    system = scale * curvature.gram + xp.where(on_diagonal, (diagonal + jitter)[None], 0)
    factor = lapack.cholesky(system)

    def times_system(vector: Array) -> Array:
        def add_held(total: Array, design: Design, weight: Array, held: Array) -> Array:
            def add_rows(total: Array, index: Array, real: Array) -> Array:
                rows = design.rows(index, real)
                return total + matmul(take(weight, index) * inner(rows, vector), rows)

            return fold_chosen(add_rows, total, held)

        bent = design.fold(add_held, 0 * vector, problem.weight, curvature.held)
        return diagonal * vector + scale * bent

    def improve(search: _Search) -> _Search:
        image = times_system(search.direction)
        length = search.size / inner(search.direction, image)
        residual = search.residual - length * image
        scaled = lapack.solve_cholesky(factor, residual)
        size = inner(residual, scaled)
        direction = scaled + size / search.size * search.direction
        step = search.step + length * search.direction
        return _Search(step, residual, direction, size, search.products + 1)

    step = lapack.solve_cholesky(factor, -slope)
    decrement = -inner(slope, step)
    distorted = inner(jitter * step, step) > JITTER_SHARE * decrement
    search = while_loop(
        lambda s: distorted & (s.products < CG_LIMIT) & (s.size > CG_REDUCTION * decrement),
        improve,
        _Search(0 * step, -slope, step, decrement, xp.int32(0)),
    )
    failed = ~xp.isfinite(decrement)
    step = xp.where(failed, 0, xp.where(search.products > 0, search.step, step))
    return step, curvature._replace(jitter=curvature.jitter * xp.where(failed, JITTER_GROWTH, 1))
