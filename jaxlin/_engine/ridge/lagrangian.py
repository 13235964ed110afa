"""The optimality conditions of ridge at one alpha, for T targets that share their weights.

The rows' multipliers and alpha itself are among the unknowns. So no sum that cancels is formed
outside the linear solve, which the host can take over in float64 for a lane that needs it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays.control import only_if, select_lanes
from jaxlin._arrays.fallback import redo_on_host
from jaxlin._arrays.matrix import Matrix, combine_rows, times_rows
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along, divide, inner, short_sum
from jaxlin._core.data import without_overflow
from jaxlin._core.design import Design
from jaxlin._core.model import Linear
from jaxlin._engine.derivatives import Rule
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.kernel import CentredRows
from jaxlin._engine.linear.systems import AnyFactor, Saddle, solve_tall_saddle, solve_wide_saddle
from jaxlin._engine.ridge.corrections import Estimate
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.system import Centred, System
from jaxlin._engine.ridge.task import Task

# A derivative by alpha squares the condition number, so the host reads the rows again sooner.
RESPONSE_ERROR = 1e-11


class Duals(NamedTuple):
    """What a derivative needs of the solver, by lane."""

    beta: Array
    """The weighted residuals; for wide data, over alpha, so that they make `w` of the rows."""
    lever: Array
    """Without a penalty, the rows' coefficients through which `w` turns with a null space."""
    by_host: Array | None


class Unknowns(NamedTuple):
    model: Linear
    beta: Array
    alpha: Array
    multiplier: Array
    """That of the constraint which ties `alpha` to the input."""
    turn: Linear
    """Zero, with the derivative that the null space's turning adds to the model's."""


class Inputs(NamedTuple):
    X: Matrix
    y: Array
    weight: Array | None
    """None for weights of 1, which spares the products that a zero weight's derivative needs."""
    alpha: Array
    """`(1, 1)` or `(1, T)`."""
    scale: Array | None


class Constants(NamedTuple):
    task: Task
    design: Design
    rows: CentredRows | None
    factor: AnyFactor
    model: Linear
    duals: Duals
    live: Array


def _residual(model: Linear, inputs: Inputs) -> Array:
    scores = times_rows(model.w, inputs.X, differentiable=True) + model.b[..., None]
    residual = inputs.y[None] - scores
    return residual if inputs.weight is None else without_overflow(residual, inputs.weight)


def _squares(w: Array, scale: Array | None = None) -> Array:
    return jnp.sum(w**2 if scale is None else along(scale, w) * w**2, axis=-1)


def _weight(inputs: Inputs) -> Array:
    return (jnp.ones_like(inputs.y[0]) if inputs.weight is None else inputs.weight)[None, None]


def _loss(beta: Array, softness: Any, model: Linear, inputs: Inputs) -> Array:
    """Half the squared errors over `softness`, through their multipliers where rows have weight."""
    residual, weight = _residual(model, inputs), _weight(inputs)
    terms = beta * residual - softness * beta**2 * divide(0.5, weight)
    if inputs.weight is not None:
        terms = jnp.where(weight > 0, terms, weight * residual**2 * divide(0.5, softness))
    return terms.sum(axis=-1)


def _lagrangian(at: Unknowns, inputs: Inputs, constants: Constants) -> Array:
    """Half the objective; for wide data, over alpha, which keeps it finite without a penalty."""
    one, wide = jnp.ones_like(at.alpha), constants.rows is not None
    penalty, softness = (one, at.alpha) if wide else (at.alpha, one)
    value = penalty * _squares(at.model.w, inputs.scale) / 2
    value += at.multiplier * (inputs.alpha - at.alpha)
    value += _loss(at.beta, softness[..., None], at.model, inputs)
    lever = _weight(inputs) * constants.duals.lever
    turning = jnp.sum(at.turn.w * combine_rows(lever, inputs.X, differentiable=True), axis=-1)
    if inputs.scale is not None and not wide:
        # Without a penalty, the scales still say which optimum has the least norm.
        pull = inner(at.turn.w * constants.model.w, inputs.scale)
        turning -= jnp.where(inputs.alpha == 0, pull, 0)
    return (
        value + turning + at.turn.b * lever.sum(axis=-1) - (_squares(at.turn.w) + at.turn.b**2) / 2
    )


def _objective(at: Unknowns, inputs: Inputs, constants: Constants) -> Array:
    beta = at.beta
    if constants.rows is not None:
        beta = (
            at.alpha[..., None] * beta + lax.stop_gradient(_weight(inputs)) * constants.duals.lever
        )
    loss = _loss(beta, jnp.ones((), beta.dtype), at.model, inputs)
    return inputs.alpha * _squares(at.model.w, inputs.scale) + 2 * loss


def _solve(constants: Constants, _: Any, wanted: Unknowns) -> Unknowns:
    task, design, rows, factor, model, duals, live = constants
    # A factor that the host can stand in for is accurate, and has no null space to speak of.
    quick = isinstance(factor, Factor) and duals.by_host is not None
    system = System(design, task.weight, task.alpha, rows, None, quick=quick)
    found = _respond(system, factor, model.w, duals.beta, wanted)
    if duals.by_host is not None:
        response = _Response(**vars(task), wanted=wanted)
        found = redo_on_host(duals.by_host & live, _respond_on_host, (response,), found)
    return select_lanes(live, found, jax.tree.map(jnp.zeros_like, found))


RULE = Rule(_lagrangian, _solve, _objective)


def _respond(system: System, factor: AnyFactor, w: Array, beta: Array, to: Unknowns) -> Unknowns:
    """Solve with the Lagrangian's Hessian."""
    design, rows, weight = system.design, system.rows, system.weight
    change = -to.multiplier
    g, h, turn = _on_theta(design, to.model), -to.beta, _on_theta(design, to.turn)
    if rows is None:
        # The optimum has no part in the null space but its rounding, which must not be magnified.
        null, slope = factor.null_part(g), along(design.penalty, g) * design.extend(w, 0)
        outside = g - along(design.metric, g) * null - change[..., None] * slope
        theta, pull = solve_saddle(system, factor, outside, h)
        multiplier = short_sum(slope * theta)
        theta += null_response(system, factor, null)
        turn = factor.null_part(turn)
    else:
        residual = beta * along(divide(1, weight), beta)
        theta, pull = solve_saddle(system, factor, g, h - change[..., None] * residual)
        multiplier = -xp.sum(residual * pull, axis=-1)
        turn = xp.zeros_like(turn) if system.quick else _wide_turn(system, factor, turn)
    model, turned = _as_linear(design, theta), _as_linear(design, -turn)
    return Unknowns(model, pull, change, multiplier - to.alpha, turned)


def null_response(system: System, factor: AnyFactor, null: Array) -> Array:
    """The solve for a gradient's `null_part`. Where no penalty holds `w`, it stays as it is."""
    if system.design.scale is not None:
        null = factor.null_part(along(system.design.penalty, null) * null)
    return divide(1, system.strength)[..., None] * null


def solve_saddle(system: System, factor: AnyFactor, g: Array, h: Array) -> Saddle:
    design, rows, weight, alpha = system.design, system.rows, system.weight, system.alpha

    def solve(g: Array, h: Array) -> Saddle:
        if rows is None:
            return solve_tall_saddle(design, weight, factor, alpha, g, h)
        return solve_wide_saddle(design, rows, factor, alpha, g, h)

    theta, beta = first = solve(g, h)
    if system.quick:
        return first
    # One step of refinement, outside the null space, where it would only magnify rounding.
    live, strength = along(weight, h) > 0, system.strength[..., None]
    if rows is None:
        unmet = g + design.combine(beta) - strength * along(design.penalty, g) * theta
        step = factor.solve(alpha, unmet)
        return Saddle(
            theta + step, beta - xp.where(live, along(weight, h) * design.scores(step), 0)
        )
    unmet = h - design.scores(theta) - strength * beta * along(divide(1, weight), h)
    unmet = along(rows.root, h) * xp.where(live, unmet, 0)
    rest = solve(
        xp.zeros_like(g), (unmet - factor.null_part(unmet)) * along(divide(1, rows.root), h)
    )
    return Saddle(theta + rest.theta, beta + rest.beta)


def _wide_turn(system: System, factor: AnyFactor, g: Array) -> Array:
    """The normal equations' pseudo-inverse, through the kernel."""
    design, rows, alpha = system.design, system.rows, system.alpha
    assert rows is not None

    def solve(_: Array) -> Array:
        saddle = partial(solve_wide_saddle, design, rows, factor, alpha)
        beta = saddle(-g, xp.zeros((*g.shape[:-1], len(rows.root)), g.dtype)).beta
        return saddle(xp.zeros_like(g), beta * along(divide(1, system.weight), beta)).theta

    singular = factor.singular & (alpha == 0).any() if isinstance(factor, Factor) else None
    return xp.zeros_like(g) if singular is None else only_if(singular, solve, xp.zeros_like(g))


def _on_theta(design: Design, slope: Linear) -> Array:
    """A gradient by the model, as one by `theta`."""
    return design.extend(slope.w - slope.b[..., None] * along(design.shift, slope.w), slope.b)


def _as_linear(design: Design, theta: Array) -> Linear:
    w = theta[..., : design.features]
    return Linear(w, design.bias(theta) - inner(w, design.shift))


def find_duals(
    system: System, factor: AnyFactor, y: Centred, estimate: Estimate
) -> tuple[Array, Array]:
    design, rows, live = system.design, system.rows, system.weight[None, None] > 0
    unpenalised = (system.strength == 0)[..., None]
    if rows is None:
        residual = xp.where(live, y.y[None] - design.scores(estimate.theta), 0)
        beta = system.weight[None, None] * residual
    else:
        beta = rows.root[None, None] * estimate.scaled

    def lever(_: Array) -> Array:
        if rows is None:
            found = design.scores(
                factor.solve(system.alpha, design.metric[None, None] * estimate.theta)
            )
        else:
            null = factor.null_part(rows.centre(rows.root[None, None] * y.y[None]))
            found = null * divide(1, rows.root)[None, None]
        return xp.where(live & unpenalised, found, 0)

    if not isinstance(factor, Factor) or system.quick:
        return beta, xp.zeros_like(beta)
    return beta, only_if(factor.singular & unpenalised.any(), lever, xp.zeros_like(beta))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Response(Task):
    wanted: Unknowns

    def carefully(self) -> Solution:
        system, y = self.set_up(quick=False)
        return self._carefully(replace(system, tolerated=RESPONSE_ERROR), y)

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        w, beta = (
            estimate.theta[..., : system.design.features],
            find_duals(system, factor, y, estimate)[0],
        )
        return solution._replace(extra=_respond(system, factor, w, beta, self.wanted))


def _respond_on_host(task: _Response) -> Unknowns:
    return task.carefully().extra
