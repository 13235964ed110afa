"""Newton systems of a smooth problem: `(I + scale · Σ weight · h · x xᵀ) step = -gradient`.

`h` is each row's curvature, which for a piecewise loss is 0 or 1. The sum is kept from step to step
and changed by the rows whose `h` did, so a step costs one Cholesky factorisation and `d²` for each
such row.

At a large `scale` the identity is lost in the sum's rounding. The factor then includes a little
jitter and serves as a preconditioner for conjugate gradients, whose products go through the rows
themselves and keep it. Data too large to factorise goes to `matrix_free`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jax import Array
from jax.typing import DTypeLike

from jaxlin._arrays import lapack
from jaxlin._arrays.control import add_diagonal, masked_if, only_if, pick, take
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import epsilon, inner, matmul, signed_gram
from jaxlin._arrays.rows import fold_chosen, gram_block, is_small
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._engine.linear.conjugate_gradients import conjugate_gradients
from jaxlin._engine.problem import Problem
from jaxlin._engine.solvers import matrix_free

# Past this many rows a feature, a sample of them describes the curvature well enough.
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
    """The curvature with which `gram` counts each row."""
    fraction: Array
    """The share of the curved rows that it holds."""
    peak: Array
    """The largest diagonal since the last rebuild, which sets the size of its rounding."""
    turnover: Array
    jitter: Array


def empty(problem: Problem) -> Curvature:
    one, width = xp.ones((), problem.weight.dtype), problem.design.width
    side = 0 if is_matrix_free(problem.design.X) else width
    held = xp.zeros_like(problem.terms.curvature(0 * problem.weight, one))
    gram, peak = xp.zeros((side, side), one.dtype), xp.zeros(width, one.dtype)
    return Curvature(gram, held, one, peak, xp.int32(0), FIRST_JITTER * one)


def is_exact(curvature: Curvature) -> Array:
    """Whether `solve` gives the true Newton step."""
    return (curvature.fraction == 1) & (curvature.gram.size > 0)


def update(problem: Problem, old: Curvature, curved: Array, may_sample: Array) -> Curvature:
    design, dtype = problem.design, old.gram.dtype
    if not old.gram.size:
        return old._replace(held=curved, peak=design.extend(design.variance, 1))
    held, fraction, turnover, rebuild = curved, old.fraction, old.turnover, xp.bool_(True)
    if curved.dtype == bool and (on_host() or not is_small(len(curved))):
        count = xp.count_nonzero(curved)
        budget = max(SAMPLE_PER_FEATURE * design.width, SAMPLE_AT_LEAST)
        fraction = fraction**0
        if problem.has_kinks and budget < len(curved):
            sampled = may_sample & (count > budget)
            fraction = pick(sampled, budget / xp.asarray(count, dtype), fraction)
            held = masked_if(
                sampled, lambda all: all & (lottery(len(all), dtype) <= fraction), held
            )
            count = pick(sampled, budget, count)
        changes = xp.count_nonzero(held != old.held)
        rebuild = xp.bool_((changes >= count) | (turnover + changes > TURNOVER_LIMIT * count))
        turnover = xp.int32(pick(rebuild, 0, turnover + changes))

    def add_changes(gram: Array, design: Design, *by_row: Array) -> Array:
        held, before, weight = by_row

        def add_rows(gram: Array, index: Array, real: Array) -> Array:
            now, then = (take(part, index).astype(dtype) for part in (held, before))
            return gram + signed_gram(design.rows(index, real), (now - then) * take(weight, index))

        return fold_chosen(add_rows, gram, held != before, gram_block(design.width))

    kept = old.gram, old.held, old.peak
    gram, before, peak = masked_if(rebuild, lambda kept: tuple(map(xp.zeros_like, kept)), kept)
    gram = design.fold(add_changes, gram, held, before, problem.weight)
    return Curvature(gram, held, fraction, xp.maximum(peak, gram.diagonal()), turnover, old.jitter)


def lottery(count: int, dtype: DTypeLike) -> Array:
    """A fixed, evenly spread number in [0, 1] for each row."""
    return _golden_multiples(count).astype(dtype) / 2.0**32


def random_signs(count: int, dtype: DTypeLike) -> Array:
    """Fixed, but with no pattern."""
    bits = _golden_multiples(count)
    return 2 * ((bits ^ (bits >> 15)) * xp.uint32(0x85EBCA6B) >> 31).astype(dtype) - 1


def _golden_multiples(count: int) -> Array:
    return xp.arange(1, count + 1, dtype=xp.uint32) * xp.uint32(0x9E3779B9)


def _through_rows(problem: Problem, held: Array) -> Callable[[Array], Array]:
    """The product with `Σ weight · h · x xᵀ`."""
    design, weight = problem.design, problem.weight * held.astype(problem.weight.dtype)

    def add_held(vector: Array, total: Array, design: Design, weight: Array) -> Array:
        def add_rows(total: Array, index: Array, real: Array) -> Array:
            rows = design.rows(index, real)
            return total + matmul(take(weight, index) * inner(rows, vector), rows)

        return fold_chosen(add_rows, total, weight > 0)

    return lambda vector: design.fold(partial(add_held, vector), 0 * vector, weight)


def solve(
    problem: Problem, curvature: Curvature, stiffness: Array, slope: Array
) -> tuple[Array, Curvature]:
    """The Newton step. If the factorisation fails it is zero, and the jitter is raised."""
    design, eps = problem.design, epsilon(slope.dtype)
    scale = problem.cost * stiffness / curvature.fraction

    def iterate(precondition: Callable[[Array], Array], limit: int) -> Array:
        bend = _through_rows(problem, curvature.held)
        return conjugate_gradients(
            lambda v: diagonal * v + scale * bend(v), precondition, -slope, CG_REDUCTION, limit
        )

    # With no curved row the bias has no curvature, and the line search sizes its step.
    diagonal = masked_if(
        ~curvature.held.any(), lambda ones: ones + scale * (1 - ones), design.penalised
    )
    if not curvature.gram.size:
        return matrix_free.solve(problem, curvature.held, stiffness, diagonal, slope), curvature

    def add_prior(diagonal: Array) -> Array:
        missed = RARE_FEATURE_PRIOR * (1 - curvature.fraction)
        return diagonal + scale * missed * design.extend(design.reach**2, 1)

    diagonal = masked_if(curvature.fraction < 1, add_prior, diagonal)
    jitter = eps * curvature.jitter * curvature.peak
    factor = lapack.cholesky(add_diagonal(curvature.gram, diagonal / scale + jitter))

    def precondition(residual: Array) -> Array:
        return lapack.solve_cholesky(factor, residual / scale)

    step = precondition(-slope)
    decrement = -inner(slope, step)
    distorted = scale * inner(jitter * step, step) > JITTER_SHARE * decrement
    step = only_if(distorted, lambda _: iterate(precondition, CG_LIMIT), step)

    def give_up(_: tuple[Array, Array]) -> tuple[Array, Array]:
        return xp.zeros_like(step), curvature.jitter * JITTER_GROWTH

    step, roundings = masked_if(~(abs(decrement) < xp.inf), give_up, (step, curvature.jitter))
    return step, Curvature(*curvature[:-1], roundings)
