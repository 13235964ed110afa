"""The two ways to run a solver: at once on the host, or compiled by XLA.

A concrete call on a CPU runs on NumPy. A call under `jit`, `vmap` or `grad`, on an accelerator or
on a mesh is compiled. The choice depends on the call alone, so results repeat.
"""

import math
import os
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._arrays import device
from jaxlin._arrays.checks import is_traced
from jaxlin._arrays.manual import call_varying
from jaxlin._arrays.namespace import host, on_host
from jaxlin._arrays.sharded import ShardedMatrix, entries
from jaxlin._arrays.sparse import SparseMatrix

Function = Callable[..., Any]

# Each program holds hundreds of memory maps, and Linux allows a process 65,530.
PROGRAMS = 32
# Up to this many entries, the host takes a float64 copy of `X`, which makes its products quicker.
WIDENED_ENTRIES = 2**20
# JAX's CPU backend adopts an array with this alignment. Its own copy takes several times longer.
ALIGNMENT = 64
LARGE_BYTES = 2**16

# Once glibc has freed a block of up to 32 MB, it keeps smaller ones for reuse. Until then it hands
# each temporary back to the system, and a first call pays in page faults. This touches no page.
np.empty(2**25 - 2**16, np.uint8)

# The process in which this module first used JAX, whose threads a fork leaves behind.
_first_process: list[int] = []


def is_concrete(*arguments: Any) -> bool:
    """Whether no argument is traced, and no enclosing `jit` or `scan` is recording this call."""
    if not _first_process:
        _first_process.append(os.getpid())
    return not any(map(is_traced, jax.tree.leaves(arguments))) and not is_traced(jax.device_put(0))


def runs_on_host(*arguments: Any) -> bool:
    """Whether a `solver` would take these arguments on NumPy."""
    if on_host():
        return True
    if not is_concrete(arguments) or not jax.sharding.get_abstract_mesh().empty:
        return False
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, Array)]
    spread = any(len(array.sharding.device_set) > 1 for array in arrays)
    return not spread and device.is_cpu(_home(arguments))


def solver(*static: int) -> Callable[[Function], Function]:
    """Run a function of `xp` either way. Its arguments at these positions are static.

    Arrays come back as JAX's, in the float type of the first float argument. A solver that
    another one calls on the host is a plain function.
    """

    def decorate(function: Function) -> Function:
        by_xla = compiled(*static)(function)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            if on_host():
                return function(*arguments)
            bound, arrays = _bind(function, static, arguments)
            if not runs_on_host(arrays):
                return by_xla(*arguments)
            return jax.device_put(run_on_host(bound, *arrays), _home(arrays))

        return call

    return decorate


def compiled(*static: int) -> Callable[[Function], Function]:
    """Always compile a function. Only the programs that were used last are kept."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any) -> Any:
            arrays = _bind(function, static, arguments)[1]
            outermost = is_concrete(arrays)
            if _first_process != [os.getpid()]:
                raise RuntimeError(
                    "This call needs JAX, which hangs in a forked process. Start workers with "
                    "`multiprocessing.get_context('spawn')`, or use joblib's default backend."
                )
            options = tuple((place, arguments[place]) for place in static)
            home = _home(arrays)
            arrays = _for_xla(arrays)
            shapes = tuple(map(np.shape, jax.tree.leaves(arrays)))
            program = _program(function, options, shapes, outermost)
            if home is None:
                return program(*arrays)
            with jax.default_device(home):
                return program(*arrays)

        return call

    return decorate


def _bind(
    function: Function, static: tuple[int, ...], arguments: tuple[Any, ...]
) -> tuple[Function, list[Any]]:
    """The function of its arrays alone, and those arrays."""
    options = tuple((place, arguments[place]) for place in static)
    arrays = [value for place, value in enumerate(arguments) if place not in static]
    return partial(_call_with, function, options), arrays


def _call_with(function: Function, options: tuple[tuple[int, Any], ...], *arrays: Any) -> Any:
    arguments = list(arrays)
    for place, value in options:
        arguments.insert(place, value)
    return function(*arguments)


@lru_cache(PROGRAMS)
def _program(
    function: Function, options: tuple[tuple[int, Any], ...], shapes: Any, outermost: bool
) -> Function:
    """A `jit` for each shape, so that dropping it frees that shape's program."""

    def run(*arrays: Any) -> Any:
        return call_varying(partial(_call_with, function, options), *arrays)

    run.__name__ = function.__name__
    # JAX 0.10's older CPU code generator compiles these programs in two thirds of the time.
    # Only an outermost `jit` may choose it.
    if outermost and jax.__version_info__[:2] == (0, 10):
        return jax.jit(run, compiler_options={"xla_cpu_use_fusion_emitters": False})
    return jax.jit(run)


def _home(arguments: Any) -> Any:
    """The one device that the call belongs on, or None for JAX's default."""
    leaves = [leaf for leaf in jax.tree.leaves(arguments) if not is_traced(leaf)]
    for leaf in leaves:
        if isinstance(leaf, Array) and leaf.committed:
            return next(iter(leaf.devices())) if len(leaf.devices()) == 1 else None
    wide = jax.dtypes.canonicalize_dtype(float) == np.float64 and any(
        _float_type(leaf) == np.float64 for leaf in leaves
    )
    # A TPU has no float64.
    return jax.devices("cpu")[0] if wide and device.platform() == "tpu" else None


def is_matrix(node: Any) -> bool:
    return isinstance(node, SparseMatrix | ShardedMatrix)


def _float_type(leaf: Any) -> np.dtype | None:
    dtype = getattr(leaf, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind == "f" else None


def _for_xla(tree: Any) -> Any:
    def convert(leaf: Any) -> Any:
        return leaf.in_chunks() if isinstance(leaf, SparseMatrix) else _aligned(leaf)

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, SparseMatrix))


def _aligned(values: Any, dtype: np.dtype | None = None) -> Any:
    """A large host array as an aligned copy, which is JAX's to keep."""
    if not isinstance(values, np.ndarray | np.generic):
        return values
    # A conversion by JAX would lose the alignment, and its copy hangs in a forked process.
    dtype = jax.dtypes.canonicalize_dtype(values.dtype) if dtype is None else dtype
    if values.size * dtype.itemsize < LARGE_BYTES:
        return values.astype(dtype)
    copy = aligned_empty(values.shape, dtype)
    copy[...] = values
    return copy


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that JAX can adopt without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def rearrange(function: Function, *arrays: Any) -> Any:
    """Call a function of `xp` that is too slight for a program, and keep the arrays' types."""
    if on_host():
        return function(*arrays)
    if not runs_on_host(arrays):
        return function(*jax.tree.map(jax.numpy.asarray, arrays))
    with host(np.dtype(np.float64)):
        results = jax.tree.map(_aligned, function(*jax.tree.map(np.asarray, arrays)))
    return jax.device_put(results, _home(arrays))


def hand_over(tree: Any, beside: Any) -> Any:
    """Arrays that nobody else holds, as JAX's, placed as `beside` is. A copy only if need be."""
    if not runs_on_host(tree, beside):
        return jax.tree.map(jax.numpy.asarray, tree)

    def adopt(leaf: Any) -> Any:
        values = np.asarray(leaf)
        ready = values.flags.c_contiguous and values.ctypes.data % ALIGNMENT == 0
        return values if ready else _aligned(values)

    return jax.device_put(jax.tree.map(adopt, tree), _home(beside))


def resident(X: Any) -> Any:
    """`X` in the form and place that its solver wants, for several calls to share."""
    if runs_on_host(X):
        return X.compressed() if isinstance(X, SparseMatrix) else X
    return jax.tree.map(jax.numpy.asarray, _for_xla(X))


def run_on_host(function: Function, *arguments: Any) -> Any:
    """Call `function` on NumPy in float64, and return NumPy arrays of the arguments' float type."""
    types = map(_float_type, jax.tree.leaves(arguments, is_leaf=is_matrix))
    answer = next((dtype for dtype in types if dtype is not None), np.dtype(np.float32))

    def widen(path: tuple[Any, ...], leaf: Any) -> Any:
        if isinstance(leaf, SparseMatrix):
            return leaf.compressed().astype(np.float64)
        values = np.asarray(entries(leaf))
        kept = values.size > WIDENED_ENTRIES and getattr(path[-1], "name", None) == "X"
        if _float_type(values) is not None and not kept:
            values = values.astype(np.float64, copy=False)
        return values[()]

    def narrow(leaf: Any) -> Any:
        values = np.asarray(leaf)
        kinds = {"f": answer, "i": np.dtype(np.int32)}
        return _aligned(values, kinds.get(values.dtype.kind, values.dtype))

    with host(answer):
        results = function(*jax.tree.map_with_path(widen, arguments, is_leaf=is_matrix))
        return jax.tree.map(narrow, results)
