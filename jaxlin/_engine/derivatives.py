"""Derivatives of an optimum, from the conditions that make it one.

A family of models supplies a Lagrangian whose gradient vanishes at the optimum, and a solver for
its Hessian. The implicit function theorem then gives the optimum's derivative, and the envelope
theorem the objective's. The rule is a JVP that calls itself, so both modes and all orders work,
and nothing of the solver's iterations is stored.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.flatten_util import ravel_pytree

from jaxlin._arrays.control import map_groups, only_if, while_loop
from jaxlin._arrays.manual import varying
from jaxlin._arrays.matrix import Matrix, finite_rows, map_values
from jaxlin._arrays.namespace import on_host
from jaxlin._arrays.precision import epsilon


class Rule(NamedTuple):
    lagrangian: Callable[[Any, Any, Any], Array]
    """`(unknowns, inputs, constants)` to a value for each lane, stationary in the unknowns."""
    solve: Callable[[Any, Callable[[Any], Any], Any], Any]
    """`(constants, the Hessian's product, a right-hand side)` to the solution."""
    objective: Callable[[Any, Any, Any], Array]
    """Like `lagrangian`, with the objective's derivative at the optimum for its partial one."""


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def optimum(
    rule: Rule, unknowns: Any, objective: Array, inputs: Any, constants: Any
) -> tuple[Any, Array]:
    """Return the `unknowns` and the `objective` as differentiable functions of `inputs`."""
    return unknowns, objective


@optimum.defjvp
def _optimum_jvp(
    rule: Rule, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[tuple[Any, Array], tuple[Any, Array]]:
    unknowns, objective = optimum(rule, *primals)
    inputs, constants, nudge = primals[2], primals[3], tangents[2]

    def conditions(unknowns: Any, inputs: Any) -> Any:
        return jax.grad(lambda at: rule.lagrangian(at, inputs, constants).sum())(unknowns)

    def hessian(vector: Any) -> Any:
        return jax.jvp(lambda at: conditions(at, inputs), (unknowns,), (vector,))[1]

    upset = jax.jvp(lambda at: conditions(unknowns, at), (inputs,), (nudge,))[1]
    # One vector, as JAX 0.10 cannot transpose a solve if only part of its input is perturbed.
    flat, unflatten = ravel_pytree(upset)

    def solve(_: Any, wanted: Array) -> Array:
        return ravel_pytree(rule.solve(constants, hessian, unflatten(wanted)))[0]

    response = unflatten(
        lax.custom_linear_solve(
            lambda vector: ravel_pytree(hessian(unflatten(vector)))[0], -flat, solve, symmetric=True
        )
    )
    change = jax.jvp(lambda at: rule.objective(unknowns, at, constants), (inputs,), (nudge,))[1]
    return (unknowns, objective), (response, change)


def refined(
    solve: Callable[[Any], Any], product: Callable[[Any], Any], wanted: Any, error: Array
) -> Any:
    """Solve with iterative refinement, given the share `error` that one solve gets wrong.

    The number of steps depends on `error` alone, so the result is linear in `wanted`.
    """
    target = epsilon(error.dtype) ** 0.5

    def refine(state: tuple[Array, Any]) -> tuple[Array, Any]:
        left, solution = state
        step = solve(jax.tree.map(jnp.subtract, wanted, product(solution)))
        return left * jnp.minimum(error, 0.1), jax.tree.map(jnp.add, solution, step)

    def repeat(solution: Any) -> Any:
        first = jnp.minimum(error, 1), solution
        return while_loop(lambda state: state[0] > target, refine, first)[1]

    # XLA would do a part of the loop's work before it, even if it never runs.
    return only_if(error > target, repeat, solve(wanted))


@jax.custom_jvp
def _valued(value: Array, surrogate: Array) -> Array:
    return value


_valued.defjvp(lambda primals, tangents: (_valued(*primals), tangents[1]))


def with_derivative_of(surrogate: Any, value: Any) -> Any:
    """`value`, differentiated like `surrogate`: the same quantity by a less accurate formula."""
    return jax.tree.map(_valued, value, surrogate)


def plain_unless_differentiated(
    plain: Callable[..., Any], differentiable: Callable[..., Any], *arguments: Any
) -> Any:
    """Call `plain`, so that a call which nobody differentiates pays nothing for derivatives."""
    if on_host():
        return plain(*arguments)
    function = jax.custom_jvp(lambda *primals: _lanes_first(varying(plain(*primals))))

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> Any:
        values, changes = jax.jvp(lambda *at: varying(differentiable(*at)), primals, tangents)
        return _lanes_first(values), changes

    return function(*arguments)


@custom_vmap
def _batch_first(tree: Any) -> Any:
    return tree


@_batch_first.def_vmap
def _batch_every_leaf(size: int, batched: list[Any], tree: Any) -> tuple[Any, Any]:
    def spread(leaf: Array, has_axis: bool) -> Array:
        return leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))

    return _batch_first(jax.tree.map(spread, tree, batched[0])), jax.tree.map(lambda _: True, tree)


@jax.custom_jvp
def _lanes_first(tree: Any) -> Any:
    """The identity, except that under `vmap` every leaf has its batch on the first axis.

    JAX takes a custom rule's batch axes from the plain function. If the rule puts them elsewhere,
    and the sizes happen to agree, the derivative is silently transposed.
    """
    return _batch_first(tree)


_lanes_first.defjvp(lambda primals, tangents: (_lanes_first(*primals), tangents[0]))


def map_lanes(attach: Callable[[Any], Any], lanes: Any) -> Any:
    """Attach derivatives lane by lane, so that a backward pass holds one lane's matrices."""
    several = len(jax.tree.leaves(lanes)[0]) > 1
    return map_groups(jax.checkpoint(attach) if several else attach, lanes, 1)


def gated(X: Matrix, *others: Array) -> tuple[Array, ...]:
    """These inputs, with no derivative unless `X` is finite. A bad task's NaN stops here, and
    never reaches an input that it shares with other tasks."""
    finite = finite_rows(X).all()
    small = (jnp.where(finite, value, lax.stop_gradient(value)) for value in others)
    return map_values(lambda x: _valued(x, jnp.where(finite, x, 0)), X), *small


def refuse_derivative(function: Callable[..., Any], advice: str, *arguments: Any) -> Any:
    """Call `function`, and raise an error with `advice` if the call is differentiated."""
    if on_host():
        return function(*arguments)
    guarded = jax.custom_jvp(function)

    @guarded.defjvp
    def refuse(*_: Any) -> NoReturn:
        raise TypeError(
            f"This function cannot be differentiated: the derivative of its steps is not the "
            f"optimum's, and can have the wrong sign. {advice}"
        )

    return guarded(*arguments)
