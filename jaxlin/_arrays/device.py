"""What kind of device the solvers are being traced for, and how much it holds."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxlin._arrays.namespace import on_host

# Work on many lanes may take this share of an accelerator's memory.
MEMORY_SHARE = 0.25
# The budget where a device reports none. A CPU gains nothing from larger groups of lanes.
CPU_BYTES = 2**28
ACCELERATOR_BYTES = 2**31
# An accelerator pays for each launch, so its blocks of rows are this many times a CPU's.
BLOCK_GROWTH = 128


def platform() -> str:
    chosen = jax.default_device.value
    return str(getattr(chosen, "platform", chosen) or jax.default_backend())


def on_cpu() -> bool:
    return on_host() or platform() == "cpu"


@contextmanager
def computing_in(dtype: DTypeLike) -> Iterator[None]:
    """Set 64-bit mode to suit this float type. A TPU has no float64, so that goes to the CPU."""
    wide = np.dtype(dtype) == np.float64
    place = jax.default_device("cpu") if wide and platform() == "tpu" else nullcontext()
    with jax.enable_x64(wide), place:
        yield


def is_cpu(device: Any) -> bool:
    """None stands for JAX's default device."""
    return on_cpu() if device is None else device.platform == "cpu"


def block_size(cpu_size: int) -> int:
    return cpu_size if on_cpu() else BLOCK_GROWTH * cpu_size


def lane_budget() -> int:
    """Bytes that lanes may use together."""
    if on_cpu():
        return CPU_BYTES
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(MEMORY_SHARE * limit) if limit else ACCELERATOR_BYTES


def lanes_at_once(lanes: int, bytes_each: int, least: int = 1) -> int:
    """The size of the fewest, equal groups of lanes that the budget allows."""
    groups = -(-lanes // max(lane_budget() // bytes_each, least))
    return -(-lanes // groups)
