"""Ridge's leave-one-out residuals in closed form, `(K, T, n)`.

Leaving out row `i` turns its residual `r` into `r / (1 - h)`, where `h` is its leverage. For wide
data both vanish with alpha, so their ratio comes from the kernel's inverse instead. A row that
alone determines a direction has no such residual at `alpha = 0`, and gets NaN.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays.precision import divide, epsilon, inner, matmul
from jaxlin._arrays.sharded import entries, map_shards
from jaxlin._core.data import tame
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.kernel import is_wide
from jaxlin._engine.ridge.corrections import fold_residuals
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.system import System

# A leverage within this many roundings of 1 leaves no digits in `1 - h`.
LEVERAGE_ROUNDINGS = 64.0


def residuals(system: System, factor: Factor, y: Array, solution: Solution) -> Array:
    inverse = 1 / factor.diagonal(system.alpha)
    if system.rows is not None:
        assert solution.beta is not None
        basis, null = (system.rows.centre(rows[None])[0] for rows in (factor.basis, factor.null))
        basis -= factor.null_part(basis)
        repeats = jnp.sum(null**2, axis=0)[None]
        diagonal = matmul(inverse, basis**2) + divide(1, system.alpha)[:, None] * repeats
        # Without a penalty, a row that others repeat is predicted from those alone.
        plain = y[None] - system.design.scores(system.design.from_model(solution.model))
        repeated = (system.alpha[:, None] == 0) & (repeats > epsilon(y.dtype))
        ratio = divide(solution.beta, (system.weight[None] * diagonal)[:, None])
        return jnp.where(repeated[:, None], divide(plain, repeats[:, None]), ratio)

    theta = system.design.from_model(solution.model)

    def on_device(_: None, X: Array, y: Array, weight: Array) -> tuple[None, Array]:
        def add_block(found: Array, start: Array, rows: Array, _: Array, residual: Array) -> Array:
            part = lax.dynamic_slice_in_dim(weight, start, len(rows))
            room = 1 - part[None] * inner(inverse, inner(rows, factor.basis) ** 2)
            room = jnp.where(room > LEVERAGE_ROUNDINGS * epsilon(y.dtype), room, jnp.nan)
            return lax.dynamic_update_slice_in_dim(found, residual / room[:, None], start, axis=2)

        blank = jnp.zeros((len(system.alpha), *y.shape), y.dtype)
        return None, fold_residuals(add_block, blank, replace(system.design, X=X), y, weight, theta)

    return map_shards(on_device, None, system.design.X, y, system.weight)[1]


def differentiable_residuals(design: Design, y: Array, weight: Array, alpha: Array) -> Array:
    """The same by one explicit inverse for each alpha: slower, but autodiff can follow it."""
    eps, rows = epsilon(y.dtype), len(weight)
    # Unweighted rows may hold anything, and are left out of the derivative if that would overflow.
    shifted = tame((entries(design.X) - design.shift[None]).T, weight).T
    y = tame(y, weight)

    def inverse(matrix: Array) -> Array:
        scale = lax.stop_gradient(divide(1, jnp.sqrt(abs(jnp.diagonal(matrix))), 1))
        unit = matrix * scale[:, None] * scale[None] + 4 * eps * jnp.eye(len(matrix), dtype=y.dtype)
        with jax.default_matmul_precision("highest"):
            return jnp.linalg.inv(unit) * scale[:, None] * scale[None]

    if is_wide(design.X):
        kernel = weight[:, None] * inner(shifted, shifted)

        def lane(alpha: Array) -> Array:
            system = kernel + jnp.diag(jnp.where((weight > 0) | (alpha > 0), alpha, 1))
            if design.intercept:
                border = jnp.append(jnp.ones_like(weight), 0)[None]
                system = jnp.concatenate(
                    [jnp.concatenate([system, weight[:, None]], axis=1), border]
                )
            solver = inverse(system)[:, :rows]
            unknowns = inner(y * weight[None], solver)
            beta = unknowns[:, :rows]
            plain = y - inner(matmul(beta, shifted), shifted) - design.bias(unknowns)[:, None]
            return jnp.where(
                weight[None] > 0, divide(beta, (weight * jnp.diagonal(solver))[None]), plain
            )

    else:
        full = design.extend(shifted, 1)
        gram, pull = matmul(full.T * weight[None], full), matmul(y * weight[None], full)

        def lane(alpha: Array) -> Array:
            solver = inverse(gram + jnp.diag(alpha * design.penalised))
            room = 1 - weight * jnp.sum(matmul(full, solver) * full, axis=1)
            return divide(y - inner(matmul(pull, solver), full), room[None])

    return lax.map(jax.checkpoint(lane), alpha)
