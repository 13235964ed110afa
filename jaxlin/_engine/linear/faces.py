"""Systems `(Zᵀ diag(weight) Z + diag(added)) x = g` on a face: some columns, the others held at 0.

With the Gram matrix a solve is one Cholesky factorisation. Without it, conjugate gradients run
through the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import add_diagonal, put
from jaxlin._arrays.matrix import combine_rows
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import along, divide, epsilon, matmul
from jaxlin._arrays.sparse import DENSE_SIDE, SparseMatrix
from jaxlin._core.design import Design
from jaxlin._engine.linear.conjugate_gradients import conjugate_gradients
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.linear.systems import Saddle
from jaxlin.penalty import ElasticNet

# Up to this many columns, or twice the rows, a factorisation beats iteration.
FEW_COLUMNS = 256
STEP_LIMIT = 1000
# Rows that are constraints get this many times the penalty's curvature.
AUGMENTATION = 30.0


def is_direct(design: Design, kinks: bool) -> bool:
    """Whether systems of this design get a Gram matrix. `kinks` make them ill-conditioned."""
    most = DENSE_SIDE if kinks and on_host() else max(FEW_COLUMNS, 2 * len(design.X))
    return design.features <= min(most, DENSE_SIDE) and not isinstance(design.X, SparseMatrix)


class Hessian(NamedTuple):
    design: Design
    weight: Array
    added: Array
    gram: Array | None
    """`Zᵀ diag(weight) Z`, or one near it."""

    def times(self, vectors: Array) -> Array:
        if self.gram is None:
            return self.through_rows(vectors)
        return matmul(vectors, self.gram) + along(self.added, vectors) * vectors

    def through_rows(self, vectors: Array) -> Array:
        scores = self.design.scores(vectors)
        weight = along(self.weight, scores)
        pull = self.design.combine(xp.where(weight > 0, weight * scores, 0))
        return pull + along(self.added, vectors) * vectors

    @property
    def diagonal(self) -> Array:
        """Roughly, without a Gram matrix."""
        if self.gram is not None:
            return self.gram.diagonal() + self.added
        design, mass = self.design, self.weight.sum()
        squares = mass * design.variance
        if isinstance(design.X, SparseMatrix):
            squares = combine_rows(self.weight, design.X.map(xp.square)) + mass * design.shift**2
        return design.extend(squares, mass) + self.added

    def inverse(self, free: Array) -> Callable[[Array], Array]:
        """On the `free` columns: exact with a Gram matrix, and else the diagonal's."""
        if self.gram is None:
            scale = xp.where(free, divide(1, self.diagonal), 0)
            return lambda wanted: scale * wanted
        if not on_host():
            kept = xp.where(free[:, None] & free[None], self.gram, 0)
            lower = lapack.cholesky(add_diagonal(kept, xp.where(free, self.added, 1)))
            return lambda wanted: lapack.solve_cholesky(lower, xp.where(free, wanted, 0))
        index = free.nonzero()[0]
        if not index.size:
            return xp.zeros_like
        lower = lapack.cholesky(add_diagonal(self.gram[index].take(index, 1), self.added[index]))
        return lambda wanted: put(0 * wanted, index, lapack.solve_cholesky(lower, wanted[index]))

    def iterate(
        self, free: Array, inverse: Callable[[Array], Array], wanted: Array, reduction: Any
    ) -> Array:
        """Solve through the rows, until the squared residual has fallen by `reduction`."""
        return _at_unit_length(
            lambda vector: xp.where(free, self.through_rows(vector), 0),
            inverse,
            xp.where(free, wanted, 0),
            reduction,
        )


def _at_unit_length(
    times: Callable[[Array], Array], inverse: Callable[[Array], Array], wanted: Array, by: Any
) -> Array:
    """The solve then scales with its input, however large or small that is."""
    length = abs(wanted).max()
    return length * conjugate_gradients(times, inverse, divide(wanted, length), by, STEP_LIMIT)


class Face(NamedTuple):
    """That of an optimum, for its derivatives."""

    hessian: Hessian
    free: Array
    sign: Array


def face_of(design: Design, weight: Array, penalty: ElasticNet, w: Array, kinks: bool) -> Face:
    """`weight` is the rows' curvature. At `kinks` they are constraints, and its size is free."""
    free = (w != 0) | ~penalty.is_bounded
    if kinks:
        square, bend = (xp.where(free, x, 0).sum() for x in (penalty.square, design.variance))
        weight *= xp.where(square * bend > 0, AUGMENTATION * divide(square, bend), 1) / weight.sum()
    gram = column_gram(design, weight, few_rows=kinks).matrix if is_direct(design, kinks) else None
    hessian = Hessian(design, weight, design.extend(penalty.square, 0), gram)
    return Face(hessian, design.extend(free, True), xp.sign(w))


def solve_on_face(face: Face, g: Array, h: Array, has_rows: Array) -> Saddle:
    """Entries off the face have a curvature of 1. Without `has_rows`, the penalty is alone."""
    theta, beta = _solve_accurately(face.hessian, face.free, g, h)
    theta = xp.where(has_rows, theta, divide(g, face.hessian.added))
    return Saddle(xp.where(face.free, theta, g), xp.where(has_rows, beta, 0))


def _solve_accurately(hessian: Hessian, free: Array, g: Array, h: Array) -> Saddle:
    """Unless `h` is empty, the weighted rows are constraints `Z theta = h`, with duals `beta`.

    Their part of the Hessian is then an augmented Lagrangian's, which changes no solution.
    """
    design, weight, eps = hessian.design, hessian.weight, epsilon(g.dtype)
    # As a preconditioner, the factor may take enough jitter to be sure that it exists.
    jittered = hessian._replace(added=hessian.added + len(g) * eps * hessian.diagonal)
    inverse = jittered.inverse(free & (hessian.diagonal > 0))

    def solve(wanted: Array) -> Array:
        return hessian.iterate(free, inverse, wanted, eps**1.75)

    if not h.size:
        return Saddle(solve(g), h)

    def reach(wanted: Array) -> Array:
        return xp.where(weight > 0, design.scores(solve(wanted)), 0)

    g = g + design.combine(weight * h)
    missed = xp.where(weight > 0, h - reach(g), 0)
    beta = _at_unit_length(
        lambda beta: reach(design.combine(beta)), lambda miss: weight * miss, missed, eps**1.5
    )
    return Saddle(solve(g + design.combine(beta)), beta)
