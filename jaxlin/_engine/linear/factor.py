"""One factorisation of `G + alpha · diag(penalty)`, for a Gram matrix `G` and many alphas.

Everything happens in coordinates where the columns have unit length, so a column's scale costs
no accuracy. The usual route is a Cholesky factor. Forming `G` squares the condition number, so
where that matters the rows are read again through the first factor, which recovers their singular
values to the working precision (Fukaya et al., 2020). Those at the level of rounding make up the
null space, and solutions are kept orthogonal to it, which gives the minimum-norm `w`.

The singular vectors of the inverse factor then serve all larger alphas.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import add_diagonal, only_if
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import (
    along,
    diagonal,
    divide,
    epsilon,
    inner,
    matmul,
    rsqrt,
    short_sum,
    sum_squares,
)

# Cholesky serves while its solves lose less than this share, which refinement then removes.
CHOLESKY_ERROR = 0.02
# Singular values within this many roundings of the largest count as zero.
RANK_ROUNDINGS = 8.0
# A rank is clear when the cut-off is under this share of the smallest singular value kept.
CLEAR_RANK = 0.02
# A factor serves larger alphas while its solves for them lose less than this share, by float type.
SPECTRUM_ERROR = {4: 1e-3, 8: 1e-7}


class Gram(NamedTuple):
    """`ZᵀZ`, for rows `Z` that can be read again."""

    matrix: Array
    through: Callable[[Array], Array]
    """From `T` to the Gram matrix of `Z Tᵀ`, computed from the rows."""
    penalty: Array
    metric: Array
    """What solutions minimise along the null space: like `penalty`, but 0 for the bias alone."""
    noise: Array
    """The squared length that the rounding of the input alone may give each column."""
    cancelled: Array | float = 0.0
    """Rounding in the diagonal of `matrix` beyond its own type's, which `through` avoids."""

    @property
    def squares(self) -> Array:
        return diagonal(self.matrix)

    @property
    def penalised(self) -> Array:
        """0 for the bias, and 1 for the rest."""
        return xp.sign(self.metric)


class Factor(NamedTuple):
    """`basis (G + a · penalty) basisᵀ = diag(1 + (a - alpha) · spectrum)`, outside `null`."""

    basis: Array
    spectrum: Array
    alpha: Array
    null: Array
    """Rows that span the null space, orthonormal in the metric, then zero rows.
    From `cholesky_factor`, `null_squares` instead, which is 0 but for the empty columns."""
    error: Array
    """About the share of a solve that is wrong, at most."""
    singular: Array
    """False if `null` is known to be all zeros."""
    from_rows: Array
    """Whether the rows were read again."""
    null_error: Array
    """The angle by which `null` is uncertain. Beyond `CLEAR_RANK`, it may hold real directions."""

    def diagonal(self, alpha: Array) -> Array:
        """`(...)` to `(..., m)`."""
        beyond = xp.maximum(alpha - self.alpha, 0)[..., None]
        return 1 + beyond * along(self.spectrum, beyond)

    def trace(self, alpha: Array, weight: Array) -> Array:
        """For each alpha, the sum of the inverse's diagonal times `weight`, or each row of it."""
        if alpha.size == 1:
            found = inner(self.inverse_diagonal(alpha.reshape(1)), weight)
            return found.reshape(alpha.shape + weight.shape[:-1])
        return matmul(1 / self.diagonal(alpha), inner(self.basis**2, weight))

    def inverse_diagonal(self, alpha: Array) -> Array:
        """The diagonal of each alpha's inverse, outside the null space."""
        if len(alpha) == 1:
            return sum_squares(self.basis, 1 / self.diagonal(alpha)[0], axis=0)[None]
        return matmul(1 / self.diagonal(alpha), self.basis**2)

    def solve(self, alpha: Array, vectors: Array) -> Array:
        """Solve outside the null space, for `(K,)` or `(K, T)` alphas and `(K, T, m)` vectors."""
        return matmul(inner(vectors, self.basis) / self.diagonal(by_lane(alpha)), self.basis)

    @property
    def null_rows(self) -> Array:
        return self.null if self.null.ndim == 2 else _diagonal(xp.sqrt(self.null))

    @property
    def null_squares(self) -> Array:
        """The diagonal of the projector on the null space."""
        return self.null if self.null.ndim == 1 else sum_squares(self.null, axis=0)

    def null_part(self, vectors: Array) -> Array:
        if self.null.ndim == 1:
            return vectors * along(self.null, vectors)

        def project(_: Array) -> Array:
            return matmul(inner(vectors, self.null), self.null)

        return only_if(self.singular, project, xp.zeros_like(vectors))

    def spectrum_error(self, alpha: Array) -> Array:
        """What a solve loses by its distance from the factor's own alpha."""
        growth = 1 + xp.maximum(alpha - self.alpha, 0) * self.spectrum.max()
        return epsilon(alpha.dtype) * (growth if _may_square(alpha) else xp.sqrt(growth))

    def serves(self, alpha: Array) -> Array:
        too_far = self.spectrum_error(alpha) > SPECTRUM_ERROR[alpha.dtype.itemsize]
        return (alpha >= self.alpha) & ~too_far


def by_lane(alpha: Array) -> Array:
    """`(K, 1)` for alphas that the targets share, or `(K, T)`."""
    return alpha if alpha.ndim == 2 else alpha.reshape(-1, 1)


def cholesky_factor(gram: Gram, alpha: Array, jitter: float = 0.0) -> Factor:
    """The usual route alone. Its `error` is NaN if it fails."""
    squares, penalty = gram.squares, alpha * gram.penalty
    empty = squares == 0
    scale = rsqrt(xp.where(empty, 1, squares + penalty))
    unit = _inverse_cholesky(gram.matrix, scale, xp.where(empty, 1, penalty * scale**2) + jitter)
    extra = xp.where(empty, 0, (CHOLESKY_ERROR * gram.noise + gram.cancelled) * scale**2)
    error = short_sum(sum_squares(unit, axis=0) * (epsilon(alpha.dtype) + extra))
    unit *= xp.where(empty, 0, scale)[None]
    basis, null = unit, xp.where(empty, 1 / gram.metric, 0)
    zero = xp.zeros_like(alpha)
    return Factor(basis, xp.zeros_like(scale), alpha, null, error, empty.any(), zero > 0, zero)


def factorise(
    gram: Gram, alpha: Array, *, many: bool, exact: bool = True, tolerated: float = CHOLESKY_ERROR
) -> Factor:
    """Factorise at `alpha`, and with `many` for the larger alphas too.

    The rows are read again if Cholesky's error is more than is `tolerated`. Without `exact`,
    jitter stands in for that: enough for a preconditioner.
    """
    if exact:
        factor = cholesky_factor(gram, alpha)
        factor = factor._replace(null=factor.null_rows)
        factor = only_if(~(factor.error <= tolerated), lambda _: _from_rows(gram, alpha), factor)
    else:
        factor = cholesky_factor(gram, alpha, _jitter(len(gram.matrix)) * epsilon(alpha.dtype))
        squares = gram.squares
        scale = rsqrt(xp.where(squares > 0, squares + alpha * gram.penalty, 1))
        basis = xp.where(xp.isfinite(factor.error), factor.basis, _diagonal(scale))
        factor = factor._replace(basis=basis)
    return with_spectrum(gram, factor) if many else factor


def with_spectrum(gram: Gram, factor: Factor) -> Factor:
    """Turn the basis so that it serves larger alphas too."""
    # An SVD can loop for ever on infinity. The caller's certificate shows the failure.
    root = xp.where(xp.isfinite(factor.basis.sum()), factor.basis, 0) * xp.sqrt(gram.penalty)[None]
    if _may_square(factor.alpha):
        spectrum, rotation = lapack.eigh(inner(root, root))
    else:
        rotation, values, _ = lapack.svd(root)
        spectrum = values**2
    return factor._replace(basis=matmul(rotation.T, factor.basis), spectrum=xp.maximum(spectrum, 0))


def _may_square(alpha: Array) -> bool:
    """Float64 has the digits for eigenvalues, which take under half the time of singular values."""
    return alpha.dtype.itemsize == 8


def count_rank(gram: Gram, factor: Factor) -> Array:
    """The rank of `G`: from the null space if that was found, else as far as `G` resolves it."""
    size, squares = len(gram.matrix), gram.squares

    def count_unresolved() -> Array:
        scale = divide(1, xp.sqrt(squares))
        rounding = epsilon(scale.dtype) + gram.cancelled * scale**2
        jitter = 4 * _jitter(size) * rounding + gram.noise * scale**2
        # Each eigenvalue well under the jitter adds 1 to this sum, and each well over it nothing.
        inverse = _inverse_cholesky(gram.matrix, scale, jitter)
        return xp.round(short_sum(sum_squares(inverse, axis=0) * jitter)).astype(xp.int32)

    nullity = xp.round(short_sum(factor.null_squares * gram.metric)).astype(xp.int32)
    if on_host():
        return size - (count_unresolved() if _may_hide_null(gram, factor) else nullity)
    return size - xp.where((factor.alpha == 0) | factor.from_rows, nullity, count_unresolved())


def _may_hide_null(gram: Gram, factor: Factor) -> bool:
    """Whether some direction is held mostly by the penalty: a few steps of the power method."""
    probes: Any = np.random.default_rng(0).normal(size=(1, 2, len(gram.matrix)))
    root = np.sqrt(gram.penalty)
    for left in reversed(range(8)):
        before = np.linalg.norm(probes)
        probes = factor.alpha * root * factor.solve(factor.alpha[None], root * probes)
        if abs(probes).max() < 1e-5:
            return False
        # The rate of decay can only slow.
        if abs(probes).max() * (np.linalg.norm(probes) / before) ** left > 1e-3:
            break
    return True


def _jitter(size: int) -> float:
    """Enough roundings to make a Gram matrix of unit columns positive definite."""
    return 8 + size / 4


def _diagonal(entries: Array) -> Array:
    return (
        xp.diag(entries)
        if on_host()
        else xp.where(xp.eye(len(entries), dtype=bool), entries[None], 0)
    )


def _inverse_cholesky(matrix: Array, scale: Array, added: Array) -> Array:
    unit: Any = matrix * scale[None]
    unit *= scale[:, None]
    if on_host():
        unit.flat[:: len(unit) + 1] += added
    else:
        unit = add_diagonal(unit, added)
    return lapack.invert_lower(lapack.cholesky(unit))


def _from_rows(gram: Gram, alpha: Array) -> Factor:
    """A factor to the accuracy of a QR factorisation of `Z`."""
    matrix = xp.where(xp.isfinite(xp.trace(gram.matrix)), gram.matrix, 0)
    eps, squares = epsilon(alpha.dtype), xp.diagonal(matrix)
    scale = rsqrt(xp.where(squares == 0, 1, squares))
    values, vectors = lapack.eigh(matrix * scale[:, None] * scale[None])
    lengths = xp.sqrt(xp.maximum(values, 0) + eps * xp.maximum(values[-1], 1))
    second = gram.through(vectors.T * scale[None] / lengths[:, None])
    values, turn = lapack.eigh(xp.where(xp.isfinite(xp.trace(second)), second, 0))
    root = xp.sqrt(xp.maximum(values, 0))[:, None] * inner(turn.T * lengths[None], vectors)
    _, singular, directions = lapack.svd(root)

    # The SVD's own error grows with its size. Float64 has digits to spare for that.
    growth = max(len(matrix) ** 0.5 / 4, 1) if alpha.dtype.itemsize == 8 else 1
    rounding = RANK_ROUNDINGS * growth * eps * xp.maximum(singular[0], 1)
    cutoff = rounding + xp.sqrt(
        inner(directions**2, xp.where(squares > 0, gram.noise * scale**2, 0))
    )
    lost = singular <= cutoff
    null, inverse = xp.where(lost[:, None], directions, 0), xp.where(lost, 0, 1 / singular)
    # Rounding gives every column a share in the null space, which a tiny column would magnify.
    left = xp.where(lost, xp.minimum(cutoff, rounding + 4 * singular), 0).max()
    stray = xp.minimum(left * xp.sqrt(sum_squares(directions, inverse**2, axis=0)), xp.sqrt(left))
    involved = xp.where(xp.linalg.norm(null, axis=0) > stray, gram.penalised, 0)
    norm = xp.sqrt(xp.where(gram.metric > 0, gram.metric, 1))
    null = _orthonormal_rows(null * (scale * norm * involved)[None], lost, -scale * norm)
    null *= (involved / norm)[None]

    pull = scale * norm**2
    pinned = _orthonormal_rows(null * pull[None], (null != 0).any(axis=1), -pull)
    kept = xp.where(lost[:, None], 0, singular[:, None] * directions)
    stacked = xp.concatenate([kept, pinned, _diagonal(xp.sqrt(alpha * gram.penalty) * scale)])
    basis = lapack.invert_lower(lapack.triangle(stacked).T) * scale[None]
    # The unpenalised bias moves with each null vector, so that the scores stay the same.
    null -= matmul(null, matrix) * ((1 - gram.penalised) * scale**2)[None]
    error = xp.asarray(CHOLESKY_ERROR, alpha.dtype)
    angle = xp.where(lost, cutoff, 0).max() * inverse.max()
    return Factor(basis, xp.zeros_like(scale), alpha, null, error, lost.any(), error > 0, angle)


def _orthonormal_rows(rows: Array, used: Array, key: Array) -> Array:
    """An orthonormal basis for the `used` rows, in the leading rows of the result.

    Householder QR keeps small columns accurate only if the large ones come first, as by `key`.
    """
    order = xp.argsort(xp.where((rows != 0).any(axis=0), key, xp.inf))
    basis = lapack.qr(rows[xp.argsort(~used)].T[order])[0][xp.argsort(order)].T
    return xp.where((xp.arange(len(rows)) < used.sum())[:, None], basis, 0)
