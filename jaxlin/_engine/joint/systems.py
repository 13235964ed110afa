"""Newton's systems by conjugate gradients, preconditioned with each class's block of the Hessian.

A class is curved only along the rows that might belong to it, so its block is unlike any other's,
and one covariance for all classes takes ten times the iterations. A block is factorised whole
where the columns are few, and is otherwise a diagonal plus the class's most curved rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax import Array, lax

from jaxlin._arrays import device, lapack
from jaxlin._arrays.control import add_diagonal, map_groups, only_if, take
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import epsilon, inner, matmul, signed_gram
from jaxlin._arrays.rows import fold_chosen, gram_block, is_small
from jaxlin._arrays.sharded import pick_rows
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import Design
from jaxlin._engine.joint.hessian import Hessian, sample, variances, written_out
from jaxlin._engine.joint.problem import Problem
from jaxlin._engine.linear.conjugate_gradients import search

# Up to this many unknowns the whole Hessian is factorised: with kinks, where few rows are curved...
DIRECT_UNKNOWNS = 768
# ...or where all rows take at most this many multiplications.
DIRECT_WORK = 2**25
# All the blocks together hold at most this many entries.
ENTRIES = 2**25
# A block of low rank has as many rows as a class has on average, and at least these.
LEAST_RANK = 96
# A whole block is summed over about this many rows a column.
ROWS_A_COLUMN = 8
# The other rows' curvature is spread over many directions, so this share of it fills the diagonal.
REST = 0.1
CG_LIMIT = 250


def _rank(problem: Problem) -> int:
    count, rows = len(problem.sums), len(problem.share)
    return min(rows, max(LEAST_RANK, rows // count), max(ENTRIES // problem.sums.size, 1))


def _factor(matrix: Array, penalty: Array, dtype: Any) -> Array:
    """The Cholesky factor of their sum, with a diagonal that covers the rounding in `dtype`."""
    rounding = 4 * len(matrix) ** 0.5 * epsilon(dtype)
    return lapack.cholesky(add_diagonal(matrix, penalty + rounding * xp.diagonal(matrix)))


def _over_rows(design: Design, add: Callable[..., Array], side: int, *by_row: Array) -> Array:
    """The sum of `add(rows, *by_row)` over blocks of the rows where the first is positive."""

    def on_device(total: Array, design: Design, *by_row: Array) -> Array:
        def add_block(total: Array, index: Array, real: Array) -> Array:
            return total + add(design.rows(index, real), *(take(a.T, index) for a in by_row))

        return fold_chosen(add_block, total, by_row[0] > 0, gram_block(side))

    return design.fold(on_device, xp.zeros((side, side), design.shift.dtype), *by_row)


def _by_class(hessian: Hessian) -> Array:
    """`(T, n)`: each class's own curvature."""
    return hessian.scale[None] * variances(hessian.q)


def _times(matrices: Array, theta: Array) -> Array:
    """`Mᵀ M theta` for each class."""
    half = matmul(matrices, theta.astype(matrices.dtype)[:, :, None])
    return matmul(half.swapaxes(1, 2), matrices)[:, 0].astype(theta.dtype)


class _Whole(NamedTuple):
    lower: Array

    @classmethod
    def build(cls, problem: Problem, hessian: Hessian) -> "_Whole":
        count, width = problem.sums.shape
        matrix = _over_rows(hessian.design, written_out, count * width, hessian.scale, hessian.q)
        return cls(_factor(matrix, xp.tile(hessian.penalty, count), hessian.q.dtype))

    def solve(self, theta: Array) -> Array:
        return lapack.solve_cholesky(self.lower, theta.reshape(-1)).reshape(theta.shape)


class _Blocks(NamedTuple):
    inverse_roots: Array

    @classmethod
    def build(cls, problem: Problem, hessian: Hessian) -> "_Blocks":
        design, dtype = hessian.design, hessian.q.dtype

        def invert(weight: Array) -> Array:
            if not is_small(len(weight)):
                weight = weight * sample(weight, ROWS_A_COLUMN * max(design.width, LEAST_RANK))
            gram = _over_rows(design, signed_gram, design.width, weight.astype(dtype))
            return lapack.invert_lower(_factor(gram, hessian.penalty, dtype)).astype(dtype)

        return cls(map_groups(invert, _by_class(hessian), 1))

    def solve(self, theta: Array) -> Array:
        return _times(self.inverse_roots, theta)


class _LowRank(NamedTuple):
    """Each block's inverse is `unit · (1 - rowsᵀ rows) · unit`, by Woodbury's identity."""

    unit: Array
    rows: Array | None

    @classmethod
    def build(cls, problem: Problem, hessian: Hessian) -> "_LowRank":
        design, weights, dtype = hessian.design, _by_class(hessian), hessian.q.dtype
        if isinstance(design.X, SparseMatrix):
            squares = replace(design, X=design.X.map(xp.square), shift=-(design.shift**2))
            return cls((hessian.penalty[None] + squares.combine(weights)) ** -0.5, None)
        rank, variance = min(_rank(problem), weights.shape[1]), design.extend(design.variance, 1)

        def invert(weight: Array) -> _LowRank:
            if on_host():
                index = xp.argpartition(-weight, rank - 1)[:rank]
                rows = design.rows(index, xp.ones(rank, bool))
            else:
                index = lax.top_k(weight, rank)[1]
                rows = design.extend(pick_rows(design.X, index) - design.shift[None], 1)
            total, top = weight.sum(), take(weight, index)
            # The identity needs a penalty on the bias too.
            slight = 0.1 * xp.fmin(1 / design.variance.sum(), total) * (1 - design.penalised)
            unit = (
                hessian.penalty + slight + xp.maximum(total - top.sum(), 0) * variance * REST
            ) ** -0.5
            rows = rows * xp.sqrt(top)[:, None] * unit.astype(dtype)[None]
            kernel = inner(rows, rows).astype(unit.dtype) * (1 + 100 * epsilon(dtype))
            root = lapack.invert_lower(_factor(kernel, xp.ones(rank, unit.dtype), dtype))
            return cls(unit, matmul(root.astype(dtype), rows))

        return map_groups(invert, weights, 1)

    def solve(self, theta: Array) -> Array:
        theta = self.unit * theta
        return self.unit * (theta if self.rows is None else theta - _times(self.rows, theta))


# About how many iterations cost as much as a factorisation; for the whole, one in 25 unknowns.
_COSTS = {_Blocks: 25, _LowRank: 6}


def _kind(problem: Problem) -> Any:
    count, width = problem.sums.shape
    if isinstance(problem.design.X, SparseMatrix):
        return _LowRank
    few = problem.has_kinks or len(problem.share) * (count * width) ** 2 <= DIRECT_WORK
    # A CPU's program factorises a batch of episodes one by one, and they are well conditioned.
    episode = len(problem.share) <= width and device.on_cpu() and not on_host()
    if few and not episode and count * width <= DIRECT_UNKNOWNS:
        return _Whole
    return _Blocks if width <= 2 * _rank(problem) and count * width**2 <= ENTRIES else _LowRank


class Memory(NamedTuple):
    """A preconditioner, which serves until its iterations have cost as much as a new one."""

    inverse: Any
    iterations: Array


def remember(problem: Problem, hessian: Hessian) -> Memory:
    return Memory(_kind(problem).build(problem, hessian), xp.int32(0))


def no_memory(problem: Problem) -> Memory:
    inverse = None
    if not on_host():
        blank = xp.zeros((len(problem.sums), len(problem.share)), problem.share.dtype)
        hessian = Hessian(problem.design, problem.classes, blank, blank[0], problem.sums[0])
        shapes = jax.eval_shape(lambda: remember(problem, hessian).inverse)
        inverse = jax.tree.map(xp.zeros_like, shapes)
    return Memory(inverse, xp.int32(CG_LIMIT))


def least_reduction(problem: Problem) -> float:
    return epsilon(problem.product_type) ** 0.7


def solve(
    problem: Problem, hessian: Hessian, memory: Memory, wanted: Array, reduction: Any
) -> tuple[Array, Memory]:
    """Until the square of the preconditioned residual has fallen by `reduction`."""
    stale = memory.iterations >= _COSTS.get(_kind(problem), problem.sums.size // 25)
    memory = only_if(stale, lambda _: remember(problem, hessian), memory)

    def times(flat: Array) -> Array:
        return hessian.times(flat.reshape(wanted.shape)).reshape(-1)

    def precondition(flat: Array) -> Array:
        theta = problem.level(flat.reshape(wanted.shape))
        return problem.level(memory.inverse.solve(theta)).reshape(-1)

    found = search(times, precondition, wanted.reshape(-1), reduction, CG_LIMIT)
    # A factorisation that failed takes no step, and must not be kept.
    spent = memory.iterations + xp.where(found.steps > 0, found.steps, CG_LIMIT)
    return found.solution.reshape(wanted.shape), memory._replace(iterations=spent)


def balance(problem: Problem, hessian: Hessian, imbalance: Array) -> Array:
    """Newton's step for the biases alone."""
    mass, matrix = problem.sums[:, -1], hessian.of_biases()
    matrix += xp.trace(matrix) * xp.outer(mass, mass)
    damping = hessian.penalty[-1] * xp.where(mass > 0, len(mass) * mass, 1)
    step = lapack.solve_cholesky(_factor(matrix, damping, matrix.dtype), imbalance)
    return problem.level(problem.design.extend(xp.zeros_like(problem.sums[:, :-1]), step))
