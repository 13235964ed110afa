"""A weighted design and a grid of alphas, and the choice of how to invert them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import jax
from jax import Array

from jaxlin._arrays.control import select_lanes, while_loop
from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design, describe, describe_sample
from jaxlin._engine.linear.factor import Gram, factorise
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.linear.iterative import iterative_factor
from jaxlin._engine.linear.kernel import CentredRows, Kernel, centred_rows, is_wide, make_kernel
from jaxlin._engine.linear.systems import AnyFactor

Result = TypeVar("Result")


@dataclass(frozen=True)
class System:
    design: Design
    weight: Array
    alpha: Array
    rows: CentredRows | None
    """Present where the work is done on the rows' side."""
    gram: Gram | None
    """Absent for data too large to factorise."""

    def factor_at(self, alpha: Array) -> AnyFactor:
        """A factor for one of the alphas."""
        return self._only_factor if len(self.alpha) == 1 else self._factorise(alpha)

    @cached_property
    def _only_factor(self) -> AnyFactor:
        return self._factorise(self.alpha[0])

    def _factorise(self, alpha: Array) -> AnyFactor:
        if self.gram is None:
            return iterative_factor(self.design, self.weight, self.rows, alpha)
        return factorise(self.gram, alpha, many=False)

    def by_factor(self, work: Callable[[Any], Result]) -> Result:
        """Run `work(factor)`, and take each alpha's results from a factor that serves it.

        One factorisation serves all alphas, unless they and the data's spectrum both span more
        decades than the float type resolves. Then the larger alphas get another.
        """
        alpha, gram = self.alpha, self.gram
        if gram is None or len(alpha) == 1:
            return work(self.factor_at(alpha[0]))

        def band(pending: Array) -> tuple[Array, Result]:
            factor = factorise(gram, xp.where(pending, alpha, xp.inf).min(), many=True)
            return pending & (factor.serves(alpha) | (alpha == factor.alpha)), work(factor)

        def next_band(carry: tuple[Array, Result]) -> tuple[Array, Result]:
            pending, results = carry
            served, new = band(pending)
            return pending & ~served, select_lanes(served, new, results)

        everything = xp.ones(len(alpha), bool)
        if on_host():
            served, results = band(everything)
            first = ~served, results
        else:
            shapes = jax.eval_shape(band, everything)[1]
            first = everything, jax.tree.map(lambda leaf: xp.zeros(leaf.shape, leaf.dtype), shapes)
        return while_loop(lambda carry: carry[0].any(), next_band, first)[1]


def wide_system(design: Design, weight: Array, alpha: Array, kernel: Kernel | None) -> System:
    rows = centred_rows(design, weight, kernel)
    return System(design, weight, alpha, rows, None if kernel is None else rows.gram())


def make_system(X: Matrix, weight: Array, alpha: Array, *, intercept: bool) -> System:
    if is_wide(X):
        design = describe(X, weight, intercept=intercept)
        kernel = None if is_matrix_free(X) else make_kernel(design, weight)
        return wide_system(design, weight, alpha, kernel)
    if is_matrix_free(X):
        return System(describe(X, weight, intercept=intercept), weight, alpha, None, None)
    # A shift only has to be near the mean, and the Gram matrix has the variances.
    design = describe_sample(X, weight, intercept=intercept)
    gram = column_gram(design, weight)
    variance = xp.diagonal(gram.matrix)[: design.features] / weight.sum()
    return System(
        replace(design, variance=variance, reach=xp.full_like(variance, xp.inf)),
        weight,
        alpha,
        None,
        gram,
    )
