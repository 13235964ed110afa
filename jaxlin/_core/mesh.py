"""Calls whose arguments live on a mesh: read how they are spread, and place the results."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxlin._arrays.checks import is_traced
from jaxlin._arrays.running import is_concrete
from jaxlin._arrays.sharded import Layout, ShardedMatrix
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit

Verb = TypeVar("Verb", bound=Callable[..., Any])

# Under `jit`, automatic axes do not show how an array is spread, so these names say it.
ROWS = "rows"
STRENGTHS = "strengths"


def _sharding(value: Any) -> NamedSharding | None:
    if not isinstance(value, Array):
        return None
    sharding = jax.typeof(value).sharding if is_traced(value) else value.sharding
    return sharding if isinstance(sharding, NamedSharding) and not sharding.mesh.empty else None


def _leading_axes(value: Any, usual: str) -> tuple[str, ...]:
    """The mesh axes that split the first axis of `value`."""
    sharding = _sharding(value)
    if sharding is None or value.ndim == 0:
        return ()
    mesh = sharding.mesh
    axes: Any
    if is_traced(value) and usual in mesh.auto_axes:
        axes = (usual,) if len(value) % mesh.shape[usual] == 0 else ()
    else:
        axes = sharding.spec[0] if sharding.spec else None
    names = (axes,) if isinstance(axes, str) else axes or ()
    return tuple(name for name in names if mesh.shape[name] > 1)


def on_mesh(verb: Verb) -> Verb:
    """Let a function of `X`, and maybe of `C` or `alpha`, take arrays that are sharded."""
    signature = inspect.signature(verb)

    @wraps(verb)
    def call(*positional: Any, **named: Any) -> Any:
        leaves = jax.tree.leaves(dict(enumerate((*positional, *named.values()))), is_leaf=_is_leaf)
        meshes = [sharding.mesh for sharding in map(_sharding, leaves) if sharding is not None]
        if not meshes:
            return verb(*positional, **named)
        arguments = signature.bind(*positional, **named).arguments
        rows = _leading_axes(arguments["X"], ROWS)
        strengths = _leading_axes(arguments.get("C", arguments.get("alpha")), STRENGTHS)
        strengths = tuple(name for name in strengths if name not in rows)

        def run(arguments: dict[str, Any]) -> Any:
            X = arguments["X"]
            if (rows or strengths) and isinstance(X, Array | np.ndarray) and X.ndim == 2:
                context = jax.sharding.get_abstract_mesh()
                mesh = meshes[0].abstract_mesh if context.empty else context
                X = ShardedMatrix(X, Layout(mesh, rows, strengths))
            return verb(**arguments | {"X": X})

        concrete = is_concrete([leaf for leaf in leaves if isinstance(leaf, Array)])
        return (_eagerly if concrete else _traced)(run, arguments, meshes[0], rows)

    return cast(Verb, call)


def _is_leaf(node: Any) -> bool:
    """Only the arguments themselves, models and fits can hold arrays on a mesh."""
    return not isinstance(node, dict | Linear | Fit)


def _placed(results: Any, mesh: Any, rows: tuple[str, ...]) -> Any:
    """Duals stay with their rows. All else is whole on every device, so any process can read it."""

    def place(path: tuple[Any, ...], leaf: Array) -> NamedSharding:
        by_row = rows and path and path[-1] == jax.tree_util.GetAttrKey("dual")
        return NamedSharding(mesh, P(*[None] * (leaf.ndim - 1), rows) if by_row else P())

    return jax.tree.map_with_path(place, results)


def _eagerly(
    run: Callable[[Any], Any], arguments: dict[str, Any], mesh: Any, rows: tuple[str, ...]
) -> Any:
    automatic = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))

    def relabel(leaf: Any) -> Any:
        sharding = _sharding(leaf)
        return leaf if sharding is None else jax.device_put(leaf, sharding.update(mesh=automatic))

    with jax.set_mesh(automatic):
        results = run(jax.tree.map(relabel, arguments, is_leaf=_is_leaf))
        results = jax.device_put(results, _placed(results, automatic, rows))
    return jax.device_put(results, _placed(results, mesh, rows))


def _traced(
    run: Callable[[Any], Any], arguments: dict[str, Any], mesh: Any, rows: tuple[str, ...]
) -> Any:
    if not mesh.explicit_axes:
        return run(arguments)
    leaves, structure = jax.tree.flatten(arguments, is_leaf=_is_leaf)
    arrays = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, Array)}

    def run_with(arrays: dict[int, Array]) -> Any:
        return run(jax.tree.unflatten(structure, (arrays.get(*at) for at in enumerate(leaves))))

    def automatically(function: Callable[[Any], Any], placement: Any) -> Callable[[Any], Any]:
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=placement)

    shapes = jax.eval_shape(automatically(run_with, NamedSharding(mesh, P())), arrays)
    return automatically(run_with, _placed(shapes, mesh, rows))(arrays)
