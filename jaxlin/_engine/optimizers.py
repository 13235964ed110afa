"""One calling convention for optax's optimizers, including the few that have their own."""

from typing import Any, NamedTuple

import jax

from jaxlin._arrays.lazy import optax


class _Lookahead(NamedTuple):
    """The loop holds the fast parameters, so the slow ones travel with the state."""

    inner: Any
    slow: Any


def adapted(optimizer: Any) -> Any:
    """`optimizer` for plain parameters, taking `value`, `grad` and `value_fn` with each update."""

    def init(params: Any) -> Any:
        both = optax.LookaheadParams.init_synced(params)
        if _looks_ahead(optimizer, both):
            return _Lookahead(optimizer.init(both), params)
        return optimizer.init(params)

    def update(updates: Any, state: Any, params: Any, **extra: Any) -> tuple[Any, Any]:
        if not isinstance(state, _Lookahead):
            return _update(optimizer, updates, state, params, **extra)
        both = optax.LookaheadParams(params, state.slow)
        moves, inner = _update(optimizer, updates, state.inner, both, **extra)
        return moves.fast, _Lookahead(inner, optax.apply_updates(state.slow, moves.slow))

    return optax.GradientTransformationExtraArgs(init, update)


def _looks_ahead(optimizer: Any, both: Any) -> bool:
    def is_lookahead(node: Any) -> bool:
        return isinstance(node, optax.LookaheadState)

    try:
        state = jax.eval_shape(optimizer.init, both)
    except (AttributeError, KeyError, TypeError, ValueError):
        # It was made for the parameters' own structure.
        return False
    return any(map(is_lookahead, jax.tree.leaves(state, is_leaf=is_lookahead)))


def _update(optimizer: Any, *arguments: Any, **extra: Any) -> tuple[Any, Any]:
    update = optax.with_extra_args_support(optimizer).update
    try:
        return update(*arguments, **extra)
    except TypeError as error:
        # `contrib.sam` takes no keyword but its own, and a chain's signature does not show it.
        if "unexpected keyword argument" not in str(error):
            raise
    return update(*arguments, grad_fn=lambda params, _: jax.grad(extra["value_fn"])(params))
