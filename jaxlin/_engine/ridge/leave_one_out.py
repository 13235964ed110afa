"""Ridge's predictions for rows that are left out one at a time, `(K, T, n)`.

Leaving out row `i` turns its residual `r` into `r / (1 - h)`, where `h` is its leverage. Where `h`
is so near 1 that this has no digits left, the host refits without the row. For wide data both `r`
and `1 - h` vanish with alpha, so their ratio comes from the kernel's inverse instead.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._arrays.control import put, put_slice, take_slice
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul, sum_squares
from jaxlin._arrays.sharded import entries, map_shards
from jaxlin._arrays.sparse import DENSE_SIDE
from jaxlin._core.data import without_overflow
from jaxlin._core.design import Design, describe
from jaxlin._engine.derivatives import gated, with_derivative_of
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.kernel import is_wide, over_scale
from jaxlin._engine.ridge.corrections import Estimate, fold_residuals
from jaxlin._engine.ridge.derivatives import differentiable_solution
from jaxlin._engine.ridge.least_squares import SAFETY, Solution, conditioning
from jaxlin._engine.ridge.system import Centred, System
from jaxlin._engine.ridge.task import Task

# A held-out residual is trusted while a cautious estimate of its error is within this share...
TOLERANCE = 1e-2
# ...and the host refits beyond this one, if the row's leverage is the cause.
REFIT_ERROR = 1e-5
REFIT_ROOM = 1e-3
# Where no wider type is to be had, a residual within this many roundings of `y` counts as zero.
ZERO_ROUNDINGS = 1e3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LeaveOneOut(Task):
    """The predictions are the solution's `extra`."""

    @property
    def narrow(self) -> bool:
        """Leverages cannot be refined."""
        return False

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        predict = _by_leverage if system.rows is None else _by_kernel
        predictions, doubt = predict(system, factor, y, estimate)
        trusted = (doubt <= TOLERANCE).all(axis=1, where=system.weight[None] > 0)
        return solution._replace(accurate=solution.accurate & trusted[:, None], extra=predictions)

    def carefully(self) -> Solution:
        solution = super().carefully()
        unknown = np.isnan(solution.extra) & (self.weight > 0)
        for row in np.flatnonzero(unknown.any(axis=(0, 1))):
            others = _Refit(**vars(self) | {"weight": put(self.weight, row, 0)}, row=row)
            found = others.carefully().extra
            np.copyto(solution.extra[..., row], found, where=unknown[..., row])
        return solution


@dataclass(frozen=True)
class _Refit(Task):
    row: Any

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        score = inner(estimate.theta, system.design.block(self.row, xp.ones(1))[0])
        return solution._replace(extra=score + y.level)


def _by_leverage(
    system: System, factor: Factor, y: Centred, estimate: Estimate
) -> tuple[Array, Array]:
    """The predictions, and by alpha and row the share of the residual that may be wrong."""
    design, gram, theta = system.design, system.gram, estimate.theta
    assert gram is not None
    dtype = design.X.dtype if system.quick else theta.dtype
    eps, rows_eps, alpha = epsilon(theta.dtype), epsilon(dtype), system.alpha[:, None]
    basis, inverse = factor.basis.astype(dtype), 1 / factor.diagonal(system.alpha)
    # A leverage is rounded in proportion to the length of the row's solve, for unit columns.
    lengths = inverse**2 * sum_squares(factor.basis, gram.squares)[None]
    mixes = xp.concatenate([inverse, lengths]).astype(dtype)
    size = sum_squares(theta, gram.squares) + y.spread[None]
    loss = estimate.objective * (1 - 16 * eps) - alpha * sum_squares(theta, design.penalty)
    zero = 0 if system.quick else (ZERO_ROUNDINGS * eps) ** 2 * size
    noise = rows_eps * xp.sqrt(divide(size, xp.maximum(loss, zero), size * xp.inf))
    noise = xp.where(size > 0, noise, 0).max(axis=1, keepdims=True)
    level, far = y.level.astype(dtype)[None, :, None], factor.spectrum_error(system.alpha)[:, None]

    def on_device(_: None, X: Array, y: Array, weight: Array) -> tuple[None, tuple[Array, Array]]:
        def add_block(found: Any, start: Array, rows: Array, _: Array, residual: Array) -> Any:
            part = take_slice(weight, start, len(rows))[None]
            leverage, length = xp.split(part * inner(mixes, inner(rows, basis) ** 2), 2)
            error = rows_eps * (leverage + xp.sqrt(leverage * length)) + far * leverage
            error += xp.where(factor.from_rows, 0, eps * length) + noise
            room = 1 - leverage
            doubt = divide(SAFETY * error, xp.maximum(room, 0), xp.inf)
            if on_host() and not system.quick:
                refit = (doubt > REFIT_ERROR) & (room < REFIT_ROOM) | (doubt > TOLERANCE) & (
                    room < 0.5
                )
                room, doubt = xp.where(refit, xp.nan, room), xp.where(refit, 0, doubt)
            else:
                room = xp.where(doubt < 1, room, xp.nan)
            residual *= (-1 / room).astype(dtype)[:, None]
            residual += take_slice(y, start, len(rows), axis=1).astype(dtype)[None] + level
            return put_slice(found[0], start, residual, axis=2), put_slice(
                found[1], start, doubt, 1
            )

        blank = xp.zeros((len(alpha), *y.shape), dtype), xp.zeros((len(alpha), len(weight)), dtype)
        local, narrow = replace(design, X=X), dtype != theta.dtype
        return None, fold_residuals(add_block, blank, local, y, weight, theta, narrow=narrow)

    return map_shards(on_device, None, design.X, y.y, system.weight)[1]


def _by_kernel(
    system: System, factor: Factor, y: Centred, estimate: Estimate
) -> tuple[Array, Array]:
    rows, alpha = system.rows, system.alpha[:, None]
    assert rows is not None
    basis = rows.centre(factor.basis)
    basis -= factor.null_part(basis)
    repeats = factor.null_squares[None]
    diagonal = matmul(1 / factor.diagonal(system.alpha), basis**2) + divide(1, alpha) * repeats
    residual = divide(estimate.scaled, diagonal[:, None])
    # Without a penalty, a row that others repeat is predicted from those alone.
    repeated = (alpha == 0) & (repeats > epsilon(alpha.dtype))
    unexplained = factor.null_part(rows.centre(rows.root[None, None] * y.y[None]))
    residual = xp.where(repeated[:, None], divide(unexplained, repeats[:, None]), residual)
    inverse, error = factor.inverse_diagonal(system.alpha), conditioning(system, factor).error
    doubt = error * xp.where(repeated, 1, xp.maximum(divide(inverse, diagonal, 1), 1))
    predictions = y.y[None] + y.level[None, :, None] - residual * divide(1, rows.root)[None, None]
    return predictions, doubt


def differentiable_leave_one_out(task: LeaveOneOut, wanted: Array, by_X: Array) -> Solution:
    """`task.solve`, with derivatives in the lanes where explicit inverses reproduce it."""
    fixed = lax.stop_gradient(task)
    plain, design = fixed.solve(wanted), describe(fixed.X, fixed.weight, intercept=task.intercept)
    design = replace(design, scale=fixed.scale)
    residual = jnp.where(fixed.weight[None, None] > 0, fixed.y[None] - plain.extra, 0)
    rough = _residuals(design, fixed.y, fixed.weight, fixed.alpha)
    error = sum_squares(jnp.where(fixed.weight[None, None] > 0, rough, 0) - residual, fixed.weight)
    close = (
        wanted
        & plain.accurate
        & (error <= (TOLERANCE / 10) ** 2 * sum_squares(residual, fixed.weight))
    )
    solution = differentiable_solution(Task(**vars(task)), close, by_X, weighted=True)
    live = close & solution.accurate

    # The other lanes are given a harmless problem, as their NaN would reach shared inputs.
    X, y, weight, alpha = gated(entries(task.X), task.y, task.weight, task.alpha)
    X, shift = (jnp.where(live.any(), part, 0) for part in (X, design.shift))
    y = jnp.where(live.any(axis=0)[:, None], y, 0)
    strong = jnp.where(live.any(), fixed.weight.sum() * design.variance.sum(), 0) + 1
    alpha = jnp.where(live.any(axis=1), alpha, strong)
    scale = None if task.scale is None else jnp.where(live.any(), task.scale, 1)
    moving = y[None] - _residuals(replace(design, X=X, shift=shift, scale=scale), y, weight, alpha)
    predictions = jnp.where(fixed.weight[None, None] > 0, plain.extra, lax.stop_gradient(moving))
    predictions = with_derivative_of(jnp.where(live[..., None], moving, 0), predictions)
    return solution._replace(accurate=live, extra=predictions)


def _residuals(design: Design, y: Array, weight: Array, alpha: Array) -> Array:
    """The residuals by one explicit inverse for each alpha: slower, but autodiff can follow it."""
    side = partial(_on_side, y=y, weight=weight, alpha=alpha)
    if design.scale is None or not is_wide(design.X) or design.features > DENSE_SIDE:
        return side(design, wide=is_wide(design.X))
    # A kernel has no place for an unpenalised column. The side that is not taken must stay finite.
    free = (design.scale == 0).any()
    tall, wide = (replace(design, scale=jnp.where(on, design.scale, 1)) for on in (free, ~free))
    return lax.cond(free, lambda: side(tall, wide=False), lambda: side(wide, wide=True))


def _on_side(design: Design, y: Array, weight: Array, alpha: Array, *, wide: bool) -> Array:
    eps, rows = epsilon(y.dtype), len(weight)
    # Unweighted rows may hold anything, and are left out of the derivative if that would overflow.
    shifted = without_overflow((entries(design.X) - design.shift[None]).T, weight).T
    y = without_overflow(y, weight)

    def inverse(matrix: Array) -> Array:
        scale = lax.stop_gradient(divide(1, jnp.sqrt(abs(jnp.diagonal(matrix))), 1))
        unit = matrix * scale[:, None] * scale[None] + 4 * eps * jnp.eye(len(matrix), dtype=y.dtype)
        with jax.default_matmul_precision("highest"):
            return jnp.linalg.inv(unit) * scale[:, None] * scale[None]

    if wide:
        scaled = over_scale(shifted, design.scale)
        kernel = weight[:, None] * inner(scaled, shifted)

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
            plain = y - inner(matmul(beta, scaled), shifted) - design.bias(unknowns)[:, None]
            return jnp.where(
                weight[None] > 0, divide(beta, (weight * jnp.diagonal(solver))[None]), plain
            )

    else:
        full = design.extend(shifted, 1)
        gram, pull = matmul(full.T * weight[None], full), matmul(y * weight[None], full)

        def lane(alpha: Array) -> Array:
            solver = inverse(gram + jnp.diag(alpha * design.penalty))
            room = 1 - weight * jnp.sum(matmul(full, solver) * full, axis=1)
            return divide(y - inner(matmul(pull, solver), full), room[None])

    return lax.map(jax.checkpoint(lane), alpha)
