"""Ridge's linear systems by conjugate gradients, for data too large to factorise.

All alphas and targets advance together, so a step costs one product with `X` and one with its
transpose. The iteration runs on the shorter side: on the rows when the data is wide.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import take, while_loop
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import along, divide, epsilon
from jaxlin._core.design import Design
from jaxlin._engine.linear.conjugate_gradients import Search, conjugate_gradients, lane_dot
from jaxlin._engine.linear.kernel import CentredRows, over_scale
from jaxlin._engine.linear.whitening import diagonal_curvature

STEP_LIMIT = 5000
# Steps that all alphas share are cheap, and what they leave each alpha must redo alone.
SHARED_LIMIT = 50_000


class _Shifted(NamedTuple):
    search: Search
    directions: Array
    last: tuple[Array, Array]
    """The previous step's stride and turn."""
    ratios: tuple[Array, Array]
    """Each alpha's residual over the smallest alpha's, now and a step ago."""


def _advance(
    solution: Any, directions: Any, residual: Array, stride: Array, turn: Array, ratio: Array
) -> tuple[Array, Array]:
    """Most alphas finish early, so the host passes over them, and writes in place."""
    if not on_host():
        return solution + stride * directions, ratio * residual + turn * directions
    for k in xp.flatnonzero(ratio.any(axis=(1, 2))):
        solution[k] += stride[k] * directions[k]
        directions[k] = ratio[k] * residual[0] + turn[k] * directions[k]
    return solution, directions


def _running(search: Search) -> Array:
    return search.active.any() & (search.steps < SHARED_LIMIT)


class IterativeFactor(NamedTuple):
    """Stands in for a `Factor`. From zero, the iteration never enters the null space."""

    design: Design
    weight: Array
    rows: CentredRows | None
    alpha: Array
    error: Array
    """The share of its length to which a solve brings the residual."""

    def null_part(self, vectors: Array) -> Array:
        return xp.zeros_like(vectors)

    def times(self, alpha: Array, vectors: Array) -> Array:
        design, penalty = self.design, alpha[:, None, None] * vectors
        if self.rows is not None:
            return self.rows.scores(self.rows.combine(vectors)) + penalty
        weight = self.weight[None, None]
        scores = xp.where(weight > 0, weight * design.scores(vectors), 0)
        return design.combine(scores) + along(design.penalty, penalty) * penalty

    def solve(self, alpha: Array, vectors: Array) -> Array:
        scale: Array | float = 1.0
        if self.rows is None:
            scale = 1 / diagonal_curvature(self.design, alpha / self.weight.sum())[:, None]
        # Working at unit length keeps the solve linear, however large or small its input.
        length = abs(vectors).max(axis=-1, keepdims=True)
        wanted = divide(vectors, length)
        found = conjugate_gradients(
            partial(self.times, alpha), lambda v: scale * v, wanted, self.error**2, STEP_LIMIT
        )
        return found * length

    def solve_together(self, alpha: Array, vectors: Array, allowed: Callable[..., Array]) -> Array:
        """Solve on the rows' side for `(1, T, n)` vectors that all alphas share.

        Their residuals stay parallel, so the least alpha's products serve all (Jegerlehner, 1996).
        `allowed(alpha, objective, squared w)` is a squared residual that is small enough.
        """
        least = alpha.min(keepdims=True)
        extra, first = (alpha - least)[:, None, None], lane_dot(vectors, vectors)

        def step(state: _Shifted) -> _Shifted:
            search, (old_stride, old_turn), (ratio, old_ratio) = (
                state.search,
                state.last,
                state.ratios,
            )
            image = self.times(least, search.direction)
            stride = xp.where(
                search.active, divide(search.size, lane_dot(search.direction, image)), 0
            )
            residual = search.residual - stride * image
            size = lane_dot(residual, residual)
            turn = divide(size, search.size)
            bottom = stride * old_turn * (old_ratio - ratio) + old_ratio * old_stride * (
                1 + stride * extra
            )
            shrink = divide(old_ratio * old_stride, bottom)
            # A shift whose residual is far below the target is finished, before it underflows.
            shrink = xp.where(ratio**2 * search.size > (self.error**2 * first) / 100, shrink, 0)
            scales = stride * shrink, turn * shrink**2, ratio * shrink
            solution, directions = _advance(search.solution, state.directions, residual, *scales)
            slowest = take(solution, xp.argmin(alpha))[None]
            pull, penalty = lane_dot(slowest, vectors), least[0] * lane_dot(slowest, slowest)
            enough = allowed(least[0], least[0] * pull, pull - penalty) / 2
            search = Search(
                solution,
                residual,
                residual + turn * search.direction,
                size,
                search.active & (size > xp.maximum(self.error**2 * first, enough)),
                search.steps + 1,
            )
            return _Shifted(search, directions, (stride, turn), (ratio * shrink, ratio))

        directions, ones = vectors + 0 * extra, xp.ones_like(first + extra)
        search = Search(0 * directions, vectors, vectors, first, first > 0, xp.int32(0))
        start = _Shifted(search, directions, (xp.ones_like(first), 0 * first), (ones, ones))
        return while_loop(lambda state: _running(state.search), step, start).search.solution


def iterative_factor(
    design: Design, weight: Array, rows: CentredRows | None, alpha: Array, *, quick: bool
) -> IterativeFactor:
    # 1.4e-5 in float32 and 1e-11 in float64: as far as the iteration's own rounding allows.
    error = xp.asarray(
        epsilon(answer_type(alpha.dtype) if quick else alpha.dtype) ** 0.7, alpha.dtype
    )
    return IterativeFactor(design, weight, rows, alpha, error)


def least_curvature(design: Design, weight: Array, alpha: Array) -> Array:
    """The penalty bounds it from below. Without one, rounding limits what can be seen."""
    total, eps = weight.sum(), epsilon(answer_type(weight.dtype))
    penalty, seen = alpha[:, None] * design.penalty[None, : design.features], eps
    if design.scale is not None:
        # Penalised columns can stand in for an unpenalised one, and leave it this share.
        rivals = total * over_scale(design.variance, design.scale).sum()
        seen = xp.where(alpha > 0, xp.minimum(eps, alpha / (alpha + rivals)), eps)[:, None]
    least = xp.where(penalty > 0, penalty, seen * total * design.variance[None])
    return design.extend(xp.where(least > 0, least, xp.inf), total)
