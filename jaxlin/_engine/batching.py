"""How a solver's lanes and tasks share a device.

On a CPU, Newton's method gains little from batching, so each C starts from its neighbour and each
task takes only its own steps. An accelerator runs as many at once as its memory holds.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlin._arrays import device
from jaxlin._arrays.control import map_groups
from jaxlin._arrays.namespace import on_host
from jaxlin._arrays.sharded import by_strength
from jaxlin._arrays.sparse import SparseMatrix, is_matrix_free
from jaxlin._core.result import Fit
from jaxlin._engine.problem import Start, Task

# A lane holds about this many vectors of each side's length, and this many square matrices.
LANE_VECTORS = 24
LANE_MATRICES = 6
# Each task may have its own centred copy of a shared `X` of up to this many entries.
COPIED_ENTRIES = 2**17


def _at_once(task: Task, lanes: int, grid: int = 1) -> int:
    shape = task.X.shape[-2:]
    side = 0 if is_matrix_free(task.X) else min(shape)
    entries = grid * (LANE_VECTORS * sum(shape) + LANE_MATRICES * side**2)
    return device.lanes_at_once(lanes, entries * task.y.dtype.itemsize)


def in_runs(
    follow: Callable[[Array, Start | None], Fit], task: Task, C: Array, start: Start | None
) -> Fit:
    """Cut each device's part of the grid into paths that advance together."""

    def on_device(C: Array, start: Start | None) -> Fit:
        runs = 1 if device.on_cpu() else _at_once(task, len(C))
        if runs == 1:
            return follow(C, start)
        order, length = jnp.argsort(C), -(-len(C) // runs)
        places = jnp.pad(order, (0, runs * length - len(C)), mode="edge").reshape(runs, length)
        fits = jax.vmap(follow)(*jax.tree.map(lambda leaf: leaf[places], (C, start)))
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[jnp.argsort(order)], fits)

    return by_strength(on_device, task.X, C, start)


def _copies_rows(task: Task, batched: Task) -> bool:
    if isinstance(task.X, SparseMatrix) or batched.X:
        return False
    return bool(batched.weight) and task.X.size > COPIED_ENTRIES


def with_frugal_vmap(solve: Callable[..., Any], *, batches: bool = False) -> Callable[..., Any]:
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
