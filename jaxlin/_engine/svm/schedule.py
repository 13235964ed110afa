"""Which exact SVM solver runs, and how its lanes and tasks share a device.

Wide, square and sparse problems try a method on the dual first, and the primal methods finish what
that cannot prove. On a CPU those gain little from batching, so each C starts from its neighbour and
each task takes only its own steps. An accelerator runs as many at once as its memory holds.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlin._arrays import device
from jaxlin._arrays.control import cond, in_any_lane, map_groups, only_if, select_lanes
from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.rows import is_small
from jaxlin._arrays.sharded import ShardedMatrix, by_strength
from jaxlin._arrays.sparse import DIRECT_SIDE, SparseMatrix, is_matrix_free
from jaxlin._core.result import Fit
from jaxlin._engine.linear.kernel import is_wide
from jaxlin._engine.svm import active_set, dual_gradients
from jaxlin._engine.svm.lanes import LANE_MATRICES, LANE_VECTORS, Goal, Options, Start, Task
from jaxlin._engine.svm.path import solve_path
from jaxlin._engine.svm.sweep import by_default, sweep

# A first-order solve aims this much further when a derivative needs its support vectors.
SHARP_ACCURACY = 1e-3
# Up to this many entries in X, steps are so cheap that every fit finds the exact support vectors.
ALWAYS_SHARP = 2**17
# Up to this many rows a column, many steps on the kernel cost less than a few factorisations.
NEARLY_SQUARE = 2

Solver = Callable[[Task, Array, Start | None, Array, Array], Fit]
"""From a task, a grid of C, a warm start, the tolerance and the step limit."""
DualMethod = Callable[[Options, Task, Array, Goal], tuple[Fit, Array]]


def dual_method(X: Matrix, *, sharp: bool = False) -> DualMethod | None:
    """The quick method to try first, if there is one for this `X`. Its targets batch well."""
    if isinstance(X, SparseMatrix):
        return dual_gradients.solve
    if isinstance(X, ShardedMatrix) or is_matrix_free(X):
        return None
    if is_small(len(X)):
        return active_set.solve if is_wide(X) else None
    square = len(X) <= min(NEARLY_SQUARE * X.shape[1], DIRECT_SIDE)
    return dual_gradients.solve if square and not sharp else None


def exact_solver(options: Options, *, sharp: bool) -> Solver:
    """With `sharp`, the support vectors are exact, as a derivative needs."""

    def is_sharp(task: Task) -> bool:
        return sharp or math.prod(task.X.shape) <= ALWAYS_SHARP

    def aim(task: Task, tol: Array, max_steps: Array) -> Goal:
        return Goal(tol, max_steps, accuracy=tol * (SHARP_ACCURACY if is_sharp(task) else 1))

    def solve(task: Task, C: Array, start: Start | None, *limits: Array) -> Fit:
        goal = aim(task, *limits)

        def follow(C: Array, start: Start | None) -> Fit:
            return solve_path(options, task, C, start, goal, sharp=is_sharp(task))

        def solve_grid(C: Array, start: Start | None) -> Fit:
            if is_matrix_free(task.X):
                return sweep(by_default, options, task, C, start and start.model, goal)
            return _in_runs(follow, C, start, 1 if device.on_cpu() else _at_once(task, len(C)))

        return by_strength(solve_grid, task.X, C, start)

    def finish(task: Task, C: Array, known: tuple[Fit, Array], *limits: Array) -> Fit:
        fit, final = known

        def solve_rest(fit: Fit) -> Fit:
            # A C of NaN takes no steps.
            new = solve(task, xp.where(final, xp.nan, C), None, *limits)
            better = new.converged | (new.gap <= fit.gap) | ~xp.isfinite(fit.objective)
            return select_lanes(~final & better, new, fit)

        return only_if(~final.all(), solve_rest, fit)

    def dual_first(task: Task, C: Array, start: Start | None, *limits: Array) -> Fit:
        method = dual_method(task.X, sharp=is_sharp(task))
        if start is not None or method is None:
            return _with_frugal_vmap(solve)(task, C, start, *limits)

        def guess(task: Task, C: Array, _: None, *limits: Array) -> tuple[Fit, Array]:
            return method(options, task, C, aim(task, *limits))

        fit, final = _with_frugal_vmap(guess, batches=True)(task, C, None, *limits)
        rest = partial(_with_frugal_vmap(finish), task, C, (fit, final), *limits)
        return cond(in_any_lane(~final.all()), rest, lambda: fit)

    return dual_first


def targets_at_once(X: Matrix, targets: int, grid: int) -> int:
    """How many targets to solve in step."""
    if dual_method(X) is None:
        return 1
    entries = LANE_VECTORS * len(X) + 4 * X.shape[1]
    if dual_method(X) is active_set.solve:
        entries = grid * (entries + LANE_MATRICES * len(X) ** 2)
    return device.lanes_at_once(targets, entries * X.dtype.itemsize)


def _at_once(task: Task, lanes: int, grid: int = 1) -> int:
    shape = task.X.shape[-2:]
    entries = grid * (LANE_VECTORS * sum(shape) + LANE_MATRICES * min(shape) ** 2)
    return device.lanes_at_once(lanes, entries * task.y.dtype.itemsize)


def _in_runs(
    follow: Callable[[Array, Start | None], Fit], C: Array, start: Start | None, runs: int
) -> Fit:
    """Cut the sorted grid into `runs` paths that advance together."""
    if runs == 1:
        return follow(C, start)
    order, length = xp.argsort(C), -(-len(C) // runs)
    places = xp.pad(order, (0, runs * length - len(C)), mode="edge").reshape(runs, length)
    fits = jax.vmap(follow)(*jax.tree.map(lambda leaf: leaf[places], (C, start)))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[xp.argsort(order)], fits)


def _copies_rows(task: Task, batched: Task) -> bool:
    if isinstance(task.X, SparseMatrix) or batched.X:
        return False
    return bool(batched.weight) and task.X.size > ALWAYS_SHARP


def _with_frugal_vmap(solve: Callable[..., Any], *, batches: bool = False) -> Callable[..., Any]:
    """Give a solver a `vmap` that keeps one `X` and a bounded number of square matrices.

    One that `batches` takes all tasks together, unless each would centre a large, shared `X` anew.
    """
    if on_host():
        return solve
    frugal = custom_vmap(solve)

    @frugal.def_vmap
    def by_lane(size: int, batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        leaves, mapped = jax.tree.leaves(arguments), jax.tree.leaves(batched)
        varying = [leaf for leaf, axis in zip(leaves, mapped, strict=True) if axis]

        def lane_arguments(lane: list[Array]) -> Any:
            given = iter(lane)
            return jax.tree.map(
                lambda leaf, axis: next(given) if axis else leaf, arguments, tuple(batched)
            )

        task, C, start, *limits = arguments
        if batched[1] and len(varying) == 1 and start is None:
            # Only C varies: one longer grid, in which each lane starts from its neighbour.
            grid = frugal(task, C.reshape(-1), None, *limits)
            fits = jax.tree.map(lambda leaf: leaf.reshape(C.shape + leaf.shape[1:]), grid)
        elif batches and not _copies_rows(task, batched[0]):
            fits = jax.vmap(lambda lane: solve(*lane_arguments(lane)))(varying)
        elif device.on_cpu():
            fits = lax.map(lambda lane: frugal(*lane_arguments(lane)), varying)
        else:
            together = _at_once(task, size, C.shape[-1])
            fits = map_groups(lambda lane: solve(*lane_arguments(lane)), varying, together)
        return fits, jax.tree.map(lambda _: True, fits)

    return frugal
