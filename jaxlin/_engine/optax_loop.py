"""One lane of an optax run, with any optimizer, on all rows or on minibatches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._arrays.control import select_lanes, while_loop
from jaxlin._arrays.lazy import optax

# A run that ends this many times above its best objective and its start has diverged.
BLOW_UP = 10.0

Objective = Callable[[Any, Array | None], Array]
"""From parameters and the rows of a minibatch, or None for all rows, to a scalar."""


class Run(NamedTuple):
    params: Any
    """The best seen; with minibatches, whose objectives are estimates, the last or the first."""
    objective: Array
    history: Array
    steps: Array
    diverged: Array


class _Loop(NamedTuple):
    params: Any
    state: optax.OptState
    best: Any
    least: Array
    history: Array
    steps: Array
    done: Array


def advance(
    objective: Callable[[Any], Array],
    optimizer: optax.GradientTransformation,
    params: Any,
    state: optax.OptState,
) -> tuple[Any, optax.OptState, Array]:
    """One step. Returns the new parameters and state, and the objective before it."""
    return _advance(objective, optimizer, params, state)[:3]


def _advance(
    objective: Callable[[Any], Array],
    optimizer: optax.GradientTransformation,
    params: Any,
    state: optax.OptState,
) -> tuple[Any, optax.OptState, Array, Any]:
    value, grad = jax.value_and_grad(objective)(params)
    updates, new_state = optax.with_extra_args_support(optimizer).update(
        grad, state, params, value=value, grad=grad, value_fn=objective
    )
    # A line search's state can start in one float type and go on in another.
    state = jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), new_state, state)
    return optax.apply_updates(params, updates), state, value, grad


def run(
    objective: Objective,
    params: Any,
    optimizer: optax.GradientTransformation,
    steps: int,
    *,
    rows: int,
    batch_size: int | None,
    key: Array | None,
    is_enough: Callable[[Array, Any], Array] | None = None,
) -> Run:
    """Take `steps` steps, or stop once `is_enough(objective, gradient)` or steps gain nothing."""
    start = objective(params, None)

    def step(loop: _Loop) -> _Loop:
        batch = None
        if key is not None and batch_size is not None:
            batch = jax.random.randint(jax.random.fold_in(key, loop.steps), (batch_size,), 0, rows)

        params, state, value, grad = _advance(
            lambda params: objective(params, batch), optimizer, loop.params, loop.state
        )
        better = (value < loop.least) & (batch is None)
        stalled = (value >= loop.least) & (loop.steps > 1)
        return _Loop(
            params,
            state,
            select_lanes(better, loop.params, loop.best),
            jnp.where(better, value, loop.least),
            loop.history.at[loop.steps].set(value),
            loop.steps + 1,
            loop.done if is_enough is None else stalled | is_enough(value, grad),
        )

    history = jnp.zeros(steps + 1, start.dtype)
    last = while_loop(
        lambda loop: (loop.steps < steps) & ~loop.done,
        step,
        _Loop(
            params, optimizer.init(params), params, start, history, jnp.int32(0), jnp.array(False)
        ),
    )
    end = objective(last.params, None)
    # Entry t becomes the objective after step t, and the last one fills the steps not taken.
    history = jnp.where(jnp.arange(steps + 1) < last.steps, last.history, end)[1:]
    diverged = ~(end - start <= BLOW_UP * abs(last.least))
    better = end < last.least
    least = jnp.where(better, end, last.least)
    return Run(select_lanes(better, last.params, last.best), least, history, last.steps, diverged)
