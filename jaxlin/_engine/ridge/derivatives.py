"""Ridge's solution with derivatives, which the Lagrangian gives one alpha at a time."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays import checks
from jaxlin._arrays.control import select_lanes
from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.model import Linear
from jaxlin._engine.derivatives import gated, map_lanes, optimum, with_derivative_of
from jaxlin._engine.linear.factor import by_lane
from jaxlin._engine.ridge.lagrangian import RULE, Constants, Inputs, Unknowns
from jaxlin._engine.ridge.least_squares import Solution
from jaxlin._engine.ridge.task import Task
from jaxlin._engine.ridge.trust import Differentiated


@jax.custom_jvp
def _is_differentiated(X: Array) -> Array:
    return jnp.zeros((), X.dtype)


_is_differentiated.defjvp(lambda X, _: (jnp.ones((), X[0].dtype), jnp.zeros((), X[0].dtype)))


def is_differentiated(X: Matrix) -> Array:
    """Whether some derivative is being taken by the entries of `X`."""
    if on_host() or isinstance(X, SparseMatrix):
        return xp.zeros((), bool)
    return _is_differentiated(jax.tree.leaves(X)[0]) > 0


def differentiable_solution(task: Task, wanted: Array, by_X: Array, *, weighted: bool) -> Solution:
    """`task.solve`, as a differentiable function of the task's data.

    A lane that has failed, and would have at the default tolerance too, has no derivative.
    """
    fixed = lax.stop_gradient(task)
    solver = Differentiated(**vars(fixed), by_X=by_X)
    system, centred = solver.first_system()
    solution = solver.solve_from(system, centred, wanted)
    tol = jnp.maximum(fixed.tol, checks.tolerance(None, task.alpha.dtype))
    live = wanted & solution.accurate & (solution.gap <= tol)
    X, y, weight, alpha = gated(task.X, task.y, task.weight, task.alpha)
    scale = None if task.scale is None else gated(task.X, task.scale)[1]
    shared = system.factor_from(fixed.alpha.min()) if alpha.ndim == 2 else None

    def attach(lane: tuple[Solution, Array, Array]) -> tuple[Linear, Array]:
        found, live, strength = jax.tree.map(lambda leaf: leaf[None], lane)
        # A lane with no derivative is given a harmless problem: no targets, and the zero model.
        values = found.model, found.extra, found.objective
        model, duals, objective = select_lanes(live, values, jax.tree.map(jnp.zeros_like, values))
        own, zero = lax.stop_gradient(strength), jax.tree.map(jnp.zeros_like, model)
        constants = Constants(
            replace(fixed, alpha=own),
            system.design,
            system.rows,
            system.factor_at(own[0]) if shared is None else shared,
            model,
            duals if system.quick else duals._replace(by_host=None),
            live,
        )
        inputs = Inputs(
            X, jnp.where(live.T, y, 0), weight if weighted else None, by_lane(strength), scale
        )
        start = Unknowns(model, duals.beta, by_lane(own) + zero.b, zero.b, zero)
        at, objective = optimum(RULE, start, objective, inputs, constants)
        moving = jax.tree.map(jnp.add, at.model, at.turn), objective
        attached = with_derivative_of(moving, (found.model, found.objective))
        return jax.tree.map(lambda leaf: leaf[0], attached)

    model, objective = map_lanes(attach, (solution, live, alpha))
    return solution._replace(model=model, objective=objective, extra=None)
