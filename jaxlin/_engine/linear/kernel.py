"""A wide design as its centred, weighted rows, whose Gram matrix is the kernel."""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.matrix import BLOCK_ENTRIES, Matrix, combine_rows, times_rows
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import along, diagonal, epsilon, inner, matmul, sum_squares
from jaxlin._arrays.sharded import entries, is_split
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import Gram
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
    return Kernel(rows, inner(rows, rows))


def quick_kernel(
    X: Matrix, weight: Array, *, intercept: bool, narrow: bool
) -> tuple[Design, Kernel]:
    """`describe` and `make_kernel` together, for columns whose means do not dwarf their spread.

    The host takes a block of columns at a time, and with `narrow` in the float type of `X`.
    """
    X, dtype = entries(X), X.dtype if narrow else weight.dtype
    share, live = (weight / weight.sum()).astype(dtype), weight[:, None] > 0
    size = max(BLOCK_ENTRIES // len(X), LEAST_BLOCK) if on_host() else X.shape[1]
    products, means, variances = xp.zeros((len(X), len(X)), weight.dtype), [], []
    for start in range(0, X.shape[1], size):
        rows = xp.asarray(X[:, start : start + size], dtype)
        mean = matmul(share, rows) if on_host() else combine_rows(share, rows)
        means.append(mean * float(intercept))
        rows = rows - means[-1][None]
        rows = rows if on_host() and live.all() else xp.where(live, rows, 0)
        variances.append(sum_squares(rows, share, axis=0))
        products += inner(rows, rows)
    shift, variance = (xp.concatenate(parts).astype(weight.dtype) for parts in (means, variances))
    design = Design(X, shift, xp.full_like(shift, xp.inf), variance, intercept)
    return design, Kernel(None if on_host() else rows, products)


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

    @property
    def _rows(self) -> Matrix:
        uncopied = self.kernel is None or self.kernel.rows is None
        return self.design.X if uncopied else self.kernel.rows  # type: ignore[union-attr]

    def centre(self, vectors: Array) -> Array:
        return vectors - inner(vectors, self.constant)[..., None] * along(self.constant, vectors)

    def scores(self, w: Array) -> Array:
        """`w @ Z.T`."""
        scores, root = times_rows(w, self._rows), along(self.root, w)
        return self.centre(xp.where(root > 0, root * scores, 0))

    def combine(self, coefficients: Array) -> Array:
        """`coefficients @ Z`."""
        return combine_rows(along(self.root, coefficients) * self.centre(coefficients), self._rows)

    def gram(self) -> Gram:
        """`Z Zᵀ`, with a typical eigenvalue in place of the zero that centring causes."""
        assert self.kernel is not None
        products, root, unit = self.kernel.products, self.root, self.constant
        raw, pull = diagonal(products) * root**2, root * times_rows(root * unit, products)
        level = inner(pull, unit)
        typical = xp.maximum(raw.sum() - level, 0) / xp.sum(root > 0, dtype=root.dtype)
        filler = unit * xp.sqrt(xp.where(typical > 0, typical, 1))
        half = unit * (level + inner(filler, filler)) / 2 - pull
        matrix = products * xp.outer(root, root) + (xp.outer(unit, half) + xp.outer(half, unit))

        def through(transform: Array) -> Array:
            rows, extra = self.combine(transform), matmul(transform, filler)
            return inner(rows, rows) + xp.outer(extra, extra)

        lost = epsilon(raw.dtype) * xp.maximum(-2 * unit * half, 0)
        return Gram(matrix, through, xp.ones_like(lost), epsilon(raw.dtype) * lost, lost)


def centred_rows(design: Design, weight: Array, kernel: Kernel | None) -> CentredRows:
    share = weight / weight.sum() * float(design.intercept)
    copy = None if kernel is None else kernel.rows
    offset = design.combine(share) if copy is None else combine_rows(share, copy)
    return CentredRows(design, kernel, xp.sqrt(weight), offset[: design.features], xp.sqrt(share))
