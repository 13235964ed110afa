"""Reading a host array a slab of rows at a time, so that a mapped file is never resident whole."""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jaxlin._core.data import check_data

# Entries in a slab: 16 MB in float32, which dwarfs the cost of a call and is small beside memory.
SLAB_ENTRIES = 2**22
# Touching a page may map its neighbours, up to a huge page of this many bytes.
HUGE_PAGE = 2**21


def check_shapes(X: Any, y: Any) -> None:
    """Raise the usual error for a wrong shape, and read no value."""
    if X.ndim != 2 or y.ndim not in (1, 2) or X.shape[0] != len(y) or 0 in X.shape + y.shape:
        check_data(np.broadcast_to(0.0, X.shape), y, None, labels=False)


def slab_rows(columns: int) -> int:
    """A power of two."""
    return 1 << (max(SLAB_ENTRIES // columns, 1).bit_length() - 1)


def mapping(values: Any) -> mmap.mmap | None:
    """The memory map that an array is a view of, if any."""
    while isinstance(values, np.ndarray | memoryview):
        values = values.base if isinstance(values, np.ndarray) else values.obj
    return values if isinstance(values, mmap.mmap) else None


def release(view: np.ndarray) -> None:
    """Give back the pages under a view of a read-only map. A writable one could lose its edits."""
    source = mapping(view)
    if source is None or not hasattr(mmap, "MADV_DONTNEED"):
        return
    whole = np.frombuffer(source, np.uint8)
    if whole.flags.writeable:
        return
    low, high = (address - whole.ctypes.data for address in byte_bounds(view))
    start = max(low // HUGE_PAGE - 1, 0) * HUGE_PAGE
    # Locked pages refuse, and stay.
    with suppress(OSError):
        source.madvise(mmap.MADV_DONTNEED, start, min(high + HUGE_PAGE, len(whole)) - start)


def read(values: Any, rows: slice, dtype: np.dtype | None = None) -> np.ndarray:
    """A dense copy of consecutive rows of an array or a CSR matrix."""
    view = values[rows]
    with np.errstate(over="ignore", invalid="ignore"):
        copy = np.array(view.toarray() if hasattr(view, "toarray") else view, dtype, order="C")
    release(view)
    return copy


def gather(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`values[index]`, read in the file's order and released a slab at a time."""
    order, size = np.argsort(index), slab_rows(values.shape[1])
    rows, plain = np.empty((len(index), values.shape[1]), values.dtype), np.asarray(values)
    for places in np.split(order, np.flatnonzero(np.diff(index[order] // size)) + 1):
        wanted = index[places]
        rows[places] = plain[wanted]
        release(plain[wanted[0] : wanted[-1] + 1])
    return rows


def slices(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def pad_rows(values: np.ndarray, rows: int) -> np.ndarray:
    """Append zeros, so that slabs of many lengths share a compiled program."""
    missing = rows - len(values)
    return np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1)) if missing else values


@contextmanager
def numbered_from(start: int) -> Iterator[None]:
    """Make an error that names a cell of a slab name it in the whole array."""
    try:
        yield
    except ValueError as error:
        message = re.sub(r"^(\w+\[)(\d+)", lambda at: f"{at[1]}{int(at[2]) + start}", str(error))
        raise ValueError(message) from None
