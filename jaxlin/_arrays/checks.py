"""Checks on one argument at a time. Shapes are always checked, and values when concrete."""

import numbers
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxlin._arrays.precision import along, epsilon

Values = Array | np.ndarray

# A cast may move a value by this share of its column's range; more would change the fit.
CAST_TOLERANCE = 1e-3
# Columns that vary enough in this many rows need no scan of the rest.
CAST_SAMPLE = 64


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_hidden(value: Any) -> bool:
    """Whether the entries cannot be read here: they are traced, or held by other processes."""
    if is_traced(value) or not isinstance(value, Array):
        return is_traced(value)
    return not (value.is_fully_addressable or value.is_fully_replicated)


def is_in_host_memory(value: Any) -> bool:
    """Whether NumPy can view the entries, which unlike JAX compiles nothing for a new shape."""
    if not isinstance(value, Array):
        return True
    return not is_traced(value) and [device.platform for device in value.devices()] == ["cpu"]


def numeric(name: str, value: Any) -> Values:
    """`value` as an array of real numbers, left on the host or device where it is."""
    if isinstance(value, list | tuple) and any(map(is_traced, jax.tree.leaves(value))):
        value = jnp.asarray(value)
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them, or drop their rows.")
    array = value if isinstance(value, Array) else _from_cells(value)
    if not _is_real(array.dtype):
        raise TypeError(
            f"{name} must hold real numbers, but is a {type(value).__name__} of {array.dtype}; "
            "convert it to a dense float array."
        )
    return array


def _is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "fiub" or any(
        jnp.issubdtype(dtype, k) for k in (jnp.floating, jnp.integer)
    )


def _from_cells(value: Any) -> np.ndarray:
    """`np.asarray`, which by itself makes objects of mixed, nullable or Arrow columns."""
    if hasattr(value, "iloc"):
        types = set(value.dtypes) if value.ndim == 2 else {value.dtype}
        plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in types]
        if plain and all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in plain):
            if all(isinstance(dtype, np.dtype) for dtype in types) or not value.isna().any(
                axis=None
            ):
                return value.to_numpy(np.result_type(*plain))
            return value.to_numpy(np.result_type(np.float32, *plain), na_value=np.nan)
    array = np.asarray(value)
    if array.dtype != object or array.ndim == 0:
        return array
    kinds = set(map(type, array.flat))
    if kinds <= {bool, np.bool_}:
        return array.astype(bool)
    if all(issubclass(kind, numbers.Real | Decimal | np.bool_ | None) for kind in kinds):
        return array.astype(np.float64)
    return array


def float_type(values: Values) -> np.dtype:
    """The type to compute in: the input's own float type, and at least float32."""
    if jnp.issubdtype(values.dtype, jnp.floating) and values.dtype.itemsize <= 4:
        return np.dtype(np.float32)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def cast(values: Values, dtype: DTypeLike) -> Values:
    """`values` in `dtype`, with no copy if they are in it already."""
    if values.dtype == dtype and not getattr(values, "weak_type", False):
        return values
    with np.errstate(over="ignore"):
        return (np.asarray(values) if is_in_host_memory(values) else values).astype(dtype)


def require(name: str, values: Values, holds: np.ndarray, remedy: str) -> None:
    """Raise an error that names the first entry of `values` where `holds` is false."""
    if not holds.all():
        cell = np.unravel_index(np.argmin(holds), holds.shape)
        where = f"[{', '.join(map(str, cell))}]" if cell else ""
        raise ValueError(f"{name}{where} is {np.asarray(values)[cell]}; {remedy}")


@jax.jit
def _magnitude(values: Array, live: Array | None) -> Array:
    sizes = jnp.where(jnp.isnan(values), jnp.inf, abs(values))
    return (sizes if live is None else jnp.where(along(live.T, sizes.T), sizes.T, 0)).max()


def _is_within(values: np.ndarray, limit: np.float64) -> bool:
    with np.errstate(all="ignore"):
        # One BLAS pass settles the usual case, as NaN and infinity reach their row's sum.
        if values.ndim == 2 and values.dtype.char in "fd" and np.finfo(values.dtype).max <= limit:
            sums = values @ np.ones(values.shape[1], values.dtype)
            if np.isfinite(sums).all():
                return True
        return bool(-limit <= values.min() and values.max() <= limit)


def require_finite(name: str, values: Values, dtype: DTypeLike, live: np.ndarray | None) -> bool:
    """Refuse NaN and infinity in the rows that are `live`, or in any row for None.

    Returns whether all rows are known to be finite.
    """
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return True
    if is_traced(values):
        return False
    limit = np.float64(jnp.finfo(dtype).max)
    fits: Any
    if is_in_host_memory(values):
        fits = _is_within(np.asarray(values), limit)
    else:
        with jax.ensure_compile_time_eval():
            fits = float(_magnitude(values, None)) <= limit
            # Only an error is worth bringing the array to the host.
            if not fits and live is not None and float(_magnitude(values, live)) <= limit:
                return False
    if not fits and not is_hidden(values):
        holds = abs(np.asarray(values)) <= limit
        if live is not None:
            holds[~live] = True
        remedy = f"it must be finite in {np.dtype(dtype)}. Fill it in, or drop its row."
        require(name, values, holds, remedy)
    return bool(fits)


def require_faithful_cast(
    name: str, values: Values, dtype: Any, live: np.ndarray | None = None
) -> None:
    """Refuse a column whose variation `dtype` would round away, such as Unix times in float32."""
    exact = values.dtype == dtype or values.dtype.itemsize < np.dtype(dtype).itemsize
    if exact or is_hidden(values) or values.size == 0 or values.dtype == bool:
        return
    table = np.asarray(values).reshape(len(values), -1)
    rows = np.arange(len(table)) if live is None else np.flatnonzero(live)
    with np.errstate(all="ignore"):
        sample = table[rows[:CAST_SAMPLE]].astype(np.float64)
        rounding = epsilon(dtype) * abs(sample).max(axis=0, initial=0)
        spread = abs(sample - sample[:1]).max(axis=0, initial=0)
        for index in np.flatnonzero(rounding > CAST_TOLERANCE * spread):
            column = table[rows, index]
            spread, size = float(column.max()) - float(column.min()), float(abs(column).max())
            error = abs(column.astype(dtype).astype(np.float64) - column).max()
            constant = spread <= 4 * epsilon(np.float64) * size
            if error > CAST_TOLERANCE * spread and not constant:
                where = f"Column {index} of {name}" if values.ndim == 2 else name
                raise ValueError(
                    f"{where} varies by {spread:.3g} around {size:.3g}, which {np.dtype(dtype)} "
                    "cannot hold. Subtract its mean first, or use float64 "
                    "(`with jax.enable_x64(True):`)."
                )


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} is {value!r}; pass a Python integer, which `jit` keeps static.")
    if value < least:
        raise ValueError(f"{name} is {value}; pass at least {least}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; pass True or False.")
    return bool(value)


def tolerance(tol: Any, dtype: DTypeLike, default: float | None = None) -> Values:
    """The target for the gap. Without a `default`, that of an exact fit in `dtype`."""
    if tol is None:
        tol = default or (1e-4 if dtype == np.float32 else 1e-8)
    value = numeric("tol", tol)
    if value.ndim or not (is_traced(value) or 0 <= np.asarray(value) < np.inf):
        raise ValueError(f"tol is {tol}; pass one finite number that is not negative.")
    return cast(value, dtype)
