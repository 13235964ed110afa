"""optax's L-BFGS as the direction of a joint problem's lane, in whitened coordinates."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._arrays.lazy import optax
from jaxlin._engine.joint.descent import Method, State, minimise
from jaxlin._engine.joint.problem import Problem
from jaxlin._engine.joint.search import begin
from jaxlin._engine.linear.whitening import Whitening
from jaxlin._engine.problem import Goal
from jaxlin._engine.solvers.quasi_newton import EASY, GROWTH, LEAST_STEPS, MEMORY, SHRINK

PATIENCE = 200


class _Memory(NamedTuple):
    lbfgs: optax.ScaleByLBFGSState
    move: Array
    """The last direction, in the whitened coordinates."""


def train(problem: Problem, whitening: Whitening, theta: Array, goal: Goal, steps: int) -> State:
    """One lane from `theta`, with a history of length `steps`."""
    lbfgs = optax.scale_by_lbfgs(MEMORY)

    def direction(problem: Problem, state: State) -> tuple[Array, _Memory]:
        white, old = whitening.slope(state.measure.gradient), state.memory
        # Only the last step counts, so it is measured from zero.
        last = old.lbfgs._replace(params=jnp.zeros_like(white))
        uphill, new = lbfgs.update(white, last, state.length * old.move)
        move = -jnp.where(jnp.sum(uphill * white) > 0, uphill, white)
        return problem.level(whitening.step(move)), _Memory(new, move)

    def growth(state: State) -> Any:
        return jnp.clip(EASY / state.inner.astype(theta.dtype), SHRINK, GROWTH)

    multiplier, stiffness = None, jnp.ones((), theta.dtype)
    if problem.has_kinks:
        multiplier = jnp.zeros((len(theta), len(problem.share)), theta.dtype)
        stiffness = problem.first_stiffness
    still = jnp.zeros_like(whitening.slope(theta))
    return minimise(
        Method(direction, growth, LEAST_STEPS, PATIENCE),
        problem,
        goal,
        begin(problem, theta, multiplier, stiffness),
        _Memory(lbfgs.init(still), still),
        jnp.zeros(steps, theta.dtype),
    )
