"""The optimality conditions of ridge at one alpha, for T targets that share their weights."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays.precision import divide, inner
from jaxlin._core.data import tame
from jaxlin._core.design import Design
from jaxlin._core.model import Linear
from jaxlin._engine.derivatives import Rule, optimum, refined, with_derivative_of
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.kernel import CentredRows
from jaxlin._engine.linear.systems import AnyFactor, Saddle, solve_normal, solve_wide_saddle


class Inputs(NamedTuple):
    X: Array
    y: Array
    """`(T, n)`."""
    weight: Array | None
    """None for weights of 1, which spares the products that a zero weight's derivative needs."""
    alpha: Array
    """`(1,)`."""


class Constants(NamedTuple):
    design: Design
    rows: CentredRows | None
    factor: AnyFactor


def _residual(theta: Array, inputs: Inputs, design: Design) -> Array:
    scores = replace(design, X=inputs.X).scores(theta, differentiable=True)
    residual = inputs.y[None] - scores
    return residual if inputs.weight is None else tame(residual, inputs.weight)


def _weight(inputs: Inputs) -> Array:
    return jnp.ones_like(inputs.y[0]) if inputs.weight is None else inputs.weight


def _squared_norm(theta: Array, design: Design) -> Array:
    return jnp.sum(theta[..., : design.features] ** 2, axis=-1)


def _objective(theta: Array, inputs: Inputs, constants: Constants) -> Array:
    loss = inner(_residual(theta, inputs, constants.design) ** 2, _weight(inputs))
    return loss + inputs.alpha[0] * _squared_norm(theta, constants.design)


def _solve_tall(constants: Constants, product: Any, wanted: Array) -> Array:
    design, _, factor = constants
    return refined(
        lambda g: solve_normal(design, factor, factor.alpha[None], g / 2),
        product,
        wanted,
        factor.error,
    )


def _wide_lagrangian(unknowns: Saddle, inputs: Inputs, constants: Constants) -> Array:
    """The objective over `2 alpha`, with a multiplier for each row that has weight."""
    (theta, beta), weight, alpha = unknowns, _weight(inputs)[None, None], inputs.alpha[0]
    residual = _residual(theta, inputs, constants.design)
    terms = beta * residual - alpha * beta**2 * divide(0.5, weight)
    if inputs.weight is not None:
        terms = jnp.where(weight > 0, terms, weight * residual**2 * divide(0.5, alpha))
    return _squared_norm(theta, constants.design) / 2 + terms.sum(axis=-1)


def solve_wide(constants: Constants, product: Any, wanted: Saddle) -> Saddle:
    design, rows, factor = constants
    assert rows is not None
    return refined(
        lambda b: solve_wide_saddle(design, rows, factor, factor.alpha[None], b.theta, -b.beta),
        product,
        wanted,
        factor.error,
    )


_TALL = Rule(_objective, _solve_tall, _objective)
_WIDE = Rule(
    _wide_lagrangian,
    solve_wide,
    lambda unknowns, inputs, constants: (
        2 * inputs.alpha[0] * _wide_lagrangian(unknowns, inputs, constants)
    ),
)


def as_model(design: Design, theta: Array, value: Linear) -> Linear:
    """`value`, with the derivative of the model that `theta` stands for."""
    w = theta[..., : design.features]
    return with_derivative_of(Linear(w, design.bias(theta) - inner(w, design.shift)), value)


def attach(
    model: Linear, objective: Array, beta: Array | None, inputs: Inputs, constants: Constants
) -> tuple[Linear, Array]:
    """Make an optimum with lanes `(1, T)` a differentiable function of `inputs`."""
    design, factor = constants.design, constants.factor
    start = design.from_model(model)
    if beta is not None:
        unknowns, objective = optimum(_WIDE, Saddle(start, beta), objective, inputs, constants)
        return as_model(design, unknowns.theta, model), objective
    theta, objective = optimum(_TALL, start, objective, inputs, constants)
    if not isinstance(factor, Factor):
        return as_model(design, theta, model), objective
    # Without a penalty, the minimum-norm `w` also turns with the null space.
    lever = factor.solve(factor.alpha[None], design.penalised[None, None] * start) * (
        factor.alpha == 0
    )
    moving, weight = replace(design, X=inputs.X), _weight(inputs)[None, None]
    scores = jnp.where(weight > 0, moving.scores(lever, differentiable=True), 0)
    turn = factor.null_part(moving.combine(weight * scores, differentiable=True))
    return as_model(design, theta + (turn - lax.stop_gradient(turn)), model), objective
