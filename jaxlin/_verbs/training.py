"""optax sweeps: over a user's own objective, and the parts that both linear families share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from jaxlin._arrays import checks
from jaxlin._arrays.lazy import optax
from jaxlin._arrays.precision import along, inner
from jaxlin._arrays.running import compiled
from jaxlin._arrays.sharded import pick_rows
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.data import check_weight
from jaxlin._core.design import Design
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status, first_status, void_unless, warn_on_failure
from jaxlin._engine import optax_loop
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.linear.whitening import Whitening
from jaxlin._engine.optimizers import adapted

DEFAULT_TOL = 1e-3
DEFAULT_STEPS = 1000
# Minibatch training in whitened coordinates, where the loss has a curvature of about 1.
MINIBATCH_RATE = 0.05
MOMENTUM = 0.9
# Nothing is known of a user's own coordinates, so they get Adam at a usual rate.
ADAM_RATE = 1e-2
# Another optimizer's classifier is judged against duals from the default recipe, which gets this
# many steps to bring them within this share of the tolerance.
DUAL_STEPS = 200
DUAL_SHARE = 0.2


@dataclass(frozen=True)
class Recipe:
    """How to train. It is static: each new one compiles."""

    optimizer: optax.GradientTransformation | None
    steps: int
    batch_size: int | None
    precondition: bool

    @property
    def is_default(self) -> bool:
        return self.optimizer is None and self.batch_size is None and self.precondition

    def choose_optimizer(self, coordinates: int) -> optax.GradientTransformation:
        if self.optimizer is not None:
            return adapted(self.optimizer)
        if self.batch_size is None:
            return optax.lbfgs()
        if not self.precondition:
            return optax.adam(optax.cosine_decay_schedule(ADAM_RATE, self.steps))
        # A whitened minibatch gradient has about this squared length, of which 1 is signal.
        noise = 1 + coordinates / self.batch_size
        schedule = optax.cosine_decay_schedule(MINIBATCH_RATE / noise, self.steps)
        sgd = optax.sgd(schedule, momentum=MOMENTUM, nesterov=True)
        return optax.chain(optax.clip_by_global_norm(4 * noise**0.5), sgd)


def check_recipe(
    optimizer: Any, steps: Any, batch_size: Any, key: Any, precondition: Any, rows: int
) -> tuple[Recipe, Array | None]:
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optimizer.gradient_transformation()
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer is {optimizer!r}; pass one such as `optax.adam(1e-2)`.")
    if batch_size is not None:
        batch_size = checks.count("batch_size", batch_size)
        key = jax.random.key(0) if key is None else key
        if not isinstance(key, Array | np.ndarray):
            raise TypeError(f"key is {key!r}; pass `jax.random.key(seed)`.")
    elif key is not None:
        raise ValueError("key only draws minibatches; pass batch_size too, or leave key out.")
    batch_size = None if batch_size is None or batch_size >= rows else batch_size
    steps, precondition = checks.count("steps", steps), checks.flag("precondition", precondition)
    return Recipe(optimizer, steps, batch_size, precondition), key


class LinearLane(NamedTuple):
    """The objective `Σ weight · loss(scores, y) + penalty · ‖w‖²` of one lane.

    For a joint loss, `y` and `theta` have the classes on a first axis.
    """

    design: Design
    y: Array
    weight: Array
    penalty: Array | float
    loss: Callable[[Array, Array], Array]
    whitening: Whitening
    length: Array | float
    """The size of the scores that a unit step in the whitened coordinates should give."""
    unit: Array
    """The objective is divided by this, which makes its curvature about 1 there."""

    def objective(self, theta: Array, batch: Array | None) -> Array:
        design, y, weight = self.design, self.y, self.weight
        if batch is not None and isinstance(design.X, SparseMatrix):
            weight = weight * jnp.bincount(batch, length=len(weight)) * (len(weight) / len(batch))
        elif batch is not None:
            design, y = replace(design, X=pick_rows(design.X, batch)), y[..., batch]
            weight = weight[batch] * (len(weight) / len(batch))
        scores = jnp.where(along(weight, y) > 0, design.scores(theta, differentiable=True), y)
        penalty = self.penalty * jnp.sum(along(design.penalty, theta) * theta**2)
        return inner(self.loss(scores, y), weight) + penalty

    def first_params(self, theta: Array, recipe: Recipe) -> Array | Linear:
        """What the optimizer sees at the start of a run from `theta`."""
        if recipe.precondition:
            return jnp.zeros(theta.shape[:-1] + self.whitening.scale.shape, theta.dtype)
        return self.design.to_model(theta)

    def to_theta(self, start: Array, recipe: Recipe, params: Any) -> Array:
        if recipe.precondition:
            return start + self.length * self.whitening.step(params)
        return self.design.extend(params.w, params.b + inner(params.w, self.design.shift))

    def train(
        self,
        theta: Array,
        recipe: Recipe,
        key: Array | None,
        is_enough: Callable[[Array, Array], Array] | None = None,
    ) -> optax_loop.Run:
        """Run `recipe` from `theta`. The result holds a `theta`, and true objectives.

        `is_enough` takes the true objective, and its gradient in the whitened coordinates.
        """
        unit = self.unit if recipe.precondition else 1.0

        def stop(value: Array, gradient: Any) -> Array:
            assert is_enough is not None
            if recipe.precondition:
                return is_enough(value * unit, gradient * unit / self.length)
            by_theta = self.design.extend(gradient.w - gradient.b * self.design.shift, gradient.b)
            return is_enough(value, self.whitening.slope(by_theta))

        to_theta = partial(self.to_theta, theta, recipe)
        run = optax_loop.run(
            lambda params, batch: self.objective(to_theta(params), batch) / unit,
            self.first_params(theta, recipe),
            recipe.choose_optimizer(len(self.whitening.scale)),
            recipe.steps,
            rows=len(self.weight),
            batch_size=recipe.batch_size,
            key=key,
            is_enough=is_enough and stop,
        )
        return run._replace(
            params=to_theta(run.params), objective=run.objective * unit, history=run.history * unit
        )


def train(
    objective: Callable[..., Array],
    init: PyTree,
    X: PyTree,
    y: PyTree,
    strengths: Float[ArrayLike, "*K"],
    *,
    sample_weight: Float[ArrayLike, " n"] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = DEFAULT_STEPS,
    batch_size: int | None = None,
    key: Array | None = None,
) -> Fit:
    """Minimise `objective(params, X, y, strength)` from `init`, for all `strengths` in one run.

    `init` is any pytree of floats, and `X` and `y` are pytrees whose leaves have a row for each
    example. `sample_weight`, if given, reaches `objective` as a keyword. With `batch_size`, the
    objective sees random rows, so it should average over them. The default optimizer is L-BFGS,
    or Adam on minibatches. Nothing bounds the distance from the optimum: `gap` is infinite, and a
    healthy lane's status is `NO_BOUND`.
    """
    if not callable(objective):
        raise TypeError("objective is not callable; pass a function of (params, X, y, strength).")
    init = jax.tree.map(_parameter, init)
    X, y = _rows("X", X), _rows("y", y)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves((X, y))}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(f"X and y have leading axes {lengths}; give each a row for every example.")
    (rows,) = lengths.pop()
    dtype = jnp.result_type(*jax.tree.leaves(init))
    grid = checks.numeric("strengths", strengths)
    if grid.ndim > 1 or grid.size == 0:
        raise ValueError(f"strengths has shape {grid.shape}; pass a number or a 1-D grid.")
    checks.require_finite("strengths", grid, dtype, None)
    keywords = {}
    if sample_weight is not None:
        shape = (rows, *np.shape(sample_weight)[1:])
        keywords["sample_weight"] = check_weight(sample_weight, shape, dtype)
    recipe, key = check_recipe(optimizer, steps, batch_size, key, False, rows)
    fit = _sweep(objective, recipe, init, (X, y, keywords), checks.cast(grid, dtype), key)
    warn_on_failure(fit.status, fit.gap, "train")
    return fit


def _parameter(leaf: Any) -> checks.Values:
    values = checks.numeric("init", leaf)
    checks.require_finite("init", values, checks.float_type(values), None)
    return checks.cast(values, checks.float_type(values))


def _rows(name: str, tree: Any) -> Any:
    def check(leaf: Any) -> checks.Values:
        values = checks.numeric(name, leaf)
        checks.require_finite(name, values, checks.float_type(values), None)
        if values.ndim and values.dtype.itemsize == 8:
            checks.require_faithful_cast(name, values, checks.float_type(values))
        return values

    def is_table(node: Any) -> bool:
        return isinstance(node, list) and all(np.isscalar(cell) for cell in jax.tree.leaves(node))

    return jax.tree.map(check, tree, is_leaf=is_table)


@compiled(0, 1)
def _sweep(
    objective: Callable[..., Array],
    recipe: Recipe,
    init: Any,
    data: Any,
    grid: Array,
    key: Array | None,
) -> Fit:
    def lane(init: Any, data: Any, key: Array | None, strength: Array) -> Fit:
        def value(params: Any, batch: Array | None) -> Array:
            X, y, keywords = data if batch is None else jax.tree.map(lambda leaf: leaf[batch], data)
            result = jnp.asarray(objective(params, X, y, strength, **keywords))
            if result.shape:
                raise ValueError(f"objective returned shape {result.shape}; return a scalar.")
            return result

        rows, optimizer = len(jax.tree.leaves(data)[0]), recipe.choose_optimizer(0)
        run = optax_loop.run(
            value, init, optimizer, recipe.steps, rows=rows, batch_size=recipe.batch_size, key=key
        )
        status = first_status((run.diverged, Status.DIVERGED), otherwise=Status.NO_BOUND)
        gap = jnp.full_like(run.objective, jnp.inf)
        fit = Fit(run.params, strength, run.objective, gap, status, run.steps, history=run.history)
        return void_unless(jnp.isfinite(run.objective), fit)

    advice = "Use `svm.fit` or `ridge.fit`, whose derivatives are the optimum's."
    lanes = jax.vmap(lane, (None, None, None, 0)) if grid.ndim else lane
    return refuse_derivative(lanes, advice, init, data, key, grid)
