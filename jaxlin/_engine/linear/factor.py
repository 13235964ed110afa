"""One factorisation of `G + alpha · diag(penalised)`, for a Gram matrix `G` and many alphas.

Everything happens in coordinates where the columns have unit length, so a column's scale costs
no accuracy. The usual route is a Cholesky factor. Forming `G` squares the condition number, so
where that matters the rows are read again through the first factor, which recovers their singular
values to the working precision (Fukaya et al., 2020). Those at the level of rounding make up the
null space, and solutions are kept orthogonal to it, which gives the minimum-norm `w`.

One singular value decomposition of the inverse factor then serves all larger alphas.
"""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import only_if
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul, rsqrt

# Cholesky serves while its solves lose less than this share, which refinement then removes.
CHOLESKY_ERROR = 0.02
# Singular values within this many roundings of the largest count as zero.
RANK_ROUNDINGS = 8.0
# A rank is clear when the cut-off is under this share of the smallest singular value kept.
CLEAR_RANK = 0.02
# A factor serves larger alphas while its solves for them lose less than this share.
SPECTRUM_ERROR = 1e-3


class Gram(NamedTuple):
    """`ZᵀZ`, for rows `Z` that can be read again."""

    matrix: Array
    through: Callable[[Array], Array]
    """From `T` to the Gram matrix of `Z Tᵀ`, computed from the rows."""
    penalised: Array
    noise: Array
    """The squared length that the rounding of the input alone may give each column."""
    cancelled: Array | float = 0.0
    """Rounding in the diagonal of `matrix` from terms larger than it, which `through` avoids."""


class Factor(NamedTuple):
    """`basis (G + a · penalty) basisᵀ = diag(1 + (a - alpha) · spectrum)`, outside `null`."""

    basis: Array
    spectrum: Array
    alpha: Array
    null: Array
    """Rows that span the null space, orthonormal in their penalised part, then zero rows."""
    error: Array
    """About the share of a solve that is wrong."""
    murky: Array
    """Whether the singular values fade into rounding, so that `null` may hold real directions."""
    singular: Array
    """False if `null` is known to be all zeros."""

    def diagonal(self, alpha: Array) -> Array:
        """`(K,)` to `(K, m)`."""
        return 1 + xp.maximum(alpha - self.alpha, 0)[:, None] * self.spectrum[None]

    def solve(self, alpha: Array, vectors: Array) -> Array:
        """Solve outside the null space, for `(K,)` alphas and `(K, T, m)` right-hand sides."""
        return matmul(inner(vectors, self.basis) / self.diagonal(alpha)[:, None], self.basis)

    def null_part(self, vectors: Array) -> Array:
        def project(_: Array) -> Array:
            return matmul(inner(vectors, self.null), self.null)

        return only_if(self.singular, project, xp.zeros_like(vectors))

    def serves(self, alpha: Array) -> Array:
        growth = xp.sqrt(self.diagonal(alpha).max(axis=1))
        return (alpha >= self.alpha) & ~(epsilon(alpha.dtype) * growth > SPECTRUM_ERROR)


def factorise(
    gram: Gram, alpha: Array, *, many: bool, exact: bool = True, thorough: bool = False
) -> Factor:
    """Factorise at `alpha`, and with `many` for the larger alphas too.

    Without `exact`, jitter stands in for the second route: enough for a preconditioner. With
    `thorough` the second route is always taken, for a caller that uses the factor unrefined.
    """
    eps, size = epsilon(alpha.dtype), len(gram.matrix)
    # An SVD can loop for ever on infinity. The caller's certificate shows the failure.
    finite = xp.isfinite(xp.diagonal(gram.matrix).sum())
    squares, penalty = xp.where(finite, xp.diagonal(gram.matrix), 0), alpha * gram.penalised
    empty = squares == 0
    scale = rsqrt(xp.where(empty, 1, squares + penalty))
    added = xp.where(empty, 1, penalty * scale**2) + (0 if exact else _jitter(size, eps))
    unit = _inverse_cholesky(gram.matrix * xp.outer(scale, scale) + _diagonal(added))
    rounding = eps + (CHOLESKY_ERROR * gram.noise + gram.cancelled) * scale**2 * ~empty
    error = inner(xp.sum(unit**2, axis=0), rounding)
    basis, null = unit * xp.where(empty, 0, scale)[None], _diagonal(empty.astype(alpha.dtype))
    factor = Factor(basis, xp.zeros_like(scale), alpha, null, error, xp.array(False), empty.any())
    if exact:
        needed = ~(error <= CHOLESKY_ERROR) | thorough

        def from_rows(_: Factor) -> Factor:
            return _from_rows(gram._replace(matrix=xp.where(finite, gram.matrix, 0)), alpha)

        factor = only_if(needed, from_rows, factor)
    else:
        factor = factor._replace(basis=xp.where(xp.isfinite(error), basis, _diagonal(scale)))
    if not many:
        return factor
    rotation, values, _ = lapack.svd(xp.nan_to_num(factor.basis * gram.penalised[None]))
    return factor._replace(basis=matmul(rotation.T, factor.basis), spectrum=values**2)


def count_rank(gram: Gram, factor: Factor) -> Array:
    """The rank of `G`: from the null space if that was found, else as far as `G` resolves it."""
    size, squares = len(gram.matrix), xp.diagonal(gram.matrix)
    nullity = (factor.null != 0).any(axis=1).sum(dtype=xp.int32)
    scale = divide(1, xp.sqrt(squares))
    jitter = 4 * _jitter(size, epsilon(scale.dtype))
    unit = gram.matrix * scale[:, None] * scale[None] + _diagonal(jitter + 0 * scale)
    # Each eigenvalue well under the jitter adds 1 to this sum, and each well over it nothing.
    unresolved = xp.round(jitter * xp.sum(_inverse_cholesky(unit) ** 2)).astype(xp.int32)
    known = (factor.alpha == 0) | (factor.error >= CHOLESKY_ERROR)
    return size - xp.where(known, nullity, unresolved)


def _jitter(size: int, eps: float) -> float:
    """Enough to make a rounded Gram matrix of unit columns positive definite."""
    return eps * (8 + size / 4)


def _diagonal(entries: Array) -> Array:
    return xp.where(xp.eye(len(entries), dtype=bool), entries[None], 0)


def _inverse_cholesky(matrix: Array) -> Array:
    return lapack.invert_lower(lapack.cholesky(matrix))


def _from_rows(gram: Gram, alpha: Array) -> Factor:
    """A factor to the accuracy of a QR factorisation of `Z`."""
    eps, squares = epsilon(alpha.dtype), xp.diagonal(gram.matrix)
    scale = rsqrt(xp.where(squares == 0, 1, squares))
    values, vectors = lapack.eigh(gram.matrix * scale[:, None] * scale[None])
    lengths = xp.sqrt(xp.maximum(values, 0) + eps * xp.maximum(values[-1], 1))
    second = gram.through(vectors.T * scale[None] / lengths[:, None])
    values, turn = lapack.eigh(xp.where(xp.isfinite(xp.trace(second)), second, 0))
    root = xp.sqrt(xp.maximum(values, 0))[:, None] * inner(turn.T * lengths[None], vectors)
    _, singular, directions = lapack.svd(root)

    rounding = RANK_ROUNDINGS * eps * xp.maximum(singular[0], 1)
    cutoff = rounding + xp.sqrt(inner(directions**2, gram.noise * scale**2 * (squares > 0)))
    lost = singular <= cutoff
    null = xp.where(lost[:, None], directions, 0)
    # Rounding gives every column a share in the null space, which a tiny column would magnify.
    blur = xp.where(lost, cutoff, 0).max() / xp.where(lost, xp.inf, singular).min()
    involved = xp.linalg.norm(null, axis=0) > xp.minimum(blur, eps**0.5)
    null = _orthonormal_rows(null * (scale * involved * gram.penalised)[None], lost)

    pinned = _orthonormal_rows(null * scale[None], (null != 0).any(axis=1))
    kept = xp.where(lost[:, None], 0, singular[:, None] * directions)
    stacked = xp.concatenate([kept, pinned, _diagonal(xp.sqrt(alpha) * gram.penalised * scale)])
    basis = lapack.invert_lower(lapack.qr(stacked)[1].T) * scale[None]
    # The unpenalised bias moves with each null vector, so that the scores stay the same.
    bias = (1 - gram.penalised) * scale**2
    null -= matmul(null, gram.matrix) * bias[None]
    error = xp.asarray(CHOLESKY_ERROR, alpha.dtype)
    return Factor(basis, xp.zeros_like(scale), alpha, null, error, blur > CLEAR_RANK, lost.any())


def _orthonormal_rows(rows: Array, used: Array) -> Array:
    """An orthonormal basis for the `used` rows, in the leading rows of the result."""
    basis = lapack.qr(rows[xp.argsort(~used)].T)[0].T
    return xp.where((xp.arange(len(rows)) < used.sum())[:, None], basis, 0)
