"""Loops, branches and updates: Python's on the host, and XLA's everywhere else."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlin._arrays.manual import varying
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.progress import Progress

Carry = TypeVar("Carry")


def while_loop(
    running: Callable[[Carry], Any], step: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    if not on_host():
        return lax.while_loop(running, lambda at: varying(step(at)), varying(carry))
    while running(carry):
        carry = step(carry)
    return carry


def fori_loop(low: Any, high: Any, step: Callable[[Any, Carry], Carry], carry: Carry) -> Carry:
    """For XLA alone."""
    return lax.fori_loop(low, high, lambda *at: varying(step(*at)), varying(carry))


def cond(holds: Any, then: Callable[[], Carry], otherwise: Callable[[], Carry]) -> Carry:
    if not on_host():
        return lax.cond(holds, lambda: varying(then()), lambda: varying(otherwise()))
    return then() if holds else otherwise()


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, lanes: Any) -> tuple[Any, Any]:
    if not on_host():
        return lax.scan(lambda *at: varying(step(*at)), varying(carry), lanes)
    leaves, structure = jax.tree.flatten(lanes)
    count, tables = len(leaves[0]), None
    with Progress(total=count) as progress:
        for place, lane in enumerate(zip(*leaves, strict=True)):
            carry, result = step(carry, jax.tree.unflatten(structure, lane))
            # Written out at once, a lane's memory serves the next, which spares it page faults.
            parts, shape = jax.tree.flatten(result)
            parts = list(map(np.asarray, parts))
            tables = tables or [np.empty((count, *part.shape), part.dtype) for part in parts]
            for number, part in enumerate(parts):
                wider = np.result_type(tables[number], part)
                tables[number] = tables[number].astype(wider, copy=False)
                tables[number][place] = part
            progress.advance()
    return carry, jax.tree.unflatten(shape, tables or [])


def map_groups(function: Callable[[Any], Carry], lanes: Any, size: int | None = None) -> Carry:
    """Map over the lanes, `size` at a time or all together; the host takes them in turn.

    Unlike `lax.map`, this compiles `function` once.
    """
    count = len(jax.tree.leaves(lanes)[0])
    if count == 1:
        only = function(jax.tree.map(lambda leaf: leaf[0], lanes))
        return jax.tree.map(lambda leaf: xp.asarray(leaf)[None], only)
    if size == 1 or on_host():
        return scan(lambda _, lane: (None, function(lane)), None, lanes)[1]
    if size is None or size >= count:
        return jax.vmap(function)(lanes)
    places = jnp.minimum(jnp.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    results = lax.map(jax.vmap(function), jax.tree.map(lambda leaf: leaf[places], lanes))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:count], results)


def select_lanes(chosen: Any, new: Carry, old: Carry) -> Carry:
    """`new` in the `chosen` lanes and `old` in the rest. Lanes are each leaf's leading axes."""
    if on_host():
        if not getattr(chosen, "ndim", 0):
            return new if chosen else old
        if chosen.all() and _shapes(new) == _shapes(old):
            return new

    def select(first: Array, second: Array) -> Array:
        spare = tuple(range(xp.ndim(chosen), xp.ndim(first)))
        return xp.where(xp.expand_dims(chosen, spare), first, second)

    return jax.tree.map(select, new, old)


def _shapes(tree: Any) -> list[Any]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def pick(holds: Any, then: Any, otherwise: Any) -> Any:
    """`where` for one condition, which the host answers without making an array."""
    if on_host() or holds is False:
        return then if holds else otherwise
    return jnp.where(holds, then, otherwise)


def masked_if(needed: Any, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`only_if` for work so slight that XLA does it anyway, which spares it a branch."""
    if on_host() or needed is False:
        return update(value) if needed else value
    return select_lanes(needed, update(value), value)


def only_if(needed: Any, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`update(value)` if `needed`, else `value`.

    Unlike a plain `lax.cond` under `vmap`, this skips the work when no lane needs it, and never
    copies a shared matrix into every lane.
    """
    if on_host():
        return update(value) if needed else value

    def where_needed(old: Carry) -> Carry:
        return select_lanes(needed, update(old), old)

    return lax.cond(in_any_lane(needed), where_needed, lambda old: old, varying(value))


def in_any_lane(flag: Any) -> Any:
    """`flag`; under `vmap`, whether it holds in any lane."""
    return flag if on_host() else _in_any_lane(flag)


@custom_vmap
def _in_any_lane(flag: Array) -> Array:
    return flag


_in_any_lane.def_vmap(lambda size, batched, flags: (_in_any_lane(flags.any()), False))


def stop_gradient(tree: Carry) -> Carry:
    return tree if on_host() else lax.stop_gradient(tree)


def take(values: Any, index: Any) -> Any:
    """`values[index]` for indices known to be in range."""
    if on_host():
        # `take` is several times quicker on short rows, but would first copy any other layout.
        return values.take(index, 0) if values.flags.c_contiguous else values[index]
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(values: Any, index: Any, new: Any) -> Any:
    """A copy of `values`, with `new` at `index`."""
    if not on_host():
        return values.at[index].set(new)
    copy = np.array(values)
    copy[index] = new
    return copy


def add_diagonal(matrix: Any, entries: Any) -> Any:
    if not on_host():
        return matrix + jnp.where(jnp.eye(len(matrix), dtype=bool), entries[None], 0)
    total = matrix.copy()
    total.flat[:: len(total) + 1] += entries
    return total


def take_slice(values: Any, start: Any, size: int, axis: int = 0) -> Any:
    if not on_host():
        return lax.dynamic_slice_in_dim(values, start, size, axis)
    return values[(slice(None),) * (axis % values.ndim) + (slice(start, start + size),)]


def put_slice(values: Any, start: Any, new: Any, axis: int = 0) -> Any:
    """`values` with `new` from `start` on. The host writes in place, so pass a buffer of yours."""
    if not on_host():
        return lax.dynamic_update_slice_in_dim(values, new, start, axis)
    take_slice(values, start, new.shape[axis], axis)[...] = new
    return values
