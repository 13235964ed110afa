"""The Hessian `penalty + Σ scale · (diag(q) - q qᵀ) ⊗ x xᵀ` and its products."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._arrays.control import add_diagonal
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide, epsilon, matmul, signed_gram
from jaxlin._arrays.rows import is_small
from jaxlin._core.design import Design
from jaxlin._engine.joint.problem import Problem, by_row_dot, take_rows
from jaxlin.losses._joint import Classes

# A bias that no row holds moves as if it had this share of a typical column's penalty.
DAMPING = 0.03
# Rows under this share of the mean curvature are sampled.
FAINT = 0.3
# Beyond this share of the rows, a copy of some saves nothing.
WORTH_GATHERING = 0.8


class Hessian(NamedTuple):
    design: Design
    classes: Classes
    q: Array
    scale: Array
    penalty: Array
    """`(width,)`, with the damping for the bias."""

    def bend(self, change: Array) -> Array:
        """Each row's curvature times the `change` of its scores, which the host overwrites."""
        change -= self.classes.own(change)
        change -= by_row_dot(self.q, change)[None]
        change *= self.q
        change *= self.scale[None]
        return change

    def times(self, theta: Array) -> Array:
        scores = self.design.scores(theta)
        scores = scores if on_host() else xp.where(self.scale[None] > 0, scores, 0)
        return self.penalty[None] * theta + self.design.combine(self.bend(scores))

    def of_biases(self) -> Array:
        """`(T, T)`, with no damping. Its diagonal is a sum of the rest, which cancels nothing."""
        links = signed_gram(self.q.T, self.scale).astype(self.penalty.dtype)
        links = xp.where(xp.eye(len(links), dtype=bool), 0, links)
        return add_diagonal(-links, links.sum(axis=1))


def sample(size: Array, count: Any) -> Array:
    """Factors for about `count` evenly spaced rows, chosen by their `size`, and 0 for the rest."""
    chance = xp.minimum(size * divide(count, size.sum()), 1)
    drawn = xp.diff(xp.floor(xp.cumsum(chance) + 0.5), prepend=0.0) > 0
    return xp.where(drawn, divide(1, chance), 0)


def hessian_at(problem: Problem, slope: Array, stiffness: Any) -> Hessian:
    design, dtype = problem.design, problem.product_type
    q, scale = problem.loss.jacobian(slope.astype(dtype, copy=False), problem.classes)
    scale = (scale * (problem.C * stiffness * problem.share)).astype(dtype)
    damping = DAMPING * xp.fmin(1 / design.variance.sum(), problem.C * stiffness / len(q))
    return Hessian(design, problem.classes, q, scale, xp.where(design.penalised > 0, 1, damping))


def thinned(problem: Problem, hessian: Hessian, *, sampled: bool = False) -> Hessian:
    """The host keeps only the curved rows and, if `sampled`, few of the faint ones."""
    if not on_host():
        return hessian
    design, classes, q, scale, penalty = hessian
    sampled = sampled and not is_small(len(scale))
    trace = scale * by_row_dot(q, 1 - q) if sampled else scale
    factor = sample(trace.astype(float), len(trace) / FAINT) if sampled else trace > 0
    # A matrix needs a row, even if none is curved.
    rows = np.flatnonzero(factor) if factor.any() else problem.share.argmax()[None]
    if len(rows) < WORTH_GATHERING * len(trace) or not scale.all():
        design, scale = take_rows(design, rows), (scale * factor)[rows].astype(q.dtype)
        classes, q = Classes(classes.label[:, rows]), q.take(rows, axis=1)
    # Subnormal numbers would slow every product many times.
    q = q * (q > epsilon(q.dtype) ** 3) if sampled and q.dtype == np.float32 else q
    return Hessian(design, classes, q, scale, penalty)


def variances(q: Array) -> Array:
    """`q (1 - q)`, which keeps its digits where a class is nearly sure."""
    sure = q > 0.5
    return q * xp.where(sure, xp.where(sure, 0, q).sum(axis=0, keepdims=True), 1 - q)


def written_out(rows: Array, scale: Array, q: Array) -> Array:
    """These rows' part of the Hessian as a matrix, for `q` of shape `(rows, T)`."""
    count, width = q.shape[1], rows.shape[1]
    spread = (q[:, :, None] * rows[:, None]).reshape(len(rows), -1)
    own = (variances(q.T).T[:, :, None] * rows[:, None]).reshape(len(rows), -1)
    blocks = matmul(own.T, scale[:, None] * rows).reshape(count, width, 1, width)
    links = signed_gram(spread, scale).reshape(count, width, count, width)
    same = xp.eye(count, dtype=bool)[:, None, :, None]
    return xp.where(same, blocks, -links).reshape(count * width, -1)
