"""A design whose rows the host has written out, for a solver that reads them many times."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from jaxlin._arrays.control import take
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import WIDENED_ENTRIES
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import Design

# A copy in float64 may take this share of the bytes of a large `X`.
LARGEST_COPY = 0.2


@dataclass(frozen=True)
class WrittenDesign(Design):
    """Each product is one call of BLAS."""

    table: Any
    """`[X - shift, 1]` in float64."""

    @cached_property
    def penalised(self) -> Any:
        return super().penalised

    def scores(self, theta: Any, **_: bool) -> Any:
        return theta @ self.table.T

    def combine(self, coefficients: Any, **_: bool) -> Any:
        return coefficients @ self.table

    def block(self, start: Any, scale: Any, **_: bool) -> Any:
        return self.table[start : start + len(scale)] * scale[:, None]

    def rows(self, index: Any, real: Any) -> Any:
        """The host pads nothing, so every row is `real`."""
        return take(self.table, index)


def _written(design: Design, table: Any) -> WrittenDesign:
    columns = table[:, : design.features]
    return WrittenDesign(
        columns, design.shift, design.reach, design.variance, design.intercept, table
    )


def written_if_small(design: Design, live: Any, entries: int = WIDENED_ENTRIES) -> Design:
    if isinstance(design.X, SparseMatrix) or design.X.size > entries:
        return design
    return _written(design, design.block(xp.int32(0), live))


def subset(design: Design, index: Any) -> Design:
    """Some of the rows, written out unless that would be large beside `X`."""
    if isinstance(design.X, SparseMatrix):
        return replace(design, X=design.X.take_rows(index))
    if 8 * len(index) * design.features > max(LARGEST_COPY * design.X.nbytes, 16 * WIDENED_ENTRIES):
        return replace(design, X=design.X[index])
    return _written(design, design.rows(index, xp.ones(len(index), bool)))
