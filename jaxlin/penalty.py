"""The penalty `R(w) = Σ scale · ((1 - l1_ratio) w² + 2 l1_ratio |w|)`, which every family takes."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey
from jax.typing import DTypeLike

from jaxlin._arrays import checks
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False)
class Penalty:
    """What stands for `‖w‖²` in an objective. A pytree, differentiable in its two arrays.

    `scale` has one positive entry a feature; for ridge, 0 leaves a column unpenalised. `l1_ratio`
    runs from 0 to the lasso's 1, and `nonnegative` constrains `w`. The bias is always free.
    """

    scale: Any = None
    l1_ratio: Any = 0.0
    nonnegative: bool = False

    @property
    def selects(self) -> bool:
        """Whether entries of `w` can be exactly zero, for all that is known without the arrays."""
        return self.nonnegative or self.has_l1

    @property
    def has_l1(self) -> bool:
        """A ratio of 0.0 stays a constant under `jit`, so the program keeps its quicker solver."""
        return not (type(self.l1_ratio) is float and self.l1_ratio == 0)

    def tree_flatten_with_keys(self) -> tuple[Any, bool]:
        l1_ratio = self.l1_ratio if self.has_l1 else None
        leaves = (GetAttrKey("scale"), self.scale), (GetAttrKey("l1_ratio"), l1_ratio)
        return leaves, self.nonnegative

    @classmethod
    def tree_unflatten(cls, nonnegative: bool, leaves: Any) -> "Penalty":
        scale, l1_ratio = leaves
        return cls(scale, 0.0 if l1_ratio is None else l1_ratio, nonnegative)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ElasticNet:
    """`½ R(w)` by feature, for the solvers: `½ square · w² + slope · |w|`, for `w ≥ floor`."""

    square: Array
    slope: Array
    floor: Array
    """0 or minus infinity."""

    @classmethod
    def of(cls, penalty: Penalty | None, features: int, dtype: DTypeLike) -> "ElasticNet":
        penalty, ones = penalty or Penalty(), xp.ones(features, dtype)
        scale = ones if penalty.scale is None else penalty.scale
        floor = 0 * ones if penalty.nonnegative else -xp.inf * ones
        return cls(scale * (1 - penalty.l1_ratio), scale * penalty.l1_ratio, floor)

    @property
    def in_range(self) -> Array:
        both = xp.stack([self.square, self.slope])
        return ((both >= 0) & (both < xp.inf)).all()

    @property
    def is_bounded(self) -> Array:
        """By feature, whether something holds `w` at zero."""
        return (self.slope > 0) | (self.floor == 0)

    def value(self, w: Array) -> Array:
        """Over the last axis. It is infinite where `w` breaks its constraint."""
        terms = w * (along(self.square, w) / 2 * w + along(self.slope, w) * xp.sign(w))
        return xp.sum(terms, axis=-1) + xp.where((w < along(self.floor, w)).any(-1), xp.inf, 0)

    def gradient(self, w: Array) -> Array:
        """At `w = 0` the L1 term adds nothing, as in `jax.grad` of `value`."""
        return along(self.square, w) * w + along(self.slope, w) * xp.sign(w)


def check_penalty(
    penalty: Any, features: int, dtype: DTypeLike, *, zero_allowed: bool = False
) -> Penalty | None:
    """With arrays of `dtype`, or None for `‖w‖²`. `zero_allowed` is of the scales."""
    if penalty is None:
        return None
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty is {penalty!r}; pass one such as `jaxlin.Penalty(l1_ratio=1.0)`.")
    ratio: Any = checks.numeric("penalty.l1_ratio", penalty.l1_ratio)
    if ratio.ndim or not (checks.is_hidden(ratio) or 0 <= np.asarray(ratio) <= 1):
        raise ValueError(f"penalty.l1_ratio is {penalty.l1_ratio}; pass one number from 0 to 1.")
    ratio = checks.cast(ratio, dtype) if checks.is_hidden(ratio) or np.asarray(ratio) else 0.0
    scale = None if penalty.scale is None else checks.numeric("penalty.scale", penalty.scale)
    if scale is not None and scale.shape != (features,):
        raise ValueError(
            f"penalty.scale has shape {scale.shape}; pass one entry a feature, ({features},)."
        )
    if scale is not None and not checks.is_hidden(scale):
        values = np.asarray(checks.cast(np.asarray(scale), dtype))
        holds = (values >= 0 if zero_allowed else values > 0) & (values < np.inf)
        sign = "zero or more" if zero_allowed else "positive (only ridge takes 0)"
        checks.require("penalty.scale", scale, holds, f"it must be finite and {sign}.")
    scale = None if scale is None else checks.cast(scale, dtype)
    checked = Penalty(scale, ratio, checks.flag("penalty.nonnegative", penalty.nonnegative))
    return checked if checked.selects or scale is not None else None


def refuse_selection(penalty: Penalty | None, what: str, remedy: str) -> None:
    if penalty is not None and penalty.selects:
        raise ValueError(f"{what} takes no penalty with l1_ratio or nonnegative. {remedy}")
