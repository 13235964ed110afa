"""Dense factorisations that are safe under `vmap`. None of them may be differentiated.

On two cores, jaxlib 0.10 deadlocks when two batched LAPACK calls run at once, as they may in any
program with two fits in it. There, a batch is factorised one matrix at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve


def _deadlock_free(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*matrices: jax.Array) -> Any:
        at_risk = jax.__version_info__ < (0, 12) and jax.default_backend() == "cpu"
        return (
            sequential_vmap(lambda *m: function(*m))(*matrices) if at_risk else function(*matrices)
        )

    return call


# LAPACK stores by columns, so a symmetric matrix's transpose reaches it without a copy.
cholesky = _deadlock_free(lambda matrix: lax.linalg.cholesky(matrix.T, symmetrize_input=False))
solve_cholesky = _deadlock_free(lambda lower, vector: cho_solve((lower, True), vector))
solve_lower = _deadlock_free(partial(lax.linalg.triangular_solve, left_side=True, lower=True))
solve_transposed = _deadlock_free(
    partial(lax.linalg.triangular_solve, left_side=True, lower=True, transpose_a=True)
)
eigh = _deadlock_free(jnp.linalg.eigh)
qr = _deadlock_free(jnp.linalg.qr)
svd = _deadlock_free(partial(jnp.linalg.svd, full_matrices=False))
