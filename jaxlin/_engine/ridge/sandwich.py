"""The middle of a robust covariance, `Σ score scoreᵀ`, in one pass over the rows.

A row's score is its residual times the row, and a cluster's is the sum of its rows' scores. Both
are taken in the coordinates `basis`, where the Gram matrix is the identity. The sandwich's outer
factors vanish there, so nothing squares the condition number. A pass costs two Gram matrices.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jax import Array

from jaxlin._arrays.control import only_if, take_slice
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide, inner, matmul, sum_squares
from jaxlin._core.design import Design
from jaxlin._engine.ridge.corrections import fold_residuals


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Clusters:
    codes: Any
    """Each row's cluster, from 0 to `size - 1`. Some may have no row."""
    size: int = field(metadata={"static": True})

    def count(self, weight: Array) -> Array:
        """How many have a row of positive weight."""
        found = xp.zeros((self.size, 1), weight.dtype)
        found = _add_by_code(found, self.codes, weight, xp.ones_like(weight)[:, None])
        return (found > 0).sum().astype(weight.dtype)


class Middle(NamedTuple):
    matrix: Array
    pinned: Array
    """`Σ z zᵀ` over the rows `z` of leverage 1, whose residuals say nothing of their noise."""


def by_row(
    design: Design,
    basis: Array,
    theta: Array,
    by_rows: tuple[Array, Array, Array],
    power: int,
    least_room: Array,
) -> Middle:
    """Each squared residual is divided by `(1 - leverage) ** power`, as in HC0, HC2 and HC3.

    `by_rows` is `y`, the weights, and the number of copies that share each weight. A leverage
    within `least_room` of 1 counts as 1.
    """

    def add_rows(total: Middle, design: Design, y: Array, weight: Array, copies: Array) -> Middle:
        def add_block(total: Middle, start: Array, rows: Array, weight: Array, e: Array) -> Middle:
            z, pinned = inner(rows, basis), total.pinned
            precision = xp.where(weight > 0, divide(weight, take_slice(copies, start, len(z))), 0)
            scale = xp.sqrt(weight) * xp.sqrt(precision) * e[0, 0]
            if power:
                room = 1 - precision * sum_squares(z)
                alone = (room <= least_room) & (weight > 0)
                scale = xp.where(alone | (weight == 0), 0, scale / room ** (power / 2))
                lengths = xp.where(alone, xp.sqrt(precision), 0)[:, None]
                pinned = only_if(alone.any(), lambda sums: sums + _gram(lengths * z), pinned)
            z *= scale[:, None]
            return Middle(total.matrix + _gram(z), pinned)

        return fold_residuals(add_block, total, design, y[None], weight, theta[None, None])

    return design.fold(add_rows, Middle(xp.zeros_like(basis), xp.zeros_like(basis)), *by_rows)


def by_cluster(
    design: Design, basis: Array, theta: Array, y: Array, weight: Array, clusters: Clusters
) -> Middle:
    def add_rows(sums: Array, design: Design, y: Array, weight: Array, codes: Array) -> Array:
        def add_block(sums: Array, start: Array, rows: Array, weight: Array, e: Array) -> Array:
            return _add_by_code(sums, take_slice(codes, start, len(rows)), weight * e[0, 0], rows)

        return fold_residuals(add_block, sums, design, y[None], weight, theta[None, None])

    sums = xp.zeros((clusters.size, design.width), theta.dtype)
    sums = design.fold(add_rows, sums, y, weight, clusters.codes)
    return Middle(_gram(inner(sums, basis)), xp.zeros_like(basis))


def _gram(rows: Array) -> Array:
    return matmul(rows.T, rows)


def _add_by_code(sums: Any, codes: Any, scale: Any, rows: Any) -> Any:
    """Add each row, times its `scale`, to the line of `sums` that its code names."""
    if not on_host():
        return sums.at[codes].add(scale[:, None] * rows)
    # A sparse product is several times quicker than `np.add.at`.
    few = len(sums) <= len(rows)
    lines, codes = (slice(None), codes) if few else np.unique(codes, return_inverse=True)
    shape = len(sums) if few else codes.max() + 1, len(rows)
    sums[lines] += scipy.sparse.csc_array((scale, codes, np.arange(len(rows) + 1)), shape) @ rows
    return sums
