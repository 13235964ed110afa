"""The design matrix `[X - shift, 1]`, through which every solver reads its data.

The shift is applied to products and to small blocks of rows, so `X` is never copied. A vector
`theta` holds `w`, then the bias of the shifted model if there is one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxlin._arrays.control import stop_gradient, take, take_slice
from jaxlin._arrays.device import block_size
from jaxlin._arrays.matrix import BLOCK_ENTRIES, Matrix, combine_rows, times_rows
from jaxlin._arrays.namespace import on_host, rounded, xp
from jaxlin._arrays.precision import (
    RunningSum,
    accurate_dot,
    accurate_sum,
    along,
    epsilon,
    inner,
    leading_bits,
    matmul,
    power_of_two_above,
)
from jaxlin._arrays.rows import SMALL, fold_blocks, is_small
from jaxlin._arrays.sharded import Largest, fold_shards, pick_rows
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.model import Linear, Tree

# The shift is rounded to 1/8 of a column's spread, so that small integers stay exact.
SHIFT_BITS = 3
# A sum of this many rows loses next to nothing to rounding.
SHORT_SUM = 16
# A `rough` sum takes this many at a time, and errs by up to this many roundings of each term.
ROUGH_SUM = 2048
ROUGH_ROUNDINGS = ROUGH_SUM / 10
# These many rows give the columns' means and spreads to a digit or so.
SAMPLE = 255
CACHED_ENTRIES = 2**16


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
    scale: Array | None = field(default=None, kw_only=True)
    """Ridge's penalty on each column, which may be 0. None is 1 for all."""

    @property
    def features(self) -> int:
        return self.X.shape[1]

    @property
    def width(self) -> int:
        return self.features + self.intercept

    @property
    def penalised(self) -> Array:
        """1 for each entry of `theta` that the penalty counts, and 0 for the bias."""
        return (xp.arange(self.width) < self.features).astype(self.shift.dtype)

    @property
    def penalty(self) -> Array:
        """`penalised`, with the scales."""
        return self.penalised if self.scale is None else self.extend(self.scale, 0)

    @property
    def least_scale(self) -> Any:
        """Of those that are positive."""
        if self.scale is None:
            return 1.0
        least = xp.where(self.scale > 0, self.scale, xp.inf).min()
        return xp.where(least < xp.inf, least, 1)

    @property
    def metric(self) -> Array:
        """`penalty`, with a slight value for each scale of 0. The least norm in it breaks ties."""
        if self.scale is None:
            return self.penalised
        # Slight whatever the columns' units: a share of the least scale for a unit of variance.
        spread = xp.where(self.variance > 0, self.variance, 1)
        least = xp.where(self.scale > 0, self.scale / spread, xp.inf).min()
        slight = epsilon(self.scale.dtype) ** 0.5 * spread * xp.where(least < xp.inf, least, 1)
        return self.extend(xp.where(self.scale > 0, self.scale, slight), 0)

    def extend(self, columns: Array, last: Any) -> Array:
        """Append the bias's entry along the last axis, if there is a bias."""
        if not self.intercept:
            return columns
        if on_host() and columns.ndim == 1:
            return xp.concatenate([columns, xp.asarray(last, columns.dtype).reshape(1)])
        end = xp.broadcast_to(xp.asarray(last, columns.dtype), columns.shape[:-1])
        return xp.concatenate([columns, end[..., None]], axis=-1)

    def bias(self, theta: Array) -> Array:
        return theta[..., -1] if self.intercept else xp.zeros(theta.shape[:-1], theta.dtype)

    def scores(self, theta: Array, *, differentiable: bool = False, rough: bool = False) -> Array:
        """`(..., width)` to `(..., n)`. If `rough`, the host multiplies in the type of `X`."""
        w = theta[..., : self.features]
        if rough and isinstance(self.X, np.ndarray):
            products = inner(w.astype(self.X.dtype), xp.asarray(self.X)).astype(w.dtype, copy=False)
        else:
            products = times_rows(w, self.X, differentiable=differentiable)
        return products + (self.bias(theta) - inner(w, self.shift))[..., None]

    def combine(
        self, coefficients: Array, *, differentiable: bool = False, rough: bool = False
    ) -> Array:
        """The sum of the rows times `coefficients`: `(..., n)` to `(..., width)`.

        If `rough`, the host multiplies one vector in the type of `X`.
        """
        total = coefficients.sum(axis=-1)
        if rough and isinstance(self.X, np.ndarray):
            narrow, ends = coefficients.astype(self.X.dtype), range(0, len(self.X), ROUGH_SUM)
            parts = [narrow[at : at + ROUGH_SUM] @ self.X[at : at + ROUGH_SUM] for at in ends]
            sums = xp.sum(parts, axis=0, dtype=total.dtype)
        else:
            sums = combine_rows(coefficients, self.X, differentiable=differentiable)
        return self.extend(sums - total[..., None] * along(self.shift, sums), total)

    def fold(self, work: Callable[..., Tree], totals: Tree, *by_row: Array) -> Tree:
        """Call `work(totals, design, *by_row)` with each device's rows, and add up the results.

        The three methods below read single rows, so they are for `work`'s design alone.
        """
        if on_host():
            return work(totals, self, *by_row)

        def on_device(totals: Tree, X: Array, *local: Array) -> Tree:
            return work(totals, replace(self, X=X), *local)

        return fold_shards(on_device, totals, self.X, *by_row)

    def combine_accurately(self, coefficients: Array) -> RunningSum:
        """`combine` for one vector, with no long sum to collect rounding."""
        if on_host():
            return RunningSum(self.combine(coefficients), xp.zeros(self.width))
        size = min(block_rows(self.width), len(coefficients)) // SHORT_SUM * SHORT_SUM

        def add_block(total: RunningSum, start: Array, fresh: Array) -> RunningSum:
            terms = self.block(start, window(coefficients, start, fresh))
            return total.add(terms.reshape(SHORT_SUM, -1, self.width).sum(axis=0))

        zero = xp.zeros((size // SHORT_SUM, self.width), coefficients.dtype)
        parts = fold_blocks(add_block, RunningSum(zero, zero), len(coefficients), size)
        return accurate_sum(parts.high.T, parts.low.T)

    def rows(self, index: Array, real: Array) -> Array:
        """The rows at `index`, with zeros for those that are not `real`."""
        if on_host():
            return self._host_rows(take(self.X, index), real)
        return xp.where(real[:, None], self.extend(take(self.X, index) - self.shift[None], 1), 0)

    def block(self, start: Array, scale: Array, *, narrow: bool = False) -> Array:
        """Consecutive rows from `start`, each times its `scale`. A scale of 0 clears any row.

        With `narrow`, the host leaves them in the float type of `X`.
        """
        if on_host():
            dtype = self.X.dtype if narrow else np.float64
            return self._host_rows(self.X[start : start + len(scale)], scale, dtype)
        rows = take_slice(self.X, start, len(scale)) - self.shift[None]
        scale = scale.astype(rows.dtype)[:, None]
        return xp.where(scale != 0, scale * self.extend(rows, 1), 0)

    def _host_rows(self, X: Any, scale: Any, dtype: Any = np.float64) -> Any:
        """Written in place, as NumPy fuses nothing."""
        rows = np.empty((len(X), self.width), dtype)
        rows[:, : self.features] = X
        rows[:, self.features :] = 1
        rows -= self.extend(self.shift, 0).astype(dtype)
        if (scale != 1).any():
            rows[scale == 0] = 0
            rows *= scale.astype(dtype)[:, None]
        return rows

    def _moved(self, w: Array, shift: Array) -> RunningSum:
        # The scores of sparse rows round this product anyway, and `w` is long.
        if on_host() and isinstance(self.X, SparseMatrix):
            return RunningSum(inner(w, shift), xp.zeros(w.shape[:-1]))
        return accurate_dot(w, along(shift, w))

    def to_model(self, theta: Array, level: Array | float = 0.0) -> Linear:
        """The model of the unshifted rows, for targets from which `level` had been taken."""
        w = rounded(theta[..., : self.features])
        if not self.intercept:
            return Linear(w, self.bias(theta))
        moved = self._moved(w, -self.shift)
        return Linear(w, rounded(moved.add(level).add(self.bias(theta)).value))

    def from_model(self, model: Linear, level: Array | float = 0.0) -> Array:
        moved = self._moved(model.w, self.shift)
        return self.extend(model.w, moved.add(model.b).add(-level).value)


def block_rows(columns: int) -> int:
    return max(block_size(BLOCK_ENTRIES) // columns, 16)


def cached_rows(columns: int) -> int:
    """`block_rows` for a pass with several temporaries, which NumPy would otherwise page in."""
    return max(CACHED_ENTRIES // columns, SAMPLE) if on_host() else block_rows(columns)


def window(values: Array, start: Array, fresh: Array) -> Array:
    """The part of `values`' last axis that belongs to a block, with zeros for repeated rows."""
    part = take_slice(values, start, len(fresh), axis=-1)
    return xp.where(along(fresh, part), part, 0)


class _Summary(NamedTuple):
    first: Array
    second: Array
    reach: Largest


def _column_maxima(rows: Any) -> Any:
    """NumPy pays for each row of a reduction, so short rows are first laid side by side."""
    whole = len(rows) // SHORT_SUM * SHORT_SUM
    if whole and rows.flags.c_contiguous:
        folded = rows[:whole].reshape(whole // SHORT_SUM, -1).max(axis=0)
        rows = np.concatenate([folded.reshape(SHORT_SUM, -1), rows[whole:]])
    return rows.max(axis=0)


def _moments(share: Array, rows: Array) -> tuple[Array, Array, Array]:
    """The columns' weighted sums and sums of squares, and their largest sizes."""
    if on_host():
        first, squares = matmul(share, rows), xp.square(rows, out=rows)
        return first, matmul(share, squares), xp.sqrt(_column_maxima(squares))
    if not is_small(len(rows)):
        return matmul(share, rows), matmul(share, rows * rows), abs(rows).max(axis=0)
    # Short columns are quicker in one fused pass.
    terms, zero = share[:, None] * rows, np.zeros((), rows.dtype)
    return lax.reduce(
        (terms, terms * rows, abs(rows)),
        (zero, zero, zero),
        lambda a, b: (a[0] + b[0], a[1] + b[1], xp.maximum(a[2], b[2])),
        (0,),
    )


def origin(X: Matrix, weight: Array, *, intercept: bool) -> Array:
    """A weighted row. Measured from it, a constant column is exactly 0 and no offset is large."""
    if not intercept:
        return xp.zeros(X.shape[1], weight.dtype)
    return pick_rows(X, xp.argmax(weight)[None])[0].astype(weight.dtype)


def describe(X: Matrix, weight: Array, *, intercept: bool) -> Design:
    """Summarise the columns in one pass. The summary is a constant to differentiation."""
    values, weight = stop_gradient((X, weight))
    share = weight / weight.sum()
    if isinstance(X, SparseMatrix):
        mean = combine_rows(share, values) * float(intercept)
        # Zero weights must clear even a row whose squares overflow.
        squares = values.map(lambda entries: xp.minimum(entries**2, xp.finfo(X.dtype).max))
        variance = xp.maximum(combine_rows(share, squares) - mean**2, 0)
        return Design(X, mean, xp.full_like(mean, xp.inf), variance, intercept)
    start_row = origin(values, weight, intercept=intercept)

    def add_rows(summary: _Summary, values: Array, share: Array) -> _Summary:
        def add_block(summary: _Summary, start: Array, fresh: Array) -> _Summary:
            part = window(share, start, fresh)
            rows = take_slice(values, start, len(fresh))
            rows = rows - start_row[None]
            rows = rows if on_host() and part.all() else xp.where(part[:, None] > 0, rows, 0)
            first, second, reach = _moments(part, rows)
            largest = Largest(xp.maximum(summary.reach.value, reach))
            return _Summary(summary.first + first, summary.second + second, largest)

        size = max(cached_rows(X.shape[1]), SMALL)
        return fold_blocks(add_block, summary, len(values), size)

    zero = xp.zeros_like(start_row)
    summary = fold_shards(add_rows, _Summary(zero, zero, Largest(zero)), values, share)
    if not intercept:
        return Design(X, zero, summary.reach.value, summary.second, intercept)
    variance = xp.maximum(summary.second - summary.first**2, 0)
    unit = power_of_two_above(xp.sqrt(variance))
    shift = xp.where(
        variance > 0, leading_bits(start_row + summary.first, unit, SHIFT_BITS), start_row
    )
    return Design(X, shift, summary.reach.value + abs(shift - start_row), variance, intercept)


def describe_sample(X: Matrix, weight: Array, *, intercept: bool) -> Design:
    """`describe` from some evenly spaced rows. Its `reach` bounds those alone."""
    sample = xp.append(xp.arange(0, len(X), -(-len(X) // SAMPLE)), xp.argmax(weight))
    return replace(describe(pick_rows(X, sample), weight[sample], intercept=intercept), X=X)
