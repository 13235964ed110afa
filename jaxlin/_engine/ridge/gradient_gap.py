"""How far any model is from ridge's optimum, from its gradient: `gᵀ H⁻¹ g` for a quadratic.

The factor that measures the gradient is the one that whitens the problem for training.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner, rsqrt, sum_squares
from jaxlin._arrays.sparse import DENSE_SIDE, is_matrix_free
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import CHOLESKY_ERROR, CLEAR_RANK, Factor, factorise
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.linear.iterative import iterative_factor, least_curvature
from jaxlin._engine.linear.kernel import is_wide
from jaxlin._engine.linear.row_space import RowSpace, row_space
from jaxlin._engine.linear.systems import AnyFactor
from jaxlin._engine.linear.whitening import Whitening, diagonal_curvature
from jaxlin._engine.ridge.least_squares import SAFETY


def is_factorised(X: Matrix, scale: Array | None) -> bool:
    """With scales, the optimum of wide data is outside the rows' span, so all columns count."""
    return not is_matrix_free(X) and (scale is None or not is_wide(X) or X.shape[1] <= DENSE_SIDE)


class Curvature(NamedTuple):
    design: Design
    weight: Array
    alpha: Array
    space: RowSpace
    factor: AnyFactor

    @classmethod
    def of(cls, design: Design, weight: Array, alpha: Array) -> "Curvature":
        if not is_factorised(design.X, design.scale):
            factor = iterative_factor(design, weight, None, alpha.min(), quick=False)
            return cls(design, weight, alpha, RowSpace(design, None), factor)
        space = row_space(design, weight) if design.scale is None else RowSpace(design, None)
        gram = column_gram(space.design, weight)
        return cls(design, weight, alpha, space, factorise(gram, alpha.min(), many=len(alpha) > 1))

    @property
    def whitening(self) -> Whitening:
        total, factor = self.weight.sum(), self.factor
        if not isinstance(factor, Factor):
            return Whitening(None, rsqrt(diagonal_curvature(self.design, self.alpha / total)))
        return Whitening(
            self.space.lift(factor.basis), xp.sqrt(total / factor.diagonal(self.alpha))
        )

    def excess(self, theta: Array, y: Array) -> Array:
        """A bound on each alpha's objective less its optimum, for `(K, width)` models."""
        design, weight, alpha, space, factor = self
        eps, w = epsilon(y.dtype), theta * design.penalty[None]
        residual = xp.where(weight[None] > 0, y[None] - design.scores(theta), 0)
        pull = design.combine(weight[None] * residual)
        downhill = space.lower(pull - alpha[:, None] * w)
        step = factor.solve(alpha, downhill[:, None])[:, 0]
        parts = [abs(xp.sum(step * downhill, axis=-1)) * (1 + SAFETY * CHOLESKY_ERROR)]
        if isinstance(factor, Factor):
            parts[0] *= xp.where(factor.spectrum_error(alpha) <= CHOLESKY_ERROR, 1, xp.inf)
            # Outside the rows' span only the penalty acts, unless rounding hid a real direction.
            inside = space.lower(w)
            outside = theta - space.lift(space.lower(theta) - factor.null_part(inside))
            parts.append(alpha * sum_squares(outside, design.penalty))
            hidden = sum_squares(inner(space.lower(pull), factor.null))
            parts.append(divide(hidden, alpha, xp.where(factor.null_error > CLEAR_RANK, xp.inf, 0)))
        else:
            # What conjugate gradients left undone.
            left = downhill - factor.times(alpha, step[:, None])[:, 0]
            parts.append(xp.sum(left**2 / least_curvature(design, weight, alpha), axis=-1))
        size = sum_squares(theta, weight.sum() * design.extend(design.variance, 1))
        parts.append((SAFETY * eps) ** 2 * (size + sum_squares(y, weight)))
        return xp.sqrt(xp.stack(parts)).sum(axis=0) ** 2
