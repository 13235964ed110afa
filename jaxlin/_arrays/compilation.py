"""How the large solvers are compiled and called."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp

from jaxlin._arrays.checks import is_traced


def is_concrete(*arguments: Any) -> bool:
    """Whether no argument is traced, and no enclosing `jit` or `scan` is recording this call."""
    return not any(map(is_traced, jax.tree.leaves(arguments))) and not is_traced(jnp.zeros(()))


def solver(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function whose arguments at these positions are static."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        plain = jax.jit(function, static_argnums=static)
        if jax.__version_info__[:2] != (0, 10):
            return plain
        # JAX 0.10's older CPU code generator compiles these programs in two thirds of the time.
        # Only an outermost `jit` may choose it.
        options = {"xla_cpu_use_fusion_emitters": False}
        quick = jax.jit(function, static_argnums=static, compiler_options=options)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            return (quick if is_concrete(arguments) else plain)(*arguments)

        return call

    return decorate


def side_by_side(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Map over concrete items, with a thread for each core. One solve leaves a CPU partly idle."""
    # Programs that span devices must start in the same order on all of them.
    if jax.default_backend() != "cpu" or not jax.sharding.get_abstract_mesh().empty:
        return list(map(function, items))
    wide = jax.dtypes.canonicalize_dtype(float) == jnp.float64

    def run(item: Any) -> Any:
        # JAX's settings belong to the thread that made them.
        with jax.enable_x64(wide):
            return jax.block_until_ready(function(item))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(run, items))


@partial(jax.jit, static_argnums=1)
def stack(results: list[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves, axis), *results)
