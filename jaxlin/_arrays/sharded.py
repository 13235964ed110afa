"""An `X` whose rows are spread over a mesh of devices.

Solvers are written for whole arrays, and XLA partitions their products and sums. It would gather
`X` to slice or index its rows, so loops over rows run on each device's own and add up the results.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxlin._arrays.control import take
from jaxlin._arrays.precision import RunningSum, accurate_sum

Tree = TypeVar("Tree")


class Layout(NamedTuple):
    """The mesh axes over which the rows and the strengths are spread."""

    mesh: AbstractMesh
    rows: tuple[str, ...]
    strengths: tuple[str, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ShardedMatrix:
    values: Any
    layout: Layout = field(metadata={"static": True})

    ndim = 2

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def map(self, function: Callable[[Array], Array]) -> "ShardedMatrix":
        return ShardedMatrix(function(self.values), self.layout)

    def astype(self, dtype: Any) -> "ShardedMatrix":
        return self.map(lambda values: values.astype(dtype))


def entries(X: Any) -> Any:
    """`X` without its layout, for work that XLA partitions by itself."""
    return X.values if isinstance(X, ShardedMatrix) else X


def is_split(X: Any) -> bool:
    return isinstance(X, ShardedMatrix) and bool(X.layout.rows)


class Largest(NamedTuple):
    """A maximum over the rows of values that are not negative."""

    value: Array


def fold_shards(work: Callable[..., Tree], totals: Tree, X: Any, *by_row: Array) -> Tree:
    """Call `work(totals, X, *by_row)`, which adds its rows' terms to `totals`, on each device.

    The rows are the last axis of each array in `by_row`.
    """
    return map_shards(lambda *local: (work(*local), ()), totals, X, *by_row)[0]


def map_shards(
    work: Callable[..., tuple[Tree, Any]], totals: Tree, X: Any, *by_row: Array
) -> tuple[Tree, Any]:
    """`fold_shards` for `work` that also returns results by row, which stay on their devices."""
    if not is_split(X):
        return work(totals, entries(X), *by_row)
    axes = X.layout.rows

    def run(totals: Tree, *local: Array) -> tuple[Tree, Any]:
        parts, results = work(jax.tree.map(jnp.zeros_like, totals), *local)
        return _merge(totals, parts, axes), jax.tree.map(jnp.transpose, results)

    specs = (P(*[None] * (values.ndim - 1), axes) for values in by_row)
    mapped = jax.shard_map(
        run,
        mesh=X.layout.mesh,
        in_specs=(P(), P(axes), *specs),
        out_specs=(P(), P(axes)),
        check_vma=False,
    )
    # `jit` makes arguments of what `work` closes over, which `vmap` would otherwise not split.
    totals, results = jax.jit(mapped)(totals, X.values, *by_row)
    return totals, jax.tree.map(jnp.transpose, results)


def _merge(totals: Tree, parts: Tree, axes: tuple[str, ...]) -> Tree:
    def merge(total: Any, part: Any) -> Any:
        if isinstance(part, Largest):
            return Largest(jnp.maximum(total.value, lax.pmax(part.value, axes)))
        if isinstance(part, RunningSum):
            # The devices' sums can cancel by many digits.
            high, low = lax.all_gather(jnp.stack(part), axes, axis=part.high.ndim + 1)
            return total.add(*accurate_sum(high, low))
        return total + lax.psum(part, axes)

    return jax.tree.map(
        merge, totals, parts, is_leaf=lambda node: isinstance(node, Largest | RunningSum)
    )


def pick_rows(X: Any, index: Array) -> Array:
    """`X[index]` for a few indices, on every device."""
    if not is_split(X):
        return take(entries(X), index)

    def add_own(rows: Array, local: Array) -> Array:
        place = index - lax.axis_index(X.layout.rows) * len(local)
        own = (place >= 0) & (place < len(local))
        return jnp.where(own[:, None], take(local, jnp.where(own, place, 0)), rows)

    return fold_shards(add_own, jnp.zeros((len(index), X.shape[1]), X.dtype), X)


def by_strength(solve: Callable[..., Tree], X: Any, *by_lane: Any) -> Tree:
    """Call `solve(*by_lane)` on each device's own lanes, which lead every leaf."""
    axes = X.layout.strengths if isinstance(X, ShardedMatrix) else ()
    if not axes:
        return solve(*by_lane)
    mesh = X.layout.mesh
    groups, spread = math.prod(mesh.shape[axis] for axis in axes), NamedSharding(mesh, P(axes))

    def split(leaf: Array) -> Array:
        return lax.with_sharding_constraint(leaf.reshape(groups, -1, *leaf.shape[1:]), spread)

    results = jax.vmap(solve, spmd_axis_name=axes)(*jax.tree.map(split, by_lane))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), results)
