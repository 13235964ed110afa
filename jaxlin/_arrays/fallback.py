"""The host as the fallback of a compiled solver, for the lanes that it could not settle."""

from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxlin._arrays import device
from jaxlin._arrays.checks import is_hidden, is_traced
from jaxlin._arrays.control import cond, in_any_lane, select_lanes
from jaxlin._arrays.manual import varying
from jaxlin._arrays.namespace import on_host
from jaxlin._arrays.running import Function, is_matrix, run_on_host
from jaxlin._arrays.sharded import ShardedMatrix


def can_call_back(*matrices: Any) -> bool:
    """Whether the program that is being traced is for one CPU."""
    mesh = jax.sharding.get_abstract_mesh()
    whole = set(mesh.axis_names) == set(mesh.manual_axes)
    spread = any(isinstance(matrix, ShardedMatrix) for matrix in matrices)
    return device.on_cpu() and whole and not spread and not on_host()


def redo_on_host(needed: Any, function: Function, arguments: tuple[Any, ...], old: Any) -> Any:
    """`old`, with its `needed` lanes from `function(*arguments)` on the host where that can be.

    That is after a concrete call on any device, and inside a program for one CPU. Programs for
    accelerators and meshes get no callback. Nothing here may be differentiated.
    """
    if on_host():
        return old
    leaves = jax.tree.leaves((needed, arguments))
    if not any(map(is_hidden, leaves)):
        if not np.asarray(needed).any():
            return old
        return select_lanes(needed, run_on_host(function, *arguments), old)
    if not is_traced(needed) or not can_call_back(*jax.tree.leaves(arguments, is_leaf=is_matrix)):
        return old

    def call_back() -> Any:
        return select_lanes(needed, _callback(needed.any(), function, arguments, old), old)

    def if_needed() -> Any:
        return cond(in_any_lane(needed.any()), call_back, lambda: old)

    return lax.platform_dependent(cpu=if_needed, default=lambda: varying(old))


def _callback(wanted: Array, function: Function, arguments: Any, like: Any) -> Any:
    """Float64 crosses as pairs of words, as XLA's threads do not see a caller's 64-bit mode."""

    def is_wide(leaf: Any) -> bool:
        return leaf.dtype.itemsize == 8

    def words(leaf: Any) -> jax.ShapeDtypeStruct:
        shape = ((*leaf.shape, 2), np.uint32) if is_wide(leaf) else (leaf.shape, leaf.dtype)
        return jax.ShapeDtypeStruct(*shape)

    given, wanted_back = (jax.eval_shape(lambda tree: tree, tree) for tree in (arguments, like))

    def unpack(leaf: Any, shape: Any) -> np.ndarray:
        values = np.asarray(leaf)
        return values.view(shape.dtype)[..., 0] if is_wide(shape) else values

    def pack(leaf: np.ndarray, shape: Any) -> np.ndarray:
        values = np.asarray(leaf, shape.dtype)
        return values[..., None].copy().view(np.uint32) if is_wide(shape) else values

    def run_task(packed: Any) -> Any:
        results = run_on_host(function, *jax.tree.map(unpack, packed, given))
        return jax.tree.map(pack, results, wanted_back)

    def run(wanted: Any, packed: Any) -> Any:
        """Each `vmap` has added a leading axis. A loop here compiles nothing, and skips tasks."""
        depth, packed = np.ndim(wanted), jax.tree.map(np.asarray, packed)
        leading = (np.shape(leaf)[:depth] for leaf in (wanted, *jax.tree.leaves(packed)))
        batch = np.broadcast_shapes(*leading)
        packed = jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, batch + leaf.shape[depth:]), packed
        )
        results = jax.tree.map(lambda leaf: np.zeros(batch + leaf.shape, leaf.dtype), shapes)
        for task in map(tuple, np.argwhere(np.broadcast_to(wanted, batch))):
            found = run_task(jax.tree.map(itemgetter((*task, ...)), packed))
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(found), strict=True):
                whole[task] = part
        return results

    shapes = jax.tree.map(words, wanted_back)
    packed = jax.tree.map(
        lambda leaf: lax.bitcast_convert_type(leaf, np.uint32) if is_wide(leaf) else leaf, arguments
    )
    results = jax.pure_callback(run, shapes, wanted, packed, vmap_method="expand_dims")
    return jax.tree.map(
        lambda leaf, old: lax.bitcast_convert_type(leaf, old.dtype) if is_wide(old) else leaf,
        results,
        wanted_back,
    )
