"""The optax sweep of an SVM over C."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin import losses
from jaxlin._core import checks
from jaxlin._core.data import Data, by_target, check_data, check_init, check_strength, shape_lanes
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._shared.training import DEFAULT_STEPS, DEFAULT_TOL, LinearLane, Recipe, check_recipe
from jaxlin._solvers import quasi_newton
from jaxlin._solvers.certificate import certify
from jaxlin._solvers.derivatives import refuse_derivative
from jaxlin._solvers.lagrangian import Problem
from jaxlin._solvers.svm_lanes import balanced, prepare, report
from jaxlin._solvers.whitening import Whitening, whiten
from jaxlin.svm._fit import Options
from jaxlin.svm._objective import Loss, is_squared

# Another optimizer's model is judged against duals from the default recipe, which gets this many
# steps to bring them within this share of the tolerance.
DUAL_STEPS = 200
DUAL_SHARE = 0.2


def train(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    loss: Loss = "hinge",
    optimizer: optax.GradientTransformation | None = None,
    steps: int = DEFAULT_STEPS,
    tol: float = DEFAULT_TOL,
    init: Linear | Fit | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
    precondition: bool = True,
) -> Fit:
    """Minimise `svm.objective` with optax, for every `C` in one vmapped run.

    `C` weighs the mean loss, so it is `n` times scikit-learn's. The default recipe needs no
    learning rate and no scaled data, and stops each lane once its gap is within `tol`.

    Your own `optimizer` takes all `steps`, on the centred and whitened problem unless
    `precondition=False`, and its best iterate is returned. `batch_size` and `key` draw minibatches.
    """
    data = check_data(X, y, sample_weight, labels=True)
    strength = check_strength("C", C, data.X.dtype, zero_allowed=False)
    options = Options(checks.flag("fit_intercept", fit_intercept), is_squared(loss))
    recipe, key = check_recipe(optimizer, steps, batch_size, key, precondition, len(data.X))
    start = None if init is None else check_init(init, data, strength)
    target = checks.tolerance(tol, data.X.dtype, DEFAULT_TOL)
    result = _guarded(options, recipe, data, strength, start, target, key)
    warn_on_failure(result.status, result.gap, "svm.train")
    return result


@partial(jax.jit, static_argnums=(0, 1))
def _guarded(options: Options, recipe: Recipe, *arguments: object) -> Fit:
    advice = "Use `svm.fit`, whose derivative is the optimum's."
    return refuse_derivative(partial(_sweep, options, recipe), advice, *arguments)


def _sweep(
    options: Options,
    recipe: Recipe,
    data: Data,
    C: Array,
    start: Linear | None,
    tol: Array,
    key: Array | None,
) -> Fit:
    targets, grid = by_target(data, labels=True), C.reshape(-1)
    by_default = recipe.optimizer is None and recipe.batch_size is None and recipe.precondition

    def train_target(y: Array, weight: Array, valid: Array, start: Linear | None) -> Fit:
        setup = prepare(y, weight, valid, grid, intercept=options.intercept)
        design = describe(targets.X, setup.weight, intercept=options.intercept)
        whitening = whiten(design, setup.weight, 1 / (setup.costs * setup.weight.sum()))

        def train_lane(
            cost: Array, scale: Array, theta: Array, wanted: Array
        ) -> tuple[quasi_newton.Trained, Array]:
            problem = Problem(design, y, setup.weight, cost, options.squared)
            white = Whitening(whitening.basis, scale)
            if by_default:
                return quasi_newton.train(
                    problem, white, theta, tol, recipe.steps, wanted
                ), jnp.array(False)
            costs = cost * setup.weight
            loss = losses.squared_hinge if options.squared else losses.hinge
            unit = costs.sum() * (2 if options.squared else 1)
            run = LinearLane(design, y, costs, 0.5, loss, white, 1.0, unit).train(
                theta, recipe, key
            )
            judge = quasi_newton.train(
                problem, white, run.params, DUAL_SHARE * tol, DUAL_STEPS, wanted
            )
            return quasi_newton.Trained(
                run.params, judge.share, run.steps, run.history
            ), run.diverged

        theta = (
            jnp.zeros((len(grid), design.width), y.dtype)
            if start is None
            else design.from_model(start)
        )
        lanes, diverged = jax.vmap(train_lane)(setup.costs, whitening.scale, theta, setup.open)
        model = design.to_model(lanes.theta)
        dual = setup.costs[:, None] * setup.weight[None] * lanes.share
        dual = balanced(y, dual) if options.intercept else dual
        proof = certify(design, y, setup.weight, setup.costs, model, dual, options.squared)
        return report(
            setup,
            grid,
            model,
            dual,
            proof.objective,
            proof.gap,
            lanes.steps,
            tol,
            exhausted=lanes.steps >= recipe.steps,
            diverged=diverged,
            history=lanes.history,
        )

    return shape_lanes(targets.map(train_target, start), data, C)
