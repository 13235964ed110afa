"""Losses made of linear and quadratic pieces, which their conjugate describes in four numbers."""

import numbers
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jax import Array

from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import epsilon
from jaxlin.losses._loss import Loss


class PiecewiseQuadratic(Loss):
    """The largest `p · (y - f) - insensitivity · |p| - softness · p² / 2` for `p` in `bounds`.

    With no softness the loss has kinks, and its bounds must be finite. They always include 0.
    """

    autodiff = False

    @property
    def softness(self) -> float:
        return 0.0

    @property
    def insensitivity(self) -> float:
        return 0.0

    @property
    def curvature(self) -> float:
        return 1 / (self.softness or 1)

    @abstractmethod
    def bounds(self, y: Array) -> tuple[Any, Any]:
        """The least and the greatest slope of each row's loss, by its residual."""

    def value(self, scores: Array, y: Array) -> Array:
        return self.derivatives(scores, y)[0]

    def derivatives(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        """Where two pieces meet, these and autodiff's are those of the flatter one."""
        residual, (low, high) = y - scores, self.bounds(y)
        beyond, bend = residual, xp.zeros_like(residual)
        outside = ~(abs(residual) <= self.insensitivity) if self.insensitivity else True
        if self.insensitivity:
            beyond = xp.where(outside, residual - xp.sign(residual) * self.insensitivity, 0)
        if self.softness:
            trial = beyond / self.softness
            slope = xp.where(trial >= high, high, xp.where(trial <= low, low, trial))
            bend = xp.where((trial > low) & (trial < high) & outside, 1 / self.softness, bend)
        else:
            slope = xp.where(beyond > 0, high, xp.where(beyond < 0, low, 0 * beyond))
        return slope * xp.where(slope == 0, 0, beyond - self.softness / 2 * slope), -slope, bend

    def terms(self, y: Array, live: Array) -> "BoxTerms":
        low, high = (xp.where(live, bound, 0).astype(y.dtype) for bound in self.bounds(y))
        return BoxTerms(y, low, high, self.softness, self.insensitivity)


@dataclass(frozen=True)
class BoxTerms:
    """`Terms` whose duals lie in a box."""

    origin: Array
    low: Array
    high: Array
    softness: float
    insensitivity: float

    def _shrunk(self, values: Array, by: Any = 1.0) -> Array:
        """Soft thresholding, at `by` times the insensitivity."""
        if not self.insensitivity:
            return values
        width = by * self.insensitivity
        return values - xp.minimum(xp.maximum(values, -width), width)

    @property
    def margin_slope(self) -> Array:
        """The other side's slope, for a loss that is zero on one side of its kink; else 0."""
        # A value that was traced inside a loop may not be kept.
        return self._kept_margin_slope if on_host() else self._find_margin_slope()

    def _find_margin_slope(self) -> Array:
        return xp.where(self.low * self.high == 0, self.low + self.high, 0)

    @cached_property
    def _kept_margin_slope(self) -> Array:
        return self._find_margin_slope()

    def clip(self, dual: Any) -> Array:
        return xp.minimum(xp.maximum(dual, self.low), self.high)

    def value(self, residual: Array) -> Array:
        beyond = self._shrunk(residual)
        if not self.softness:
            return xp.maximum(self.low * beyond, self.high * beyond)
        slope = self.clip(beyond / self.softness)
        return slope * (beyond - self.softness / 2 * slope)

    def prox(self, trial: Array, stiffness: Any) -> Array:
        return self.clip(self._shrunk(trial, stiffness))

    def curvature(self, trial: Array, stiffness: Any) -> Array:
        moved = self._shrunk(trial, stiffness)
        free = (moved > self.low) & (moved < self.high)
        return free & (moved != 0) if self.insensitivity else free

    def room(self, trial: Array, stiffness: Any) -> Array:
        """How far `trial` can move before the dual does. Negative where the dual is free."""
        moved = self._shrunk(trial, stiffness)
        room = xp.maximum(moved - self.high, self.low - moved)
        if not self.insensitivity:
            return room
        return xp.maximum(room, stiffness * self.insensitivity - abs(trial))

    def gap(self, residual: Array, dual: Array, trial: Array | None = None) -> Array:
        """The conjugate is known, so any dual in the box will do, with or without its `trial`."""
        beyond = self._shrunk(residual)
        if self.softness:
            best = self.clip(beyond / self.softness)
            gap = (best - dual) * (beyond - self.softness / 2 * (best + dual))
        else:
            gap = xp.maximum((self.low - dual) * beyond, (self.high - dual) * beyond)
        if not self.insensitivity:
            return gap
        return gap + (self.insensitivity * abs(dual) - dual * (residual - beyond))

    def is_free(self, dual: Array) -> Array:
        """Whether a dual is off the linear pieces by more than its rounding."""
        grown = dual * (1 + 8 * epsilon(answer_type(dual.dtype)))
        free = (grown > self.low) & (grown < self.high)
        return free & (dual != 0) if self.insensitivity else free

    def nearest_corner(self, dual: Array) -> Array:
        """The nearest dual that is the slope of a whole linear piece."""
        corner = xp.where(dual - self.low > self.high - dual, self.high, self.low)
        return xp.where(abs(dual) < abs(dual - corner), 0, corner) if self.insensitivity else corner

    def piece(self, dual: Array) -> tuple[Array, Array]:
        """The least and the greatest residual at which `dual` is a slope. Equal at a kink."""
        centre, width = self.softness * dual, self.insensitivity
        least = xp.where(dual > 0, centre + width, centre - width)
        greatest = xp.where(dual < 0, centre - width, centre + width)
        return xp.where(dual > self.low, least, -xp.inf), xp.where(
            dual < self.high, greatest, xp.inf
        )


def parameter(name: str, value: Any, *, zero_allowed: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; pass a Python number, which `jit` keeps static.")
    if not (0 < float(value) < np.inf or (zero_allowed and value == 0)):
        sign = "zero or more" if zero_allowed else "positive"
        raise ValueError(f"{name} is {value}; it must be finite and {sign}.")
    return float(value)
