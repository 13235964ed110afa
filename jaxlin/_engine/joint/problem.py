"""The joint problem `½‖W‖² + Σ cost · loss(W x + b)`, and its duality gap.

`theta` is `(T, width)`, and arrays by class and row are `(T, n)`. Any probabilities `p` for the
rows, whose costs add up to each class's own, bound the optimum from below by

    Σ cost · dual_value(p) - ½‖v‖²,  with  v = Σ cost · ([own class] - p) xᵀ.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array

from jaxlin._arrays.matrix import map_values
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide, inner
from jaxlin._arrays.sparse import DENSE_SIDE, SparseMatrix
from jaxlin._core.data import Data, by_target
from jaxlin._core.design import Design, describe
from jaxlin._engine.linear.row_space import RowSpace, row_space
from jaxlin._engine.problem import Options, Task
from jaxlin.losses._joint import Classes, JointLoss

# The host multiplies in float32 while the columns' means are within this many spreads of zero.
ROUGH_OFFSET = 10.0


@dataclass(frozen=True)
class RoughDesign(Design):
    """On the host, products in the type of a large `X`, which take under half the time."""

    def scores(self, theta: Any, **_: bool) -> Any:
        w = theta[:, : self.features]
        scores = w.astype(self.X.dtype) @ self.X.T
        scores += (self.bias(theta) - w @ self.shift).astype(self.X.dtype)[:, None]
        return scores

    def combine(self, coefficients: Any, **_: bool) -> Any:
        total = coefficients.sum(axis=1).astype(np.float64)
        sums = coefficients.astype(self.X.dtype, copy=False) @ self.X
        return self.extend(sums - np.outer(total, self.shift), total)

    def rows(self, index: Any, real: Any) -> Any:
        return self._host_rows(self.X[index], real, self.X.dtype)


def rough(design: Design) -> Design:
    """The design for a first attempt."""
    if not isinstance(design.X, np.ndarray) or design.X.dtype == np.float64:
        return design
    near = inner(design.shift, design.shift) <= ROUGH_OFFSET**2 * design.variance.sum()
    return RoughDesign(**vars(design)) if near else design


def take_rows(design: Design, index: Any) -> Design:
    """For the host."""
    X = design.X
    return replace(design, X=X.take_rows(index) if isinstance(X, SparseMatrix) else X[index])


def centred(design: Design, live: Any = None) -> Design:
    """For XLA, a copy of the rows with the shift taken off, as its sums have no digits to spare."""
    if on_host() or isinstance(design.X, SparseMatrix):
        return design

    def centre(rows: Array) -> Array:
        rows = rows - design.shift[None]
        return rows if live is None else xp.where(live[:, None], rows, 0)

    return replace(design, X=map_values(centre, design.X), shift=xp.zeros_like(design.shift))


def find_classes(y: Array, weight: Array) -> Classes:
    """From `(T, n)` booleans. A class takes part if a weighted row has it."""
    present = (y & (weight[None] > 0)).any(axis=1)
    label = y.argmax(axis=0)
    label = xp.where(present[label], label, present.argmax())[None]
    return Classes(label, None if on_host() and present.all() else present[:, None])


class Bound(NamedTuple):
    objective: Array
    gap: Array
    """Absolute, as is the next."""
    distance: Array
    """`½‖w - v‖²`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Row `i` has the cost `C · share[i]`."""

    loss: JointLoss = field(metadata={"static": True})
    design: Design
    classes: Classes
    share: Array
    sums: Array
    """`(T, width)`: the sum of each class's rows times their shares."""
    C: Any = 1.0

    @property
    def has_kinks(self) -> bool:
        return bool(self.loss.margin)

    @property
    def present(self) -> Array:
        """`(T, 1)`: 1 for a class that takes part, and else 0."""
        ones = xp.ones_like(self.sums[:, :1])
        return ones if self.classes.present is None else xp.where(self.classes.present, ones, 0)

    @property
    def spread(self) -> Array:
        """How far a typical row's full pull moves its own score."""
        variance = self.design.variance.sum()
        return self.C * inner(self.share, self.share) * xp.where(variance > 0, variance, 1)

    @property
    def first_stiffness(self) -> Array:
        """Soft enough for a cold start, where the rows may still go to any class."""
        return xp.fmin(1 / self.spread, self.spread**-0.5)

    @property
    def product_type(self) -> Any:
        return self.design.X.dtype if isinstance(self.design, RoughDesign) else self.share.dtype

    def level(self, theta: Array) -> Array:
        """Without what all classes have in common, which no loss sees."""
        if self.classes.present is None:
            return theta - theta.sum(axis=0, keepdims=True) / len(theta)
        present = self.present
        theta = present * theta
        return theta - present * theta.sum(axis=0, keepdims=True) / xp.maximum(present.sum(), 1)

    def total(self, by_row: Array) -> Array:
        return self.C * xp.sum(self.share * by_row)

    def squared_norm(self, theta: Array) -> Array:
        return xp.sum(theta[:, : self.design.features] ** 2)

    def scores(self, theta: Array) -> Array:
        """Zero for rows of zero weight, which may hold anything."""
        # A smooth loss does not amplify their rounding, so rough scores stay narrow.
        dtype = theta.dtype if self.has_kinks else self.product_type
        scores = self.design.scores(theta).astype(dtype, copy=False)
        if on_host() and self.share.all():
            return scores
        return xp.where(self.share[None] > 0, scores, 0)

    def leads(self, theta: Array) -> Array:
        return self.loss.leads(self.scores(theta), self.classes)

    def pull(self, slope: Array) -> Array:
        """`v`, and in the bias's place each class's imbalance."""
        return -self.C * self.design.combine(slope * self.share.astype(slope.dtype)[None])

    def bound(self, theta: Array, pull: Array, loss: Array, dual: Array, error: Any = 0) -> Bound:
        """From the totals of the loss and the dual value, and the `error` of `pull` in length.

        Probabilities that do not balance are mixed with just enough of some that all rows share.
        """
        design, mixed = self.design, 0.0
        if design.intercept:
            mass, imbalance = self.C * self.sums[:, -1:], pull[:, -1:]
            mixed = xp.clip(divide(-imbalance, mass - xp.minimum(imbalance, 0)).max(), 0, 1)
            pull = (1 - mixed) * pull + mixed * self.C * self.sums
            pull -= pull[:, -1:] * self.sums.sum(axis=0, keepdims=True)
        objective = self.squared_norm(theta) / 2 + loss
        lower = (1 - mixed) * dual - (xp.sqrt(self.squared_norm(pull)) + error) ** 2 / 2
        distance = (xp.sqrt(self.squared_norm(theta - pull)) + error) ** 2 / 2
        return Bound(objective, objective - lower, distance)


def joint_task(data: Data) -> tuple[Task, Array]:
    """Inside a solver, all classes as one task, and whether it has no weighted row."""
    targets = by_target(data, labels=True)
    single = ((targets.y > 0).sum(axis=0) == 1) | (targets.weight == 0)
    task = Task(targets.X, targets.y > 0, targets.weight, targets.valid.all() & single.all())
    return task, xp.any(xp.asarray(targets.empty))


class Setup(NamedTuple):
    design: Design
    whole: Problem
    """In the columns of `X`, for the certificate."""
    space: RowSpace
    reduced: Problem
    """In the coordinates of `space`, for the solvers."""


def set_up(options: Options, task: Task) -> Setup:
    """`task.y` is `(T, n)`, and true for a row's class."""
    share = task.weight / task.weight.max()
    share /= share.sum()
    classes = find_classes(task.y, share)
    design = describe(task.X, share, intercept=options.intercept)

    def problem_of(design: Design) -> Problem:
        sums = design.combine(xp.where(classes.members(len(task.y)), share[None], 0))
        return Problem(cast(JointLoss, options.loss), design, classes, share, sums)

    whole = problem_of(centred(design, share > 0))
    has_kernel = len(share) <= DENSE_SIDE and not isinstance(task.X, SparseMatrix)
    space = row_space(whole.design, share) if has_kernel else RowSpace(whole.design, None)
    return Setup(design, whole, space, whole if space.basis is None else problem_of(space.design))


def by_row_dot(a: Array, b: Array) -> Array:
    """The sum of `a · b` over the classes, for which the host makes no temporary."""
    return xp.einsum("tn,tn->n", a, b) if on_host() else xp.sum(a * b, axis=0)
