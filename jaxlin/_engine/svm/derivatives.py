"""The optimality conditions of an SVM, lane by lane.

For the hinge, rows inside the margin pull with their full cost, and rows whose dual is strictly
between its bounds are constraints that keep them on the margin. The squared hinge is a ridge
problem on the rows inside the margin.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.precision import epsilon
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import tame
from jaxlin._core.design import Design, describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status
from jaxlin._engine.derivatives import Rule, gated, map_lanes, optimum, refined, with_derivative_of
from jaxlin._engine.linear import gram
from jaxlin._engine.linear.factor import factorise
from jaxlin._engine.linear.kernel import Kernel, is_wide, make_kernel
from jaxlin._engine.linear.systems import Saddle, solve_tall_constraints
from jaxlin._engine.ridge import derivatives as ridge_derivatives
from jaxlin._engine.ridge.system import make_system, wide_system
from jaxlin._engine.svm.lagrangian import bias_interval
from jaxlin._engine.svm.lanes import Options, Task, prepare
from jaxlin._engine.svm.schedule import exact_solver


class _Inputs(NamedTuple):
    X: Matrix
    costs: Array


class _Constants(NamedTuple):
    design: Design
    y: Array
    inside: Array
    on_margin: Array
    weight: Array
    """The costs of the rows on the margin, which share a dual in that proportion."""
    kernel: Kernel | None


def _lagrangian(unknowns: Saddle, inputs: _Inputs, constants: _Constants) -> Array:
    theta, beta, y = unknowns.theta[0, 0], unknowns.beta[0, 0], constants.y
    scores = replace(constants.design, X=inputs.X).scores(theta, differentiable=True)
    residual = jnp.where(constants.inside | constants.on_margin, y - scores, 0)
    pull = jnp.where(constants.on_margin, beta, y * inputs.costs)
    return jnp.sum(theta[: constants.design.features] ** 2) / 2 + jnp.sum(pull * residual)


def _solve(constants: _Constants, product: Any, wanted: Saddle) -> Saddle:
    design, weight = constants.design, constants.weight
    zero = jnp.zeros((), weight.dtype)
    if constants.kernel is not None or is_matrix_free(design.X):
        system = wide_system(design, weight, zero[None], constants.kernel)
        solution = ridge_derivatives.solve_wide(
            ridge_derivatives.Constants(design, system.rows, system.factor_at(zero)),
            product,
            wanted,
        )
    else:
        factor = factorise(gram.column_gram(design, weight, few_rows=True), zero, many=False)
        solution = refined(
            lambda b: solve_tall_constraints(design, weight, factor, b.theta, -b.beta),
            product,
            wanted,
            factor.error,
        )
    unconstrained = Saddle(design.penalised[None, None] * wanted.theta, jnp.zeros_like(wanted.beta))
    return jax.tree.map(
        lambda a, b: jnp.where(constants.on_margin.any(), a, b), solution, unconstrained
    )


_HINGE = Rule(_lagrangian, _solve, _lagrangian)


def _shared_kernel(X: Matrix, weight: Array, *, intercept: bool) -> tuple[Design, Kernel] | None:
    """For wide data, what the derivatives of all lanes share with the solver."""
    if not is_wide(X) or is_matrix_free(X):
        return None
    design = describe(X, weight, intercept=intercept)
    return design, make_kernel(design, weight)


def _attach_hinge(
    shared: tuple[Design, Kernel] | None,
    X: Matrix,
    y: Array,
    costs: Array,
    model: Linear,
    objective: Array,
    dual: Array,
    *,
    intercept: bool,
) -> tuple[Linear, Array, Array]:
    """Make the model, the objective and the duals differentiable functions of `X` and `costs`."""
    fixed_X, fixed_costs = lax.stop_gradient((X, costs))
    at_bound = dual >= fixed_costs * (1 - 8 * epsilon(dual.dtype))
    on_margin = (dual > 0) & ~at_bound
    # With no row on the margin any one row will do: the solve's answer is not used.
    held = jnp.where(on_margin.any(), on_margin, jnp.arange(len(y)) == jnp.argmax(fixed_costs))
    weight = jnp.where(held, fixed_costs / fixed_costs.max(), 0)
    design, kernel = shared or (describe(fixed_X, weight, intercept=intercept), None)
    shortfall = 1 - y * design.scores(design.from_model(model))
    inside = jnp.where(fixed_costs > 0, at_bound, (shortfall > 0) & jnp.isfinite(shortfall))
    start = Saddle(
        design.from_model(model)[None, None], jnp.where(on_margin, y * dual, 0)[None, None]
    )
    constants = _Constants(design, y, inside, on_margin, weight, kernel)
    unknowns, objective = optimum(_HINGE, start, objective, _Inputs(X, costs), constants)
    theta = unknowns.theta[0, 0]
    if intercept:
        moving = 1 - y * replace(design, X=X).scores(theta, differentiable=True)
        low, high = bias_interval(y, fixed_costs, moving, inside)
        theta = theta.at[-1].add(jnp.where(on_margin.any(), 0, (low + high) / 2))
    duals = jnp.where(on_margin, y * unknowns.beta[0, 0], jnp.where(inside, costs, 0))
    return (
        ridge_derivatives.as_model(design, theta, model),
        objective,
        with_derivative_of(duals, dual),
    )


def _attach_squared_hinge(
    X: Matrix,
    y: Array,
    costs: Array,
    model: Linear,
    objective: Array,
    dual: Array,
    *,
    intercept: bool,
) -> tuple[Linear, Array, Array]:
    fixed_X, half = lax.stop_gradient(X), jnp.full(1, 0.5, X.dtype)
    active = jnp.where(costs > 0, dual > 0, y * model(fixed_X) < 1)
    weight = jnp.where(active, costs, 0)
    system = make_system(fixed_X, lax.stop_gradient(weight), half, intercept=intercept)
    lane, value = ridge_derivatives.attach(
        Linear(model.w[None, None], model.b[None, None]),
        objective[None, None],
        None if system.rows is None else (y * dual)[None, None],
        ridge_derivatives.Inputs(X, y[None], weight, half),
        ridge_derivatives.Constants(system.design, system.rows, system.factor_at(half[0])),
    )
    model = lane[0, 0]
    return model, value[0, 0], with_derivative_of(2 * weight * tame(1 - y * model(X), weight), dual)


def differentiable_fit(options: Options, task: Task, C: Array, *rest: Any) -> Fit:
    """The exact solver's fit, with derivatives attached to each lane."""
    fixed: Any = lax.stop_gradient((task, C, *rest))
    fit = exact_solver(options, sharp=True)(*fixed)
    attach: Any = _attach_squared_hinge
    if not options.squared:
        weight = prepare(*fixed[:2], intercept=options.intercept).weight
        shared = _shared_kernel(fixed[0].X, weight, intercept=options.intercept)
        attach = partial(_attach_hinge, shared)
    (X, weight, C), y = gated(task.X, task.weight, C), lax.stop_gradient(task.y)

    def attach_lane(lane: tuple[Fit, Array]) -> Fit:
        fit, C = lane
        values = fit.model, fit.objective, fit.dual
        live = (fit.status != Status.ONE_CLASS.value) & jnp.isfinite(fit.objective)
        costs = jnp.where(live, C, 1) * weight / weight.sum()
        # A lane with no derivative is given a harmless problem: the zero model, inside the margin.
        zero = jnp.zeros((), C.dtype)
        harmless = Linear(zero, zero), 0.0, lax.stop_gradient(costs)
        stand_in = jax.tree.map(partial(jnp.where, live), values, harmless)
        attached = attach(X, y, costs, *stand_in, intercept=options.intercept)
        surrogate = jax.tree.map(lambda leaf: jnp.where(live, leaf, 0), attached)
        model, objective, dual = with_derivative_of(surrogate, values)
        strength = with_derivative_of(C, fit.strength)
        return replace(fit, model=model, objective=objective, dual=dual, strength=strength)

    return map_lanes(attach_lane, (fit, C))
