"""The whitening that `train` uses, as an optax transformation for a user's own loop."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.lazy import optax
from jaxlin._arrays.matrix import as_matrix
from jaxlin._arrays.precision import along, divide, inner, matmul
from jaxlin._arrays.running import compiled
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import Data, by_target, check_data, check_strength
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._engine.linear.row_space import row_space
from jaxlin._engine.linear.whitening import whiten


class PreconditionerState(NamedTuple):
    """Kept in the optimizer's state, so that a compiled loop holds no data as a constant."""

    basis: Array
    """`(m, d + 1)`, in the coordinates of `Linear.flat`."""
    scale: Array
    """`(*lanes, m)`."""
    span: Array | None
    """For wide data, rows that span it. Only the damping acts outside them."""
    mean: Array
    damping: Array


def preconditioner(
    X: Float[ArrayLike, "n d"],
    damping: Float[ArrayLike, "*K"],
    *,
    sample_weight: Float[ArrayLike, " n"] | None = None,
    fit_intercept: bool = True,
) -> optax.GradientTransformation:
    """Multiply the gradient of a `Linear` by the inverse of `mean(x̂ x̂ᵀ) + damping · I`.

    Here `x̂ = (x; 1)`, and the bias is not damped. For the SVM's objective divided by C, pass
    `damping = 1 / C`; for ridge's divided by `2 Σs`, pass `alpha / Σs`. A 1-D `damping` serves a
    model whose first lane axis matches it. Chain this before a step size or momentum.
    """
    X = as_matrix(X)
    if is_matrix_free(X):
        raise ValueError(
            f"X has shape {X.shape}, too large to whiten; `train` handles such data itself."
        )
    data = check_data(X, np.zeros(X.shape[:1], np.float32), sample_weight, labels=False)
    grid = check_strength("damping", damping, data.X.dtype, zero_allowed=True)
    state = _factorise(data, grid, checks.flag("fit_intercept", fit_intercept))

    def update(
        updates: Linear, state: PreconditionerState, params: Linear | None = None
    ) -> tuple[Linear, PreconditionerState]:
        lanes, features = state.damping.shape, len(state.mean)
        if not isinstance(updates, Linear):
            raise TypeError(f"The gradient is a {type(updates).__name__}; pass that of a Linear.")
        if updates.lanes[: len(lanes)] != lanes or updates.w.shape[-1] != features:
            raise ValueError(
                f"The gradient's w has shape {updates.w.shape}; it must start with damping's "
                f"shape, {lanes}, and end with X's {features} features."
            )
        spare = tuple(range(len(lanes), len(updates.lanes)))
        scale, damping = jnp.expand_dims(state.scale, spare), jnp.expand_dims(state.damping, spare)
        step = Linear.from_flat(matmul(scale**2 * inner(updates.flat, state.basis), state.basis))
        if state.span is None:
            return step, state
        centred = updates.w - updates.b[..., None] * along(state.mean, updates.w)
        outside = (centred - matmul(inner(centred, state.span), state.span)) * divide(1, damping)[
            ..., None
        ]
        return Linear(step.w + outside, step.b - inner(outside, state.mean)), state

    return optax.GradientTransformation(lambda params: state, update)


@compiled(2)
def _factorise(data: Data, damping: Array, intercept: bool) -> PreconditionerState:
    clean = by_target(jax.lax.stop_gradient(data), labels=False)
    design = describe(clean.X, clean.weight, intercept=intercept)
    damping = jax.lax.stop_gradient(damping)
    whitening = whiten(design, clean.weight, damping.reshape(-1))
    assert whitening.basis is not None
    basis = jnp.where(clean.valid[0], design.to_model(whitening.basis).flat, jnp.nan)
    mean = matmul(clean.weight / clean.weight.sum(), clean.X) * float(intercept)
    scale = whitening.scale.reshape(*damping.shape, -1)
    return PreconditionerState(basis, scale, row_space(design, clean.weight).basis, mean, damping)
