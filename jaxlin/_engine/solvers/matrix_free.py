"""Newton systems of data too large to factorise, by conjugate gradients through the rows.

The preconditioner is a diagonal. For sparse data the host adds a factorised block of the heaviest
columns, which it renews and widens whenever the iteration has cost as much as that would.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import Array

from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import Design
from jaxlin._core.written_design import subset
from jaxlin._engine.linear import heavy_columns
from jaxlin._engine.linear.conjugate_gradients import Operator, conjugate_gradients
from jaxlin._engine.problem import Problem

# They stop at this reduction of the squared residual, or after this many products.
REDUCTION = 1e-3
LIMIT = 300
# Alone, the diagonal holds this share of the rows' part: all of it would scatter the many
# eigenvalues that are 1 (Hsia, Chiang and Lin, 2018).
DIAGONAL_SHARE = 0.01
# A step's work on each column, in products of a sparse entry.
COLUMN_COST = 8


class _Block:
    """Work is counted in products of a sparse entry."""

    def __init__(self) -> None:
        self.side, self.inverse = 0, None
        self.spent = self.last = 0.0
        """The work of all solves since the factorisation, and of the last one."""

    def renew(self, design: Design, weight: Any, diagonal: Any) -> Any:
        """The preconditioner, or None while the diagonal is good enough."""
        X = design.X.csr
        side = max(self.side, heavy_columns.affordable(X, self.last))
        if side and self.spent >= heavy_columns.cost(X, side):
            self.side, self.spent = side, 0.0
            self.inverse = _block_inverse(design, weight, diagonal, side)
        self.last = 0.0
        return self.inverse

    def charge(self, design: Design) -> None:
        work = 2 * design.X.csr.nnz + COLUMN_COST * design.features + self.side**2 / 2
        self.spent, self.last = self.spent + work, self.last + work


def _block_inverse(design: Design, weight: Any, diagonal: Any, side: int) -> Any:
    squares, light = heavy_columns.squares(design.X.csr), np.ones(design.features)
    mass = squares.T @ weight
    columns = heavy_columns.heaviest(mass, side)
    light[columns] = 0
    kept = heavy_columns.KeptGram(heavy_columns.block(design.X.csr, columns, design.intercept))
    # The light columns take up part of each row's residual, which softens it for the heavy ones.
    kept.update(weight / (1 + weight * (squares @ light)))
    columns = np.append(columns, np.arange(design.features, design.width))
    solve, scaling = kept.solver(diagonal[columns]), design.extend(1 + mass, 1)
    shift, bias = np.asarray(design.extend(design.shift, 0))[columns], columns == design.features

    def inverse(residual: Any) -> Any:
        # The block holds the columns without their shift.
        step, heavy = residual / scaling, solve(residual[columns] + shift * design.bias(residual))
        step[columns] = heavy + bias * (shift @ heavy)
        return step

    return inverse


@dataclass(frozen=True)
class _WithBlock(Design):
    heavy: _Block = field(default_factory=_Block)


def with_block(design: Design) -> Design:
    """A design that keeps a preconditioner from step to step, and shares it with its subsets."""
    if not (on_host() and isinstance(design.X, SparseMatrix)):
        return design
    return _WithBlock(design.X, design.shift, design.reach, design.variance, design.intercept)


def solve(
    problem: Problem,
    curved: Array,
    stiffness: Any,
    diagonal: Array,
    slope: Array,
    reduction: Any = REDUCTION,
) -> Array:
    """The step for which `(diagonal + stiffness · Σ cost · curved · x xᵀ) step = -slope`."""
    design = problem.design
    block = design.heavy if isinstance(design, _WithBlock) and curved.any() else None
    weight = stiffness * problem.cost * problem.weight * curved.astype(slope.dtype)
    scaling = diagonal + weight.sum() * design.extend(DIAGONAL_SHARE * design.variance, 1)
    if on_host() and not weight.all():
        index = xp.flatnonzero(weight)
        design, weight = subset(design, index), weight[index]
    inverse: Operator | None = block.renew(design, weight, diagonal) if block else None

    def times(v: Array) -> Array:
        if block:
            block.charge(design)
        return diagonal * v + design.combine(xp.where(weight > 0, weight * design.scores(v), 0))

    return conjugate_gradients(times, inverse or (lambda r: r / scaling), -slope, reduction, LIMIT)
