"""Dense factorisations, which give NaN where they fail. None of them may be differentiated.

On two cores, jaxlib 0.10 deadlocks when two batched LAPACK calls run at once, as they may in any
program with two fits in it. There, a batch is factorised one matrix at a time.

NumPy and SciPy each bring a BLAS whose idle threads spin, so alternating between them can cost
milliseconds a call. The host uses NumPy's, and SciPy's only for work that stays on one thread.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dtrtri

from jaxlin._arrays.device import on_cpu
from jaxlin._arrays.namespace import on_host

# SciPy inverts a triangle of up to this size on one thread.
SERIAL_SIDE = 32


def _either(by_numpy: Callable[..., Any], by_xla: Callable[..., Any]) -> Callable[..., Any]:
    def call(*matrices: Any) -> Any:
        if on_host():
            return by_numpy(*matrices)
        if jax.__version_info__ < (0, 12) and on_cpu():
            return sequential_vmap(lambda *m: by_xla(*m))(*matrices)
        return by_xla(*matrices)

    return call


def _or_nan(factorise: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    def call(matrix: np.ndarray) -> Any:
        try:
            return factorise(matrix)
        except np.linalg.LinAlgError:
            return jax.tree.map(lambda part: part * np.nan, factorise(np.eye(*matrix.shape)))

    return call


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    try:
        # OpenBLAS takes a quarter less time for the lower factor than for the upper.
        return np.linalg.cholesky(matrix.T)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def _solve_cholesky(lower: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    if vectors.ndim == 2:
        return np.stack([_solve_cholesky(lower, vector) for vector in vectors.T], axis=1)
    return dtrsv(lower.T, dtrsv(lower.T, vectors, trans=True))


def _invert_lower(lower: np.ndarray) -> np.ndarray:
    if len(lower) <= SERIAL_SIDE:
        inverse, singular = dtrtri(np.tril(lower), lower=True)
        return inverse * (np.nan if singular else 1)
    half, inverse = len(lower) // 2, np.zeros(lower.shape)
    inverse[:half, :half] = first = _invert_lower(lower[:half, :half])
    inverse[half:, half:] = second = _invert_lower(lower[half:, half:])
    inverse[half:, :half] = -second @ (lower[half:, :half] @ first)
    return inverse


def _xla_invert_lower(lower: jax.Array) -> jax.Array:
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    return lax.linalg.triangular_solve(
        lower, identity, left_side=True, lower=True, transpose_a=True
    ).T


# LAPACK stores by columns, so transposes reach it without a copy.
cholesky = _either(_cholesky, lambda m: lax.linalg.cholesky(m.T, symmetrize_input=False))
solve_cholesky = _either(_solve_cholesky, lambda lower, vector: cho_solve((lower, True), vector))
invert_lower = _either(_invert_lower, _xla_invert_lower)
eigh = _either(_or_nan(np.linalg.eigh), jnp.linalg.eigh)
qr = _either(np.linalg.qr, jnp.linalg.qr)
triangle = _either(partial(np.linalg.qr, mode="r"), partial(jnp.linalg.qr, mode="r"))
svd = _either(
    _or_nan(partial(np.linalg.svd, full_matrices=False)),
    partial(jnp.linalg.svd, full_matrices=False),
)
