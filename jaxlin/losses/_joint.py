"""Losses of all the classes' scores together, for `Y = svm.one_vs_rest(labels, T)`."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import jax
from jax import Array

from jaxlin._arrays.namespace import on_host, xp
from jaxlin.losses._loss import Loss

# Below any score, and far from overflow.
NEVER = -1e30


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Classes:
    """Each row's class. Arrays by class and row have the classes on their first axis."""

    label: Array
    """`(1, *rows)`."""
    present: Array | None = None
    """`(T, 1)`: which classes take part, if not all."""

    @cached_property
    def _places(self) -> tuple[Any, ...]:
        return self.label, *xp.indices(self.label.shape, sparse=True)[1:]

    def members(self, count: int) -> Array:
        index = xp.arange(count, dtype=self.label.dtype)
        return index.reshape(-1, *(1,) * (self.label.ndim - 1)) == self.label

    def own(self, values: Array) -> Array:
        """The entry of each row's class."""
        if on_host():
            return values[self._places]
        return xp.where(self.members(len(values)), values, 0).sum(axis=0, keepdims=True)

    def with_own(self, values: Any, own: Any) -> Array:
        """`values` with that entry replaced. The host writes in place."""
        if on_host():
            values[self._places] = own
            return values
        return xp.where(self.members(len(values)), own, values)

    def balanced(self, others: Array) -> Array:
        """`others`, with the own entries that make each row's sum zero."""
        others = self.with_own(others, 0)
        return self.with_own(others, -others.sum(axis=0, keepdims=True))

    def masked(self, values: Array) -> Array:
        return values if self.present is None else xp.where(self.present, values, NEVER)


class JointLoss(Loss):
    """`max over probabilities p of p · leads + entropy(p)`, for some concave entropy.

    A class's lead is its score less that of the row's own class, plus `margin` for any other.
    The solvers hold `slope = p - [own class]`, which keeps its digits where `p` is nearly sure.
    """

    labels = True
    autodiff = False
    joint = True
    margin: ClassVar[float] = 0.0
    """A loss with a margin has kinks, and no entropy."""

    def leads(self, scores: Array, classes: Classes) -> Array:
        leads = scores - (classes.own(scores) - self.margin)
        return classes.with_own(leads, 0) if self.margin else leads

    @abstractmethod
    def by_row(self, leads: Array, classes: Classes) -> Array:
        """The loss."""

    @abstractmethod
    def slope(self, leads: Array, classes: Classes) -> Array:
        """Its gradient, or one of its subgradients."""

    def prox(self, trial: Array, classes: Classes) -> Array:
        """The slope after a proximal step. A smooth loss takes none, and `trial` is its leads."""
        return self.slope(trial, classes)

    @abstractmethod
    def jacobian(self, slope: Array, classes: Classes) -> tuple[Array, Array]:
        """`q` and `scale`, for which `prox` has the Jacobian `scale · (diag(q) - q qᵀ)`."""

    @abstractmethod
    def dual_value(self, slope: Array, classes: Classes) -> Array:
        """Minus the conjugate of the loss as a function of the scores. It is never negative."""

    def value(self, scores: Array, y: Array) -> Array:
        """One loss an example, for classes along the last axis."""
        scores, y = (xp.moveaxis(part, -1, 0) for part in xp.broadcast_arrays(scores, y))
        classes = Classes(y.argmax(axis=0)[None])
        return self.by_row(self.leads(scores, classes), classes)

    def _checked(self, scores: Array, y: Array) -> Array:
        if y.ndim == 0 or y.shape[-1] < 2:
            raise ValueError(f"y has shape {y.shape}; {ONE_COLUMN_A_CLASS}")
        sound = (abs(y) == 1).all(axis=-1) & ((y > 0).sum(axis=-1) == 1)
        return xp.where(sound, self.value(scores, y), xp.nan)


ONE_COLUMN_A_CLASS = (
    "a joint loss needs a column for each class, with one +1 a row. "
    "Pass `svm.one_vs_rest(labels, num_classes)`."
)
