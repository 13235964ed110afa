"""The design matrix `[X - shift, 1]`, through which every solver reads its data.

The shift is applied to products and to small blocks of rows, so `X` is never copied. A vector
`theta` holds `w`, then the bias of the shifted model if there is one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._arrays.device import block_size
from jaxlin._arrays.matrix import Matrix, combine_rows, times_rows
from jaxlin._arrays.precision import (
    RunningSum,
    accurate_dot,
    accurate_sum,
    along,
    inner,
    leading_bits,
    matmul,
    power_of_two_above,
)
from jaxlin._arrays.rows import SMALL, fold_blocks, is_small, take
from jaxlin._arrays.sharded import Largest, fold_shards, pick_rows
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.model import Linear, Tree

# Entries in a block of consecutive rows: 1 MB in float32, which a core's cache holds.
BLOCK_ENTRIES = 2**18
# The shift is rounded to 1/8 of a column's spread, so that small integers stay exact.
SHIFT_BITS = 3
# A sum of this many rows loses next to nothing to rounding.
SHORT_SUM = 16
# These many rows give the columns' means and spreads to a digit or so.
SAMPLE = 255


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    X: Matrix
    shift: Array
    reach: Array
    """A bound on `|X - shift|` in each column, over the rows of positive weight."""
    variance: Array
    """The weighted mean of `(X - shift)²` in each column."""
    intercept: bool = field(metadata={"static": True})

    @property
    def features(self) -> int:
        return self.X.shape[1]

    @property
    def width(self) -> int:
        return self.features + self.intercept

    @property
    def penalised(self) -> Array:
        """1 for each entry of `theta` that the penalty counts, and 0 for the bias."""
        return self.extend(jnp.ones_like(self.shift), 0)

    def extend(self, columns: Array, last: Any) -> Array:
        """Append the bias's entry along the last axis, if there is a bias."""
        if not self.intercept:
            return columns
        end = jnp.broadcast_to(jnp.asarray(last, columns.dtype), columns.shape[:-1])
        return jnp.concatenate([columns, end[..., None]], axis=-1)

    def bias(self, theta: Array) -> Array:
        return theta[..., -1] if self.intercept else jnp.zeros(theta.shape[:-1], theta.dtype)

    def scores(self, theta: Array, *, differentiable: bool = False) -> Array:
        """`(..., width)` to `(..., n)`."""
        w = theta[..., : self.features]
        products = times_rows(w, self.X, differentiable=differentiable)
        return products + (self.bias(theta) - inner(w, self.shift))[..., None]

    def combine(self, coefficients: Array, *, differentiable: bool = False) -> Array:
        """The sum of the rows times `coefficients`: `(..., n)` to `(..., width)`."""
        total = coefficients.sum(axis=-1)
        sums = combine_rows(coefficients, self.X, differentiable=differentiable)
        return self.extend(sums - total[..., None] * along(self.shift, sums), total)

    def fold(self, work: Callable[..., Tree], totals: Tree, *by_row: Array) -> Tree:
        """Call `work(totals, design, *by_row)` with each device's rows, and add up the results.

        The three methods below read single rows, so they are for `work`'s design alone.
        """

        def on_device(totals: Tree, X: Array, *local: Array) -> Tree:
            return work(totals, replace(self, X=X), *local)

        return fold_shards(on_device, totals, self.X, *by_row)

    def combine_accurately(self, coefficients: Array) -> RunningSum:
        """`combine` for one vector, with no long sum to collect rounding."""
        size = min(block_rows(self.width), len(coefficients)) // SHORT_SUM * SHORT_SUM

        def add_block(total: RunningSum, start: Array, fresh: Array) -> RunningSum:
            terms = self.block(start, window(coefficients, start, fresh))
            return total.add(terms.reshape(SHORT_SUM, -1, self.width).sum(axis=0))

        zero = jnp.zeros((size // SHORT_SUM, self.width), coefficients.dtype)
        parts = fold_blocks(add_block, RunningSum(zero, zero), len(coefficients), size)
        return accurate_sum(parts.high.T, parts.low.T)

    def rows(self, index: Array, real: Array) -> Array:
        """The rows at `index`, with zeros for those that are not `real`."""
        return jnp.where(real[:, None], self.extend(take(self.X, index) - self.shift[None], 1), 0)

    def block(self, start: Array, scale: Array) -> Array:
        """Consecutive rows from `start`, each times its `scale`. A scale of 0 clears any row."""
        rows = lax.dynamic_slice_in_dim(self.X, start, len(scale)) - self.shift[None]
        scale = scale.astype(rows.dtype)[:, None]
        return jnp.where(scale != 0, scale * self.extend(rows, 1), 0)

    def to_model(self, theta: Array, level: Array | float = 0.0) -> Linear:
        """The model of the unshifted rows, for targets from which `level` had been taken."""
        w = theta[..., : self.features]
        if not self.intercept:
            return Linear(w, self.bias(theta))
        moved = accurate_dot(w, -along(self.shift, w))
        return Linear(w, moved.add(level).add(self.bias(theta)).value)

    def from_model(self, model: Linear, level: Array | float = 0.0) -> Array:
        moved = accurate_dot(model.w, along(self.shift, model.w))
        return self.extend(model.w, moved.add(model.b).add(-level).value)


def block_rows(columns: int) -> int:
    return max(block_size(BLOCK_ENTRIES) // columns, 16)


def window(values: Array, start: Array, fresh: Array) -> Array:
    """The part of `values`' last axis that belongs to a block, with zeros for repeated rows."""
    part = lax.dynamic_slice_in_dim(values, start, len(fresh), axis=-1)
    return jnp.where(along(fresh, part), part, 0)


class _Summary(NamedTuple):
    first: Array
    second: Array
    reach: Largest


def _moments(share: Array, rows: Array) -> tuple[Array, Array, Array]:
    """The columns' weighted sums and sums of squares, and their largest sizes."""
    if not is_small(len(rows)):
        return matmul(share, rows), matmul(share, rows * rows), abs(rows).max(axis=0)
    # Short columns are quicker in one fused pass.
    terms, zero = share[:, None] * rows, np.zeros((), rows.dtype)
    return lax.reduce(
        (terms, terms * rows, abs(rows)),
        (zero, zero, zero),
        lambda a, b: (a[0] + b[0], a[1] + b[1], jnp.maximum(a[2], b[2])),
        (0,),
    )


def origin(X: Matrix, weight: Array, *, intercept: bool) -> Array:
    """A weighted row. Measured from it, a constant column is exactly 0 and no offset is large."""
    if not intercept:
        return jnp.zeros(X.shape[1], X.dtype)
    return pick_rows(X, jnp.argmax(weight)[None])[0]


def describe(X: Matrix, weight: Array, *, intercept: bool) -> Design:
    """Summarise the columns in one pass. The summary is a constant to differentiation."""
    values, weight = lax.stop_gradient((X, weight))
    share = weight / weight.sum()
    if isinstance(X, SparseMatrix):
        mean = combine_rows(share, values) * intercept
        # Zero weights must clear even a row whose squares overflow.
        squares = values.map(lambda entries: jnp.minimum(entries**2, jnp.finfo(X.dtype).max))
        variance = jnp.maximum(combine_rows(share, squares) - mean**2, 0)
        return Design(X, mean, jnp.full_like(mean, jnp.inf), variance, intercept)
    start_row = origin(values, weight, intercept=intercept)

    def add_rows(summary: _Summary, values: Array, share: Array) -> _Summary:
        def add_block(summary: _Summary, start: Array, fresh: Array) -> _Summary:
            part = window(share, start, fresh)
            rows = lax.dynamic_slice_in_dim(values, start, len(fresh))
            rows = jnp.where(part[:, None] > 0, rows - start_row[None], 0)
            first, second, reach = _moments(part, rows)
            largest = Largest(jnp.maximum(summary.reach.value, reach))
            return _Summary(summary.first + first, summary.second + second, largest)

        size = max(block_rows(X.shape[1]), SMALL)
        return fold_blocks(add_block, summary, len(values), size)

    zero = jnp.zeros_like(start_row)
    summary = fold_shards(add_rows, _Summary(zero, zero, Largest(zero)), values, share)
    if not intercept:
        return Design(X, zero, summary.reach.value, summary.second, intercept)
    variance = jnp.maximum(summary.second - summary.first**2, 0)
    unit = power_of_two_above(jnp.sqrt(variance))
    shift = jnp.where(
        variance > 0, leading_bits(start_row + summary.first, unit, SHIFT_BITS), start_row
    )
    return Design(X, shift, summary.reach.value + abs(shift - start_row), variance, intercept)


def describe_sample(X: Matrix, weight: Array, *, intercept: bool) -> Design:
    """`describe` from some evenly spaced rows. Its `reach` bounds those alone."""
    sample = jnp.append(jnp.arange(0, len(X), -(-len(X) // SAMPLE)), jnp.argmax(weight))
    return replace(describe(pick_rows(X, sample), weight[sample], intercept=intercept), X=X)
