"""The optax sweep of ridge over alpha."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin import losses
from jaxlin._arrays import checks
from jaxlin._arrays.lazy import optax
from jaxlin._arrays.precision import divide, least_gap
from jaxlin._arrays.running import compiled
from jaxlin._core.data import Data, by_target, check_data, check_init, check_strength, shape_lanes
from jaxlin._core.design import describe
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status, warn_on_failure
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.linear.iterative import least_curvature
from jaxlin._engine.linear.whitening import Whitening
from jaxlin._engine.optax_loop import Run
from jaxlin._engine.ridge.gradient_gap import Curvature, is_factorised
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.system import centre
from jaxlin._verbs.training import DEFAULT_STEPS, DEFAULT_TOL, LinearLane, Recipe, check_recipe
from jaxlin.penalty import Penalty, refuse_selection
from jaxlin.ridge._fit import report, usable_alpha, usable_scale

# The default recipe stops within this share of the tolerance, which leaves room for rounding.
GAP_SHARE = 0.1


@on_mesh
def train(
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    alpha: Float[ArrayLike, "*K"] = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = DEFAULT_STEPS,
    tol: float = DEFAULT_TOL,
    init: Linear | Fit | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
    precondition: bool = True,
) -> Fit:
    """Minimise `ridge.objective` with optax, for every `alpha` in one vmapped run.

    Whitening makes this objective's Hessian the identity, so the default recipe is gradient
    descent with steps of 1, and it stops once the gap is within `tol`.

    Your own `optimizer` takes all `steps`, on the centred and whitened problem unless
    `precondition=False`, and its best iterate is returned. `batch_size` and `key` draw minibatches.
    """
    data = check_data(X, y, sample_weight, labels=False, penalty=penalty, zero_scale=True)
    refuse_selection(data.penalty, "ridge.train", "Use `ridge.fit`, whose zeros are exact.")
    strength = check_strength("alpha", alpha, data.X.dtype, zero_allowed=True)
    recipe, key = check_recipe(optimizer, steps, batch_size, key, precondition, len(data.X))
    start = None if init is None else check_init(init, data, strength)
    target = checks.tolerance(tol, data.X.dtype, DEFAULT_TOL)
    result = _guarded(
        checks.flag("fit_intercept", fit_intercept), recipe, data, strength, start, target, key
    )
    warn_on_failure(result.status, result.gap, "ridge.train")
    return result


@compiled(0, 1)
def _guarded(intercept: bool, recipe: Recipe, *arguments: object) -> Fit:
    advice = "Use `ridge.fit`, whose derivative is the optimum's."
    return refuse_derivative(partial(_sweep, intercept, recipe), advice, *arguments)


def _sweep(
    intercept: bool,
    recipe: Recipe,
    data: Data,
    alpha: Array,
    start: Linear | None,
    tol: Array,
    key: Array | None,
) -> Fit:
    targets, scales = usable_scale(by_target(data, labels=False), data.penalty)
    grid = usable_alpha(alpha)
    stops_early = recipe.optimizer is None and recipe.batch_size is None
    if stops_early and recipe.precondition and is_factorised(data.X, scales):
        recipe = replace(recipe, optimizer=optax.sgd(1.0))

    def train_target(
        y: Array, weight: Array, _: Array, start: Linear | None
    ) -> tuple[Solution, Array, Array]:
        design = replace(describe(targets.X, weight, intercept=intercept), scale=scales)
        curvature, total = Curvature.of(design, weight, grid), weight.sum()
        centred, level, spread, floor = (
            part[0] for part in centre(y[None], weight, intercept=intercept)
        )
        whitening, length = curvature.whitening, jnp.sqrt(jnp.where(spread > 0, spread / total, 1))

        def train_lane(strength: Array, scale: Array, theta: Array) -> tuple[Linear, Array, Run]:
            white, unit = Whitening(whitening.basis, scale), 2 * total * length**2
            lane = LinearLane(
                design, centred, weight, strength, losses.squared_error, white, length, unit
            )
            # Where scaling is all the whitening does, only the penalty bounds the curvature.
            least = (
                total
                if white.basis is not None
                else scale**2 * least_curvature(design, weight, strength[None])[0]
            )

            def is_enough(objective: Array, slope: Array) -> Array:
                return jnp.sum(slope**2 / (4 * least)) <= GAP_SHARE * tol * jnp.maximum(
                    objective, floor
                )

            run = lane.train(theta, recipe, key, is_enough if stops_early else None)
            model = design.to_model(run.params, level)
            return model, lane.objective(design.from_model(model, level), None), run

        theta = (
            jnp.zeros((len(grid), design.width), y.dtype)
            if start is None
            else design.from_model(start, level)
        )
        model, objective, run = jax.vmap(train_lane)(grid, whitening.scale, theta)
        excess = curvature.excess(design.from_model(model, level), centred)
        gap = divide(excess, jnp.maximum(objective, floor)) + least_gap(y.dtype)
        gap = jnp.where(gap <= 1, gap, 1)
        return Solution(model, objective, gap, run.steps, None, gap >= 0), run.history, run.diverged

    at_once = 1 if targets.weight.ndim == 2 else None
    solution, history, diverged = targets.map(train_target, start, at_once=at_once)
    fit = report(solution, targets, alpha, tol, solution.steps >= recipe.steps, history=history)
    failed = diverged & ~fit.converged & (fit.status < Status.INVALID_INPUT.value)
    return shape_lanes(
        replace(fit, status=jnp.where(failed, Status.DIVERGED.value, fit.status)), data, alpha
    )
