"""A wide design as its centred, weighted rows, whose Gram matrix is the kernel.

A column enters the kernel over its penalty's scale. Columns with a scale of 0 are projected out of
the rows instead, as the bias's is by centring.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.matrix import BLOCK_ENTRIES, Matrix, combine_rows, times_rows
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import along, diagonal, divide, epsilon, inner, matmul, sum_squares
from jaxlin._arrays.sharded import entries, is_split
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import Gram
from jaxlin._engine.linear.free_columns import FreeColumns, free_columns
from jaxlin._engine.linear.gram import LEAST_BLOCK


def is_wide(X: Matrix) -> bool:
    """Whether to work on the rows' side. For sharded rows, only products can."""
    return X.shape[1] >= X.shape[0] and (is_matrix_free(X) or not is_split(X))


class Kernel(NamedTuple):
    """What all weightings of the same rows share."""

    rows: Array | None
    """`X - shift`, with zeros for the rows that have no weight. None spares that copy."""
    products: Array


def make_kernel(design: Design, weight: Array) -> Kernel:
    rows = xp.where(weight[:, None] > 0, entries(design.X) - design.shift[None], 0)
    return Kernel(rows, _products(rows, design.scale))


def over_scale(values: Array, scale: Array | None) -> Array:
    """Along the last axis, with 0 for a scale of 0."""
    return values if scale is None else values * along(divide(1, scale), values)


def _products(rows: Array, scale: Array | None) -> Array:
    rows = over_scale(rows, None if scale is None else xp.sqrt(scale))
    return inner(rows, rows)


def host_kernel(
    X: Matrix, weight: Array, scale: Array | None, *, intercept: bool, narrow: bool
) -> tuple[Design, Kernel]:
    """`describe` and `make_kernel` together, for columns whose means do not dwarf their spread.

    It takes a block of columns at a time, and with `narrow` in the float type of `X`.
    """
    dtype = X.dtype if narrow else weight.dtype
    share, live = (weight / weight.sum()).astype(dtype), weight[:, None] > 0
    size = max(BLOCK_ENTRIES // len(X), LEAST_BLOCK)
    products, means, variances = xp.zeros((len(X), len(X)), weight.dtype), [], []
    for start in range(0, X.shape[1], size):
        rows = xp.asarray(X[:, start : start + size], dtype)
        means.append(matmul(share, rows) * float(intercept))
        rows = rows - means[-1][None]
        rows = rows if live.all() else xp.where(live, rows, 0)
        variances.append(sum_squares(rows, share, axis=0))
        products += _products(rows, None if scale is None else scale[start : start + size])
    shift, variance = (xp.concatenate(parts).astype(weight.dtype) for parts in (means, variances))
    design = Design(X, shift, xp.full_like(shift, xp.inf), variance, intercept, scale=scale)
    return design, Kernel(None, products)


class CentredRows(NamedTuple):
    """`Z = √weight · (X - mean)`, applied to vectors. Without a bias the mean is 0."""

    design: Design
    kernel: Kernel | None
    """Absent for data too large to factorise."""
    root: Array
    offset: Array
    """The mean, less the design's shift."""
    constant: Array
    """The unit vector along `√weight`, which centring makes null; zeros without a bias."""
    free: FreeColumns | None = None

    @property
    def _rows(self) -> Matrix:
        uncopied = self.kernel is None or self.kernel.rows is None
        return self.design.X if uncopied else self.kernel.rows  # type: ignore[union-attr]

    @property
    def whole(self) -> "CentredRows":
        """With the unpenalised columns left in."""
        return self._replace(free=None)

    def centre(self, vectors: Array) -> Array:
        """Take out what the bias and the unpenalised columns can fit."""
        vectors = vectors - inner(vectors, self.constant)[..., None] * along(self.constant, vectors)
        return vectors if self.free is None else self.free.project_out(vectors)

    def scores(self, w: Array) -> Array:
        """`w @ Z.T`."""
        scores, root = times_rows(w, self._rows), along(self.root, w)
        return self.centre(xp.where(root > 0, root * scores, 0))

    def combine(self, coefficients: Array) -> Array:
        """`coefficients @ Z`, over the scales: the `w` that these coefficients stand for."""
        sums = combine_rows(along(self.root, coefficients) * self.centre(coefficients), self._rows)
        return over_scale(sums, self.design.scale)

    def complete(self, w: Array, target: Array) -> tuple[Array, Array]:
        """What the unpenalised columns add to `w` to fit `target`, and the squares it saves."""
        assert self.free is not None
        parts = inner(self.whole.centre(target) - self.whole.scores(w), self.free.basis)
        return matmul(parts, self.free.inverse), sum_squares(parts)

    def gram(self) -> Gram:
        """`Z Zᵀ`, with a typical eigenvalue in place of the zero that centring causes."""
        assert self.kernel is not None
        products, root, unit = self.kernel.products, self.root, self.constant
        raw, pull = diagonal(products) * root**2, root * times_rows(root * unit, products)
        level = inner(pull, unit)
        typical = xp.maximum(raw.sum() - level, 0) / xp.sum(root > 0, dtype=root.dtype)
        filler = unit * xp.sqrt(xp.where(typical > 0, typical, 1))
        half = unit * (level + inner(filler, filler)) / 2 - pull
        if on_host():
            # NumPy fuses nothing, and a new matrix costs it more than a pass.
            matrix = xp.stack([unit, half]).T @ xp.stack([half, unit])
            matrix += products if (root == 1).all() else products * xp.outer(root, root)
        else:
            matrix = products * xp.outer(root, root) + (xp.outer(unit, half) + xp.outer(half, unit))
        lost, fillers = xp.maximum(-2 * unit * half, 0), filler[None]
        if self.free is not None:
            before, matrix = (
                diagonal(matrix),
                self.free.project_out(self.free.project_out(matrix).T),
            )
            lost += xp.maximum(before - diagonal(matrix), 0)
            spanned = self.free.basis * xp.sqrt(xp.where(typical > 0, typical, 1))
            matrix, fillers = (
                matrix + matmul(spanned.T, spanned),
                xp.concatenate([fillers, spanned]),
            )

        def through(transform: Array) -> Array:
            rows, extra, scale = (
                self.combine(transform),
                inner(transform, fillers),
                self.design.scale,
            )
            rows = rows if scale is None else rows * xp.sqrt(scale)[None]
            return inner(rows, rows) + inner(extra, extra)

        lost, ones = epsilon(raw.dtype) * lost, xp.ones_like(lost)
        return Gram(matrix, through, ones, ones, epsilon(raw.dtype) * lost, lost)


def centred_rows(design: Design, weight: Array, kernel: Kernel | None) -> CentredRows:
    share = weight / weight.sum() * float(design.intercept)
    copy = None if kernel is None else kernel.rows
    offset = design.combine(share) if copy is None else combine_rows(share, copy)
    roots, free = (
        (xp.sqrt(weight), offset[: design.features], xp.sqrt(share)),
        free_columns(design, weight),
    )
    return CentredRows(design, kernel, *roots, free)
