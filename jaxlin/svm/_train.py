"""The optax sweep of an SVM over C."""

from functools import partial

import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin import losses
from jaxlin._core import checks
from jaxlin._core.compilation import solver
from jaxlin._core.data import Data, by_target, check_data, check_init, check_strength, shape_lanes
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._core.sharded import by_strength
from jaxlin._core.sparse import is_matrix_free
from jaxlin._shared.training import DEFAULT_STEPS, DEFAULT_TOL, LinearLane, Recipe, check_recipe
from jaxlin._solvers import quasi_newton
from jaxlin._solvers.derivatives import refuse_derivative
from jaxlin._solvers.lagrangian import Problem
from jaxlin._solvers.quasi_newton import Point, Trained
from jaxlin._solvers.svm_lanes import Goal, Options, Task
from jaxlin._solvers.svm_sweep import by_default, sweep
from jaxlin._solvers.whitening import Whitening
from jaxlin.svm._objective import Loss, is_squared

# Another optimizer's model is judged against duals from the default recipe, which gets this many
# steps to bring them within this share of the tolerance.
DUAL_STEPS = 200
DUAL_SHARE = 0.2


@on_mesh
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


@solver(0, 1)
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
    def by_recipe(
        problem: Problem,
        whitening: Whitening,
        start: Point,
        goal: Goal,
        wanted: Array,
    ) -> tuple[Trained, Array]:
        costs, loss = (
            problem.cost * problem.weight,
            losses.squared_hinge if options.squared else losses.hinge,
        )
        unit = costs.sum() * (2 if options.squared else 1)
        run = LinearLane(problem.design, problem.y, costs, 0.5, loss, whitening, 1.0, unit).train(
            start.theta, recipe, key
        )
        judge = quasi_newton.train(
            problem,
            whitening,
            start._replace(theta=run.params),
            Goal(DUAL_SHARE * goal.tol, DUAL_STEPS),
            wanted,
        )
        return Trained(judge.end._replace(theta=run.params), run.steps, run.history), run.diverged

    custom = (
        recipe.optimizer is not None or recipe.batch_size is not None or not recipe.precondition
    )
    targets, goal = by_target(data, labels=True), Goal(tol, recipe.steps, history=recipe.steps)

    def train_target(y: Array, weight: Array, valid: Array, start: Linear | None) -> Fit:
        task = Task(targets.X, y, weight, valid)
        train_grid = partial(sweep, by_recipe if custom else by_default, options, task, goal=goal)
        return by_strength(train_grid, targets.X, C.reshape(-1), start)

    # Targets go together, sharing each product, unless each needs long vectors or a d×d matrix.
    in_turn = is_matrix_free(data.X) or targets.weight.ndim == 2
    return shape_lanes(targets.map(train_target, start, at_once=1 if in_turn else None), data, C)
