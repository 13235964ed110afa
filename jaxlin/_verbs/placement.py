"""Put a data set's rows on a mesh."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.matrix import require_dense
from jaxlin._core.data import check_data
from jaxlin._core.mesh import ROWS


class ShardedRows(NamedTuple):
    X: Float[Array, "n d"]
    y: Float[Array, "n *T"]
    sample_weight: Float[Array, "n *T"]
    """Zero for the rows that were added. Every call needs it."""


def shard_rows(
    mesh: Mesh,
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    axis: str = ROWS,
) -> ShardedRows:
    """Spread rows over `axis` of `mesh`, adding rows of zero weight until the shares are equal.

    Each process passes its own rows, of any number. Processes whose devices differ only along
    another axis hold the same rows, and must pass the same.
    """
    if axis not in mesh.axis_names:
        raise ValueError(f"The mesh has axes {mesh.axis_names}, but no {axis!r}; pass `axis=`.")
    labels = checks.numeric("y", y)
    data = check_data(X, labels, sample_weight, labels=False)
    require_dense(data.X, "shard_rows")
    sharding, rows = NamedSharding(mesh, P(axis)), len(data.X)
    places: Any = sharding.addressable_devices_indices_map((mesh.shape[axis],))
    starts = sorted({index[0].start for index in places.values()})
    size = int(multihost_utils.process_allgather(np.int32(-(-rows // len(starts)))).max())

    def place(values: Any, filler: float) -> Array:
        def share(number: int) -> np.ndarray:
            part = np.asarray(values[number * size : (number + 1) * size])
            widths = [(0, size - len(part))] + [(0, 0)] * (values.ndim - 1)
            return np.pad(part, widths, constant_values=filler)

        shares = [jax.device_put(share(starts.index(at[0].start)), to) for to, at in places.items()]
        shape = (size * mesh.shape[axis], *values.shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, shares)

    weight = place(np.ones(rows, data.X.dtype) if data.weight is None else data.weight, 0)
    # An added row holds a NaN, so that a call which forgets the weights is refused.
    if labels.dtype == bool:
        return ShardedRows(place(data.X, np.nan), place(labels, False), weight)
    return ShardedRows(place(data.X, 0), place(data.y, np.nan), weight)
