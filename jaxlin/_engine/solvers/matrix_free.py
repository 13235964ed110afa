"""Newton systems of data too large to factorise, by conjugate gradients through the rows."""

from jax import Array

from jaxlin._arrays.namespace import on_host, xp
from jaxlin._core.written_design import subset
from jaxlin._engine.linear.conjugate_gradients import conjugate_gradients
from jaxlin._engine.problem import Problem

# They stop at this reduction of the squared residual, or after this many products.
REDUCTION = 1e-3
LIMIT = 300
# The preconditioner holds this share of the rows' diagonal: all of it would scatter the many
# eigenvalues that are 1 (Hsia, Chiang and Lin, 2018).
DIAGONAL_SHARE = 0.01


def solve(
    problem: Problem, curved: Array, stiffness: Array, diagonal: Array, slope: Array
) -> Array:
    """The step for which `(diagonal + stiffness · Σ cost · curved · x xᵀ) step = -slope`."""
    design = problem.design
    weight = stiffness * problem.cost * problem.weight * curved.astype(slope.dtype)
    scaling = diagonal + weight.sum() * design.extend(DIAGONAL_SHARE * design.variance, 1)
    if on_host():
        index = xp.flatnonzero(weight)
        design, weight = subset(design, index), weight[index]

    def times(v: Array) -> Array:
        return diagonal * v + design.combine(xp.where(weight > 0, weight * design.scores(v), 0))

    return conjugate_gradients(times, lambda residual: residual / scaling, -slope, REDUCTION, LIMIT)
