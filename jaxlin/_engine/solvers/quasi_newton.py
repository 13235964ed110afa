"""optax's L-BFGS on the augmented Lagrangian, in whitened coordinates.

This is the default way to train. A step
costs two products with `X`, which all lanes share under `vmap`, and no lane holds a matrix of its
own. The smooth problems' duals give a gap as it goes, so each lane knows when to stop.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._arrays.control import in_any_lane, masked_if, while_loop
from jaxlin._arrays.lazy import optax
from jaxlin._arrays.precision import inner
from jaxlin._engine.linear.whitening import Whitening
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import lagrangian
from jaxlin._engine.solvers.lagrangian import Iterate
from jaxlin._engine.solvers.polish import polish

# A smooth problem counts as solved once a step gains this share of what new multipliers would...
SETTLED = 0.1
# ...and L-BFGS has had this many steps to learn its curvature.
LEAST_STEPS = 3
# The stiffness grows after a smooth problem that took fewer steps than this, and shrinks after one
# that took more, within these factors.
EASY = 15.0
GROWTH = 3.0
SHRINK = 0.5
# Stiffer problems take a first-order method more steps than the multipliers save.
MAX_STIFFNESS = 1e4
# The rows may use this share of the tolerance, and the whole estimated gap the second.
ROW_SHARE = 0.5
GAP_SHARE = 0.8
# Steps that L-BFGS remembers. Unwhitened vectors are long, so each costs as much as a product.
MEMORY = 10
SHORT_MEMORY = 2
# The residuals' drift over many steps, in roundings, that the final scaling allows for.
DOUBT = 4.0


class Point(NamedTuple):
    """Where a lane starts or ends."""

    theta: Array
    dual: Array
    stiffness: Array


def cold(problem: Problem, theta: Array) -> Point:
    stiffness = lagrangian.first_stiffness(problem, lagrangian.unit_stiffness(problem))
    return Point(theta, jnp.zeros_like(problem.weight), stiffness)


class Trained(NamedTuple):
    end: Point
    steps: Array
    history: Array


class _Loop(NamedTuple):
    point: Iterate
    coordinates: Array
    summed: Array
    """The duals that `dual_sum` stands for."""
    dual_sum: Array
    memory: optax.ScaleByLBFGSState
    progress: lagrangian.Measure
    age: Array
    """Steps on the current smooth problem."""
    steps: Array
    done: Array
    history: Array
    best: Array
    least: Array


def train(
    problem: Problem, whitening: Whitening, start: Point, goal: Goal, wanted: Array
) -> Trained:
    """Run one lane from `start`, or take no step unless `wanted`."""
    design, tol = problem.design, goal.tol
    lbfgs = optax.scale_by_lbfgs(SHORT_MEMORY if whitening.basis is None else MEMORY)

    def step(loop: _Loop) -> _Loop:
        point, progress = loop.point, loop.progress
        dual = point.dual
        # Each smooth problem sums its duals afresh, so the early, large ones leave no rounding.
        kept = (loop.age > 0).astype(tol.dtype)
        change = (dual - kept * loop.summed) * problem.weight
        dual_sum = kept * loop.dual_sum + design.combine(change)
        slope = lagrangian.gradient(problem, point.theta, dual_sum)
        gap = progress.mismatch + lagrangian.stationarity(problem, point, slope, progress.objective)
        done = loop.done | (gap <= GAP_SHARE * tol * progress.objective) & (loop.age > 0)

        white = whitening.slope(slope)
        # New multipliers change the gradient without a step, which is no news about curvature.
        last = jnp.where(loop.age == 0, loop.coordinates, loop.memory.params)
        uphill, memory = lbfgs.update(white, loop.memory._replace(params=last), loop.coordinates)
        move = jnp.where(done, 0, -jnp.where(inner(uphill, white) > 0, uphill, white))
        direction = whitening.step(move)
        point, length = lagrangian.descend(problem, point, slope, direction)
        progress = lagrangian.measure(problem, point, tol)

        gain = -length * inner(slope, direction)
        advance = (gain <= SETTLED * progress.pending) & (loop.age >= LEAST_STEPS) & ~done
        advance &= progress.mismatch > ROW_SHARE * tol * progress.objective
        growth = jnp.minimum(
            jnp.clip(EASY / loop.age.astype(tol.dtype), SHRINK, GROWTH),
            MAX_STIFFNESS / point.stiffness,
        ).astype(tol.dtype)
        better = progress.objective < loop.least
        return _Loop(
            masked_if(advance, lambda at: lagrangian.next_problem(problem, at, growth), point),
            loop.coordinates + length * move,
            dual,
            dual_sum,
            memory,
            progress,
            jnp.where(advance, 0, loop.age + 1),
            loop.steps + (~done).astype(jnp.int32),
            done,
            jnp.where(
                jnp.arange(len(loop.history)) >= loop.steps, progress.objective, loop.history
            ),
            jnp.where(better, point.theta, loop.best),
            jnp.where(better, progress.objective, loop.least),
        )

    zero, none, origin = (
        jnp.int32(0),
        jnp.zeros_like(problem.weight),
        jnp.zeros_like(whitening.scale),
    )
    infinity, theta = jnp.full_like(tol, jnp.inf), start.theta
    first = _Loop(
        lagrangian.restart(problem, theta, problem.residual(theta), start.dual, start.stiffness),
        origin,
        none,
        0 * theta,
        lbfgs.init(origin),
        lagrangian.Measure(infinity, infinity, infinity),
        zero,
        zero,
        ~wanted,
        jnp.zeros(goal.max_steps, theta.dtype),
        theta,
        infinity,
    )
    # A finished lane stands still. One test for all lanes spares `vmap` a copy of every state.
    last = while_loop(
        lambda loop: in_any_lane(~loop.done & (loop.steps < goal.max_steps)), step, first
    )
    theta = jnp.where(last.done, last.point.theta, last.best)
    theta, dual = polish(problem, theta, problem.residual(theta), last.summed, DOUBT)
    return Trained(Point(theta, dual, last.point.stiffness), last.steps, last.history)
