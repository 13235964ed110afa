"""Solvers inside a user's `shard_map`, where a type says which mesh axes a value varies along.

A loop's carry must keep its type, and two branches must agree on theirs. So within a solver
everything varies along every manual axis, and its results get the types that its arguments imply.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Tree = TypeVar("Tree")


def _axes(leaf: Any) -> frozenset[str]:
    return jax.typeof(leaf).manual_axis_type.varying


def varying(tree: Tree) -> Tree:
    """`tree`, typed as varying along every manual axis. It costs nothing."""
    manual = jax.sharding.get_abstract_mesh().manual_axes

    def cast(leaf: Any) -> Any:
        missing = tuple(axis for axis in manual if axis not in _axes(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(cast, tree) if manual else tree


def call_varying(function: Callable[..., Tree], *arrays: Any) -> Tree:
    """Call a solver. Its results vary only along the axes that some argument varies along."""
    manual = jax.sharding.get_abstract_mesh().manual_axes
    if not manual:
        return function(*arrays)
    given = frozenset().union(*map(_axes, jax.tree.leaves(arrays)))

    def first_copy(leaf: Any) -> Any:
        extra = tuple(axis for axis in manual if axis in _axes(leaf) - given)
        if not extra:
            return leaf
        # Only a collective can tell JAX that the devices agree.
        own = jnp.where(lax.axis_index(extra) == 0, leaf, jnp.zeros_like(leaf))
        return lax.psum(own, extra).astype(leaf.dtype)

    return jax.tree.map(first_copy, function(*varying(arrays)))
