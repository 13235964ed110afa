"""The default way to train an SVM: optax's L-BFGS on the augmented Lagrangian, whitened.

A step costs two products with `X`, which all lanes share under `vmap`, and no lane holds a
matrix of its own. The smooth problems' duals give a gap as it goes, so each lane knows when to stop.
"""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxlin._core.precision import inner
from jaxlin._solvers import lagrangian
from jaxlin._solvers.lagrangian import Iterate, Problem
from jaxlin._solvers.whitening import Whitening

# A smooth problem counts as solved once a step gains this share of what new multipliers would...
SETTLED = 0.1
# ...and L-BFGS has had this many steps to learn its curvature.
LEAST_STEPS = 3
GROWTH = 3.0
# Stiffer problems take a first-order method more steps than the multipliers save.
MAX_STIFFNESS = 1e3
# The rows may use this share of the tolerance, and the whole estimated gap the second.
ROW_SHARE = 0.5
GAP_SHARE = 0.85


class Trained(NamedTuple):
    theta: Array
    share: Array
    steps: Array
    history: Array


class _Loop(NamedTuple):
    point: Iterate
    coordinates: Array
    share: Array
    """The dual shares that `dual_sum` stands for."""
    dual_sum: Array
    memory: optax.OptState
    progress: lagrangian.Progress
    age: Array
    steps: Array
    done: Array
    history: Array
    best: Array


def train(
    problem: Problem, whitening: Whitening, theta: Array, tol: Array, steps: int, wanted: Array
) -> Trained:
    """Run one lane from `theta` for at most `steps` steps, or none unless `wanted`."""
    design, lbfgs = problem.design, optax.scale_by_lbfgs()

    def step(loop: _Loop) -> _Loop:
        point, progress = loop.point, loop.progress
        share = problem.clip(point.trial)
        dual_sum = loop.dual_sum + design.combine((share - loop.share) * problem.weight * problem.y)
        slope = lagrangian.gradient(problem, point.theta, dual_sum)
        gap = progress.mismatch + lagrangian.stationarity(problem, point.theta, slope)
        done = (gap <= GAP_SHARE * tol * progress.objective) & (loop.age > 0)

        white = whitening.slope(slope)
        # New multipliers change the gradient without a step, which is no news about curvature.
        memory = optax.tree.set(
            loop.memory,
            params=jnp.where(
                loop.age == 0, loop.coordinates, optax.tree.get(loop.memory, "params")
            ),
        )
        uphill, memory = lbfgs.update(white, memory, loop.coordinates)
        move = -jnp.where(inner(uphill, white) > 0, uphill, white)
        direction = jnp.where(done, 0, whitening.step(move))
        point, length = lagrangian.descend(problem, point, slope, direction)
        progress = lagrangian.measure(problem, point, tol)

        gain = -length * inner(slope, direction)
        advance = (gain <= SETTLED * progress.pending) & (loop.age >= LEAST_STEPS) & ~done
        advance &= progress.mismatch > ROW_SHARE * tol * progress.objective
        growth = jnp.minimum(GROWTH, MAX_STIFFNESS / point.stiffness)
        better = progress.objective < loop.history.min()
        return _Loop(
            lagrangian.update_multipliers(problem, point, advance, growth),
            loop.coordinates + length * move,
            share,
            dual_sum,
            memory,
            progress,
            jnp.where(advance, 0, loop.age + 1),
            loop.steps + 1,
            done,
            jnp.where(jnp.arange(steps) >= loop.steps, progress.objective, loop.history),
            jnp.where(better, point.theta, loop.best),
        )

    zero, none, origin = jnp.int32(0), jnp.zeros_like(problem.y), jnp.zeros_like(whitening.scale)
    stiffness = lagrangian.first_stiffness(problem)
    point = lagrangian.restart(problem, theta, 1 - problem.margins(theta), none, stiffness)
    unknown = lagrangian.Progress(*jnp.full(3, jnp.inf, theta.dtype))
    history = jnp.full(steps, jnp.inf, theta.dtype)
    first = _Loop(
        point,
        origin,
        none,
        0 * theta,
        lbfgs.init(origin),
        unknown,
        zero,
        zero,
        ~wanted,
        history,
        theta,
    )
    last = lax.while_loop(lambda loop: ~loop.done & (loop.steps < steps), step, first)
    theta, share = lagrangian.polish(problem, last.point)
    return Trained(jnp.where(last.done, theta, last.best), share, last.steps, last.history)
