"""The optax sweep of ridge over alpha."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin import losses
from jaxlin._arrays import checks
from jaxlin._arrays.precision import divide, epsilon, inner
from jaxlin._arrays.running import compiled
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import Data, by_target, check_data, check_init, check_strength, shape_lanes
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status, warn_on_failure
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.linear.whitening import Whitening, whiten
from jaxlin._engine.ridge import least_squares
from jaxlin._engine.ridge.corrections import objective_floor
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.system import make_system
from jaxlin._verbs.training import DEFAULT_STEPS, DEFAULT_TOL, LinearLane, Recipe, check_recipe
from jaxlin.ridge._fit import MAX_STEPS, report, usable_alpha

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
    data = check_data(X, y, sample_weight, labels=False)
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
    targets, grid, eps = by_target(data, labels=False), usable_alpha(alpha), epsilon(tol.dtype)
    stops_early = recipe.optimizer is None and recipe.batch_size is None
    if stops_early and recipe.precondition and not is_matrix_free(data.X):
        recipe = replace(recipe, optimizer=optax.sgd(1.0))

    def train_target(
        y: Array, weight: Array, _: Array, start: Linear | None
    ) -> tuple[Solution, Array, Array]:
        system = make_system(targets.X, weight, grid, intercept=intercept)
        optimum = least_squares.solve_all(system, y[None], jnp.int32(MAX_STEPS))
        optimum = jax.tree.map(lambda leaf: leaf[:, 0], optimum)
        design, total, gram = (
            system.design,
            weight.sum(),
            system.gram if system.rows is None else None,
        )
        whitening = whiten(design, weight, grid / total, exact=True, gram=gram)
        y, floor = jnp.where(weight > 0, y, 0), objective_floor(y[None], weight)[0]
        level = inner(y, weight) / total * intercept
        centred = jnp.where(weight > 0, y - level, 0)
        spread = inner(centred**2, weight)
        length = jnp.sqrt(jnp.where(spread > 0, spread / total, 1))

        def train_lane(
            strength: Array, scale: Array, theta: Array, optimum: Solution
        ) -> tuple[Solution, Array, Array]:
            white, unit = Whitening(whitening.basis, scale), 2 * total * length**2
            lane = LinearLane(
                design, centred, weight, strength, losses.squared_error, white, length, unit
            )
            reference = jnp.maximum(optimum.objective, floor)
            enough = optimum.objective + GAP_SHARE * tol * reference
            run = lane.train(theta, recipe, key, enough if stops_early else -jnp.inf)
            model = design.to_model(run.params, level)
            theta = design.from_model(model, level)
            objective = lane.objective(theta, None)
            # The objective is quadratic, so its excess is that of the difference of the models.
            # Computed so, it does not cancel.
            difference = theta - design.from_model(optimum.model, level)
            apart = lane._replace(y=0 * y).objective(difference, None)
            excess = (jnp.sqrt(apart * (1 + 64 * eps)) + jnp.sqrt(optimum.gap * reference)) ** 2
            gap = jnp.minimum(
                jnp.nan_to_num(divide(excess, jnp.maximum(objective, floor)), nan=1), 1
            )
            return Solution(model, objective, gap, run.steps, None, None), run.history, run.diverged

        theta = (
            jnp.zeros((len(grid), design.width), y.dtype)
            if start is None
            else design.from_model(start, level)
        )
        return jax.vmap(train_lane)(grid, whitening.scale, theta, optimum)

    at_once = 1 if targets.weight.ndim == 2 else None
    solution, history, diverged = targets.map(train_target, start, at_once=at_once)
    fit = report(solution, targets, alpha, tol, solution.steps >= recipe.steps, history=history)
    failed = diverged & ~fit.converged & (fit.status != Status.INVALID_INPUT.value)
    return shape_lanes(
        replace(fit, status=jnp.where(failed, Status.DIVERGED.value, fit.status)), data, alpha
    )
