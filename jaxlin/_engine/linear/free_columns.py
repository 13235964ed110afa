"""The span of a wide design's unpenalised columns, from their SVD."""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import only_if, put
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul, sum_squares
from jaxlin._arrays.sharded import entries
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import RANK_ROUNDINGS


class FreeColumns(NamedTuple):
    basis: Array
    """Orthonormal rows that span the centred, weighted columns, and zero rows."""
    inverse: Array
    """For each row of `basis`, the `w` that has it for its scores."""
    condition: Array
    """The trace of their Gram matrix's inverse, for unit columns."""
    dependent: Array
    """Whether a direction was dropped as rounding."""

    @property
    def error(self) -> Array:
        """The angle by which `basis` may be off."""
        return RANK_ROUNDINGS * epsilon(self.basis.dtype) * xp.sqrt(self.condition)

    def project_out(self, vectors: Array) -> Array:
        return vectors - matmul(inner(vectors, self.basis), self.basis)


def free_columns(design: Design, weight: Array) -> FreeColumns | None:
    """None where there are known to be none. A program cannot count them, and masks the others."""
    if design.scale is None or (on_host() and design.scale.all()):
        return None
    free, dtype = design.scale == 0, weight.dtype
    index = free if on_host() else slice(None)
    size = min(len(weight), int(free.sum()) if on_host() else design.features)

    def find(none: FreeColumns) -> FreeColumns:
        columns = entries(design.X)[:, index].astype(dtype)
        used = (weight > 0)[:, None] & free[index][None] & xp.isfinite(columns)
        if design.intercept:
            # Measured from one of its values, a constant column is exactly 0.
            columns = xp.where(used, columns - columns[xp.argmax(weight)][None], 0)
            columns -= matmul(weight / weight.sum(), columns)[None]
        columns = xp.where(used, xp.sqrt(weight)[:, None] * columns, 0)
        unit = divide(1, xp.sqrt(sum_squares(columns, axis=0)))[None]
        left, values, right = lapack.svd(xp.nan_to_num(columns * unit, posinf=0, neginf=0))
        kept = values > RANK_ROUNDINGS * epsilon(dtype) * xp.maximum(values[0], 1)
        inverse = xp.where(kept, 1 / values, 0)
        return FreeColumns(
            xp.where(kept[:, None] & (weight > 0)[None], left.T, 0),
            put(none.inverse, (slice(None), index), inverse[:, None] * right * unit),
            sum_squares(inverse),
            kept.sum() < xp.minimum((unit > 0).sum(), (weight > 0).sum() - design.intercept),
        )

    blank = (xp.zeros(shape, dtype) for shape in ((size, len(weight)), (size, len(free)), ()))
    return only_if(free.any(), find, FreeColumns._make([*blank, xp.zeros((), bool)]))
