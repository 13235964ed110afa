"""A design whose rows the host has written out or compressed, to read them many times."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from jaxlin._arrays.control import take
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import WIDENED_ENTRIES
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import SAMPLE, Design

# A copy in float64 may take this share of the bytes of a large `X`.
LARGEST_COPY = 0.2
# With up to this share of non-zeros, a sparse product is the quicker, and its copy is small.
MOST_FILLED = 0.07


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


@dataclass(frozen=True)
class CompressedDesign(Design):
    """For an `X` that is mostly zeros. Single rows still come from the dense one."""

    nonzeros: Design

    def scores(self, theta: Any, **_: bool) -> Any:
        return self.nonzeros.scores(theta)

    def combine(self, coefficients: Any, **_: bool) -> Any:
        return self.nonzeros.combine(coefficients)


def compressed_if_sparse(design: Design) -> Design:
    X = design.X
    if isinstance(design, WrittenDesign) or not isinstance(X, np.ndarray):
        return design
    if np.mean(X[:: -(-len(X) // SAMPLE)] != 0) > MOST_FILLED:
        return design
    places = np.flatnonzero(X != 0)
    if len(places) > MOST_FILLED * X.size:
        return design
    starts = np.searchsorted(places, X.shape[1] * np.arange(len(X) + 1))
    rows, columns = np.divmod(places, X.shape[1])
    entries = scipy.sparse.csr_array((X[rows, columns].astype(float), columns, starts), X.shape)
    nonzeros = replace(design, X=SparseMatrix.from_csr(entries))
    return CompressedDesign(
        X, design.shift, design.reach, design.variance, design.intercept, nonzeros
    )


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
    if isinstance(design, CompressedDesign):
        return replace(design, X=take(design.X, index), nonzeros=subset(design.nonzeros, index))
    if 8 * len(index) * design.features > max(LARGEST_COPY * design.X.nbytes, 16 * WIDENED_ENTRIES):
        return replace(design, X=design.X[index])
    return _written(design, design.rows(index, xp.ones(len(index), bool)))
