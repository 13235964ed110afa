"""Tall data as `d + 1` rows with the same squared errors, so that a path reads `X` only once."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._arrays import lapack
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._arrays.sparse import DENSE_SIDE, SparseMatrix
from jaxlin._core.design import describe_sample
from jaxlin._engine.linear.gram import normal_equations
from jaxlin._engine.problem import Task

# It pays from this many rows a column.
TALL = 4
# The Gram matrix and its root err by at most about this many roundings of the diagonal.
ROUNDINGS = 64.0


class Compression(NamedTuple):
    task: Task
    """Of centred rows, so it has no bias."""
    mean: Any
    level: Any
    lengths: Any
    """Of the columns as they were summed, and then of the target."""

    def error(self, w: Any) -> Any:
        """A bound on what the sums' rounding does to an objective at `w`, and to its optimum."""
        return ROUNDINGS * epsilon(float) * (abs(w) @ self.lengths[:-1] + self.lengths[-1]) ** 2


def compress(task: Task, intercept: bool) -> Compression | None:
    """For the host. None where it would save nothing."""
    (rows, d), weight = task.X.shape, task.weight
    if isinstance(task.X, SparseMatrix) or d > min(rows / TALL, DENSE_SIDE) or not task.valid:
        return None
    design, total = describe_sample(task.X, weight, intercept=intercept), weight.sum()
    y = np.where(weight > 0, task.y, 0)
    first = y[np.argmax(weight)]
    level = (first + weight @ (y - first) / total) * intercept
    y = y - level
    gram, pull = normal_equations(design, weight, y[None])
    sums = xp.block([[gram.matrix[:d, :d], pull.T[:d]], [pull[:, :d], weight @ y**2]])
    lengths = np.sqrt(sums.diagonal())
    means = np.append(gram.matrix[d, :d], pull[0, d]) / total if intercept else np.zeros(d + 1)
    sums -= total * np.outer(means, means)
    # A constant column is left with its rounding alone.
    scale = np.where(sums.diagonal() > ROUNDINGS * epsilon(float) * lengths**2, lengths, 0)
    values, vectors = lapack.eigh(divide(sums, xp.outer(scale, scale)))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * scale
    few = task._replace(X=root[:, :d], y=root[:, d], weight=xp.ones(d + 1))
    return Compression(few, design.shift + means[:d], level + means[d], lengths)
