"""What a loss is to a user and to the solvers, and how autodiff makes one of a smooth function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.namespace import host, on_host, xp
from jaxlin._arrays.precision import epsilon
from jaxlin._arrays.running import compiled, rearrange
from jaxlin._core.data import check_labels


class Terms(Protocol):
    """The losses of some rows, as functions of `residual = origin - scores`.

    A row's `dual` is a slope of its loss, and the optimum has `w = Σ cost · dual · x`.
    """

    @property
    def origin(self) -> Array: ...

    @property
    def softness(self) -> float:
        """One over the largest useful stiffness: 0 for a loss with kinks."""

    def value(self, residual: Array) -> Array: ...

    def prox(self, trial: Array, stiffness: Any) -> Array:
        """The dual after a proximal step from `old`, given

        `trial = (1 - softness · stiffness) · old + stiffness · residual`.
        """

    def curvature(self, trial: Array, stiffness: Any) -> Array:
        """The derivative of `prox` by `trial`."""

    def gap(self, residual: Array, dual: Array, trial: Array) -> Array:
        """The Fenchel–Young gap of the `dual` that `trial` gave. It is never negative."""


class Loss(ABC):
    """A convex loss that is never negative. A subclass must be hashable, as `jit` keeps it static.

    One that is smooth needs only `value`, in `jax.numpy`. For kinks, see `PiecewiseQuadratic`.
    """

    labels: ClassVar[bool] = False
    """Whether `y` must be ±1 or booleans."""
    autodiff: ClassVar[bool] = True
    """Whether `value` needs JAX, and `derivatives` come from it."""
    joint: ClassVar[bool] = False
    """Whether the columns of `y` are the classes of one problem."""
    sure_score: ClassVar[float] = 1.0
    """With `labels`, the size of the bias of a lane that has one class: no loss is left there."""

    @property
    def curvature(self) -> float:
        """Its scale, from which a first-order method takes the length of its steps."""
        return 1.0

    @abstractmethod
    def value(self, scores: Array, y: Array) -> Array:
        """One loss an example, for `scores` and `y` that broadcast together."""

    def derivatives(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        """`value`, and its first and second derivatives by the scores."""
        if not on_host():
            return _differentiate(self, scores, y)
        with host(None), jax.enable_x64(True):
            return jax.tree.map(np.asarray, _differentiate(self, scores, y))

    def terms(self, y: Array, live: Array) -> Terms:
        """For the solvers. Rows that are not `live` have no loss."""
        return SmoothTerms(self, y, live)

    def __call__(self, scores: Float[ArrayLike, "*shape"], y: ArrayLike) -> Float[Array, "*shape"]:
        targets = checks.numeric("y", y)
        given = _aligned(scores, check_labels(targets) if self.labels else targets)
        return (
            self._checked(*map(jnp.asarray, given))
            if self.autodiff
            else rearrange(self._checked, *given)
        )

    def _checked(self, scores: Array, y: Array) -> Array:
        losses = self.value(scores, y)
        # A traced label cannot be refused, so a bad one gives NaN.
        return xp.where(abs(y) == 1, losses, xp.nan) if self.labels else losses


def _aligned(raw_scores: ArrayLike, y: checks.Values) -> tuple[checks.Values, checks.Values]:
    """Line `y` up with `(n, *lanes)` scores: rows first and targets last, never a table."""
    scores = checks.numeric("scores", raw_scores)
    dtype = checks.float_type(scores)
    y = checks.cast(y, dtype)
    if y.shape != scores.shape:
        strengths = scores.ndim - y.ndim
        expected = scores.shape[:1] + scores.shape[1 + strengths :]
        if y.ndim and (strengths < 1 or y.shape != expected):
            raise ValueError(
                f"y has shape {y.shape} and scores has shape {scores.shape}; "
                "give y one entry for each row of scores, and for each target on its last axis."
            )
        shape = y.shape[:1] + (1,) * strengths + y.shape[1:]
        y = rearrange(lambda y: y.reshape(shape), y)
    return checks.cast(scores, dtype), y


@compiled(0)
def _differentiate(loss: Loss, scores: Array, y: Array) -> tuple[Array, Array, Array]:
    def with_slope(scores: Array) -> tuple[Array, Array]:
        value = loss.value(scores, y)
        if jnp.shape(value) != scores.shape:
            raise ValueError(
                f"The loss returned shape {jnp.shape(value)} for scores of shape {scores.shape}; "
                "return one loss an example, and no sum or mean."
            )
        return jax.jvp(lambda at: loss.value(at, y), (scores,), (jnp.ones_like(scores),))

    (value, slope), (_, bend) = jax.jvp(with_slope, (scores,), (jnp.ones_like(scores),))
    return value.astype(scores.dtype), slope.astype(scores.dtype), bend.astype(scores.dtype)


@dataclass(frozen=True)
class SmoothTerms:
    """A smooth loss needs no proximal term: its stiffness is 1, and `trial` is the residual."""

    loss: Loss
    y: Array
    live: Array

    softness = 1.0

    @property
    def origin(self) -> Array:
        return xp.zeros_like(self.y)

    def _derivative(self, order: int, residual: Array) -> Array:
        return xp.where(self.live, self.loss.derivatives(-residual, self.y)[order], 0)

    def value(self, residual: Array) -> Array:
        return self._derivative(0, residual)

    def prox(self, trial: Array, stiffness: Any) -> Array:
        return -self._derivative(1, trial / stiffness)

    def curvature(self, trial: Array, stiffness: Any) -> Array:
        return xp.maximum(self._derivative(2, trial / stiffness), 0) / stiffness

    def gap(self, residual: Array, dual: Array, trial: Array) -> Array:
        """The height above the tangent at `trial`, which needs no conjugate."""
        value, _, bend = self.loss.derivatives(-residual, self.y)
        height = value - self.value(trial) - dual * (residual - trial)
        # Nothing is proved of a function that shows itself negative or concave.
        rounding = epsilon(value.dtype) ** 0.5
        lawful = (value >= -rounding) & (bend >= -rounding)
        return xp.where(self.live, xp.where(lawful, xp.maximum(height, 0), xp.inf), 0)


@dataclass(frozen=True)
class _Function(Loss):
    function: Callable[[Array, Array], Array]

    def value(self, scores: Array, y: Array) -> Array:
        return self.function(*jnp.broadcast_arrays(scores, y))


def as_loss(loss: Loss | Callable[[Array, Array], Array]) -> Loss:
    """A `Loss` as it is, or one made of a smooth JAX function of `(scores, y)`."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            f"loss is {loss!r}; pass one such as `losses.hinge` or `losses.huber(1.0)`, "
            "or a JAX function of (scores, y)."
        )
    return _Function(loss)
