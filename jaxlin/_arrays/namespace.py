"""The array library of the running call: NumPy on the host, and `jax.numpy` everywhere else.

Solvers are written once, against `xp` and `control`. On the host they work in float64 whatever the
type of the answer, and only a large `X` stays as it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

# The float type of a host call's answer, or None outside one.
_answer_type: ContextVar[np.dtype | None] = ContextVar("answer_type", default=None)


class _Namespace:
    def __getattribute__(self, name: str) -> Any:
        return getattr(jnp if _answer_type.get() is None else np, name)


xp: Any = _Namespace()


def on_host() -> bool:
    return _answer_type.get() is not None


@contextmanager
def host(answer: np.dtype | None) -> Iterator[None]:
    """Run on NumPy, for an answer of this float type. None returns to JAX for a while."""
    token = _answer_type.set(answer)
    try:
        # As under XLA, a lane that is masked out may overflow or divide by zero.
        with np.errstate(all="ignore"):
            yield
    finally:
        _answer_type.reset(token)


def answer_type(working: DTypeLike) -> np.dtype:
    """The float type of the caller's data and results, given that of the solver's vectors."""
    answer = _answer_type.get()
    return np.dtype(working) if answer is None else answer


def working_type(X: Any) -> np.dtype:
    """The float type of the solver's vectors."""
    return np.dtype(np.float64 if on_host() else X.dtype)


def rounded(values: Any) -> Any:
    """`values` as the caller will get them, so that a gap is that of the model returned."""
    answer = _answer_type.get()
    return values if answer is None else np.asarray(values, answer).astype(np.float64)
