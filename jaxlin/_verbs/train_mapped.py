"""Minibatch training on a memory-mapped `X`, which is never loaded.

The host reads the minibatches of many steps at once, and one compiled call takes those steps for
all lanes. Whole passes over the file come before, to check and whiten, and after, for the gap.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._arrays import checks
from jaxlin._arrays.lazy import optax
from jaxlin._arrays.namespace import host
from jaxlin._arrays.progress import Progress
from jaxlin._arrays.running import compiled, rearrange
from jaxlin._core import slabs
from jaxlin._core.data import Data, check_init, check_labels, check_weight, shape_lanes
from jaxlin._core.design import Design
from jaxlin._core.mapped import MappedRows
from jaxlin._core.result import Fit
from jaxlin._engine import optax_loop, streamed_proof
from jaxlin._engine.linear import streamed_whitening
from jaxlin._engine.linear.whitening import Whitening
from jaxlin._engine.problem import Options, conclude
from jaxlin._engine.streamed_proof import FIRST_STIFFNESS, Lanes, Point
from jaxlin._verbs.training import LinearLane, Recipe


class _Lane(NamedTuple):
    C: Array
    target: Array
    scale: Array
    start: Array


class _Batches(NamedTuple):
    X: Any
    """`(steps, batch, d)`."""
    y: Any
    """`(steps, batch, T)`."""
    weight: Any
    """Like `y`, and scaled so that a batch's sum estimates the mean over all rows."""


def check_rows(X: np.ndarray, y: Any, sample_weight: Any, progress: Progress) -> MappedRows:
    """Check all but the values of `X`."""
    n, counted = len(X), None
    weight: np.ndarray = np.ones(1)
    if sample_weight is not None:
        weight = np.asarray(check_weight(sample_weight, y.shape, checks.float_type(X)), np.float64)
        counted = weight > 0
    signs = np.where(check_labels(np.asarray(y), counted) == 1, np.int8(1), np.int8(-1))
    weight = weight.reshape(len(weight), -1).T
    share = weight / np.broadcast_to(weight, (len(weight), n)).sum(axis=1, keepdims=True)
    live, signs = np.broadcast_to(share.any(axis=0), n), signs.reshape(n, -1).T
    return MappedRows(X, signs, np.broadcast_to(share, signs.shape), live, progress)


def train_mapped(
    options: Options,
    recipe: Recipe,
    rows: MappedRows,
    targets: tuple[int, ...],
    C: np.ndarray,
    init: Any,
    tol: np.ndarray,
    key: Array,
) -> Fit:
    """Lanes run flat, `K · T` of them, until the report."""
    layout = Data(np.empty((0, rows.X.shape[1]), rows.dtype), np.empty((0, *targets)), None, True)
    start = None if init is None else check_init(init, layout, C)
    grid, count = C.reshape(-1), len(rows.y)
    design, whitening = streamed_whitening.whiten(rows, 1 / grid, intercept=options.intercept)
    whitening = whitening._replace(scale=jnp.repeat(whitening.scale, count, axis=0))
    theta = jnp.zeros_like(whitening.scale)
    if start is not None:
        theta = design.from_model(start).reshape(theta.shape)
    strengths, target = np.repeat(grid, count), np.tile(np.arange(count), len(grid))
    lane = _Lane(jnp.asarray(strengths), jnp.asarray(target), whitening.scale, theta)
    end, history = _descend(options, recipe, rows, design, whitening.basis, lane, key)

    only = np.array([_only_label(*column) for column in zip(rows.y, rows.share, strict=True)])
    only_label = options.intercept * options.loss.sure_score * only[target]
    with host(rows.dtype):
        wide = jax.tree.map(partial(np.asarray, dtype=np.float64), (design, theta, end))
        lanes = Lanes(rows, wide[0], strengths.astype(float), target, options.loss)
        kept, measure, history[:, -1], diverged = _better_end(lanes, *wide[1:])
        improve = recipe.optimizer is None and recipe.precondition
        proof = streamed_proof.certify(
            lanes, whitening, kept, measure, only_label == 0, float(tol), improve=improve
        )
    model, objective, gap = jax.tree.map(lambda leaf: np.asarray(leaf, C.dtype), proof[:3])
    steps = np.full(len(target), recipe.steps, np.int32)
    numbers: Any = strengths, objective, gap, steps, steps, proof.dual, None, history
    fit = Fit(model, *numbers)
    fit = rearrange(
        partial(conclude, exhausted=True), fit, only_label.astype(C.dtype), tol, diverged
    )
    rows.progress.finish(f"{np.sum(fit.converged)} of {len(target)} lanes converged")
    by_lane = jax.tree.map(lambda leaf: leaf.reshape(len(grid), count, *leaf.shape[1:]), fit)
    return shape_lanes(by_lane, layout, C)


def _only_label(y: np.ndarray, share: np.ndarray) -> int:
    present = y[share > 0]
    return (int(present.min()) + int(present.max())) // 2


def _descend(
    options: Options,
    recipe: Recipe,
    rows: MappedRows,
    design: Design,
    basis: Array | None,
    lane: _Lane,
    key: Array,
) -> tuple[np.ndarray, np.ndarray]:
    """The last `theta`, and the estimated objective after each step. The last of those is unset."""
    n, size = len(rows.X), recipe.batch_size
    assert size is not None
    group = min(max(slabs.slab_rows(design.width + 2 * len(rows.y)) // size, 1), recipe.steps)
    random = np.random.default_rng(np.asarray(jax.random.bits(key, (4,), jnp.uint32)))
    state, history = _begin(options, recipe, design, basis, lane), []
    for steps in slabs.slices(recipe.steps, group):
        count = steps.stop - steps.start
        index = random.integers(n, size=count * size)
        parts = rows.take(index), rows.y[:, index].T, rows.share[:, index].T * (n / size)
        batches = _Batches(
            *(
                slabs.pad_rows(part.astype(rows.dtype, copy=False).reshape(count, size, -1), group)
                for part in parts
            )
        )
        state, theta, values = _advance(options, recipe, design, basis, lane, state, batches, count)
        history.append(np.asarray(values)[:, :count])
        rows.progress.report(f"step {steps.stop} of {recipe.steps}")
    return np.asarray(theta), np.roll(np.concatenate(history, axis=1), -1, axis=1)


def _problem(options: Options, design: Design, basis: Array | None, lane: _Lane) -> LinearLane:
    """One lane, as yet without rows."""
    loss, none = options.loss, jnp.zeros(0)
    unit = lane.C * loss.curvature
    return LinearLane(design, none, none, 0.5, loss.value, Whitening(basis, lane.scale), 1.0, unit)


@compiled(0, 1)
def _begin(
    options: Options, recipe: Recipe, design: Design, basis: Array | None, lanes: _Lane
) -> tuple[Any, optax.OptState]:
    def begin(lane: _Lane) -> tuple[Any, optax.OptState]:
        params = _problem(options, design, basis, lane).first_params(lane.start, recipe)
        state = recipe.choose_optimizer(design.width).init(params)
        # Weak types would not survive a step, and the steps would compile twice.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), (params, state))

    return jax.vmap(begin)(lanes)


@compiled(0, 1)
def _advance(
    options: Options,
    recipe: Recipe,
    design: Design,
    basis: Array | None,
    lanes: _Lane,
    states: tuple[Any, optax.OptState],
    batches: _Batches,
    count: Array,
) -> tuple[Any, Array, Array]:
    """Take `count` steps. Returns the states, their `theta`, and each batch's objective."""
    optimizer = recipe.choose_optimizer(design.width)

    def run(lane: _Lane, state: tuple[Any, optax.OptState]) -> tuple[Any, Array, Array]:
        problem = _problem(options, design, basis, lane)
        unit = problem.unit if recipe.precondition else 1.0

        def step(index: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            (params, memory), history = carry
            batch = problem._replace(
                design=replace(design, X=batches.X[index]),
                y=batches.y[index][:, lane.target],
                weight=lane.C * batches.weight[index][:, lane.target],
            )

            def objective(params: Any) -> Array:
                return batch.objective(batch.to_theta(lane.start, recipe, params), None) / unit

            params, memory, value = optax_loop.advance(objective, optimizer, params, memory)
            return (params, memory), history.at[index].set(value * unit)

        blank = jnp.zeros(len(batches.X), lane.C.dtype)
        state, history = lax.fori_loop(0, count, step, (state, blank))
        return state, problem.to_theta(lane.start, recipe, state[0]), history

    return jax.vmap(run)(lanes, states)


def _better_end(
    lanes: Lanes, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, streamed_proof.Measure, np.ndarray, np.ndarray]:
    """The better of the two with its measure, the end's objective, and whether the run diverged."""
    count = len(start)
    both = replace(lanes, C=np.tile(lanes.C, 2), target=np.tile(lanes.target, 2))
    theta = lanes.rounded(np.concatenate([start, end]))
    measure = both.measure(Point(theta, np.full(2 * count, FIRST_STIFFNESS)), "pass 1")
    before, after = measure.objective.reshape(2, count)
    kept = np.arange(count) + count * (after < before)
    diverged = np.logical_not(after - before <= optax_loop.BLOW_UP * before)
    return theta[kept], jax.tree.map(lambda leaf: leaf[kept], measure), after, diverged
