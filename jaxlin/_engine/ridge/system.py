"""A weighted design and a grid of alphas, and the choice of how to invert them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import jax
from jax import Array

from jaxlin._arrays.control import select_lanes, while_loop
from jaxlin._arrays.manual import varying
from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import epsilon, inner, sum_squares
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design, describe, describe_sample
from jaxlin._engine.linear.factor import (
    CHOLESKY_ERROR,
    RANK_ROUNDINGS,
    Factor,
    Gram,
    by_lane,
    cholesky_factor,
    factorise,
    with_spectrum,
)
from jaxlin._engine.linear.gram import normal_equations
from jaxlin._engine.linear.iterative import iterative_factor
from jaxlin._engine.linear.kernel import (
    CentredRows,
    Kernel,
    centred_rows,
    host_kernel,
    is_wide,
    make_kernel,
    over_scale,
)
from jaxlin._engine.linear.systems import AnyFactor

Result = TypeVar("Result")

# The host reads the rows again beyond this error, as leverages and variances go unrefined.
HOST_CHOLESKY_ERROR = 1e-9


class Centred(NamedTuple):
    """T targets that share their weights."""

    y: Array
    """`(T, n)`, less `level`, with zeros for the rows that have no weight."""
    level: Array
    spread: Array
    """The objective of the model that predicts `level`."""
    floor: Array
    """The rounding level of the zero model's objective. A perfect fit's gap is relative to it."""


def centre(y: Array, weight: Array, *, intercept: bool) -> Centred:
    total = weight.sum()
    heaviest = (xp.arange(len(weight)) == xp.argmax(weight)).astype(y.dtype)
    mean, typical = inner(y, weight / total), inner(y, heaviest)
    # Any level near the mean will do, and this one leaves a constant target exactly zero.
    near = abs(mean - typical) <= 256 * epsilon(y.dtype) * abs(typical)
    level = xp.where(near, typical, mean) * float(intercept)
    y = y - level[:, None]
    if not (on_host() and weight.all()):
        y = xp.where(weight[None] > 0, y, 0)
    spread = sum_squares(y, weight)
    return Centred(y, level, spread, epsilon(answer_type(y.dtype)) * (spread + total * level**2))


@dataclass(frozen=True)
class System:
    design: Design
    weight: Array
    alpha: Array
    """`(K,)`, or `(K, T)` where there is a Gram matrix."""
    rows: CentredRows | None
    """Present where the work is done on the rows' side."""
    gram: Gram | None
    """Absent for data too large to factorise."""
    pull: Array | None = None
    """The right-hand sides of the normal equations."""
    quick: bool = False
    """Whether Cholesky is the only route, since the host can redo what that gets wrong."""
    tolerated: float = CHOLESKY_ERROR
    """Otherwise, the error beyond which the rows are read again."""
    origin: Array | float = 0.0
    """What had been taken from the rows before the design's own shift."""
    narrow: bool = False
    """Whether the host formed the Gram matrix in the float type of `X`."""

    @property
    def eps(self) -> float:
        """The precision of the Gram matrix."""
        return epsilon(self.design.X.dtype if self.narrow else self.weight.dtype)

    @property
    def strength(self) -> Array:
        """`alpha` by lane: `(K, 1)` or `(K, T)`."""
        return by_lane(self.alpha)

    @property
    def stretch(self) -> Any:
        """From a squared length in the penalty's norm to a bound on that of `w`."""
        return 1 / self.design.least_scale

    @cached_property
    def input_noise(self) -> Array:
        """For each line of the Gram matrix, the squared length of the input's own rounding."""
        gram, eps = self.gram, epsilon(answer_type(self.weight.dtype))
        assert gram is not None
        noise = gram.noise + (RANK_ROUNDINGS * eps / 2) ** 2 * gram.squares
        if self.rows is not None:
            noise += (
                self.weight * over_scale((eps * self.design.shift) ** 2, self.design.scale).sum()
            )
        return noise

    def with_noise(self, noise: Array) -> "System":
        """This system, in which directions that are no longer than `noise` count as null."""
        assert self.gram is not None
        return replace(self, gram=self.gram._replace(noise=noise))

    def factor_at(self, alpha: Array) -> AnyFactor:
        """A factor for one of the alphas."""
        return self._only_factor if self.alpha.size == 1 else self._factorise(alpha)

    def factor_from(self, alpha: Array) -> Factor:
        """A factor for this alpha, and for the larger ones that it `serves`."""
        least = self._factorise(alpha)
        assert isinstance(least, Factor) and self.gram is not None
        return with_spectrum(self.gram, least)

    @cached_property
    def _only_factor(self) -> AnyFactor:
        return self._factorise(self.alpha.reshape(-1)[0])

    def _factorise(self, alpha: Array) -> AnyFactor:
        if self.gram is None:
            return iterative_factor(self.design, self.weight, self.rows, alpha, quick=self.quick)
        if self.quick:
            return cholesky_factor(self.gram, alpha)
        usual = HOST_CHOLESKY_ERROR if on_host() else CHOLESKY_ERROR
        return factorise(self.gram, alpha, many=False, tolerated=min(usual, self.tolerated))

    def by_factor(self, work: Callable[[Any], Result]) -> Result:
        """Run `work(factor)`, and take each alpha's results from a factor that serves it.

        One factorisation serves all alphas, unless they and the data's spectrum both span more
        decades than the float type resolves. Then the larger alphas get another.
        """
        alpha = self.alpha
        if self.gram is None or alpha.size == 1:
            return work(self.factor_at(alpha.reshape(-1)[0]))

        def band(pending: Array) -> tuple[Array, Result]:
            factor = self.factor_from(xp.where(pending, alpha, xp.inf).min())
            return pending & (factor.serves(alpha) | (alpha == factor.alpha)), work(factor)

        # Under `jit`, it is traced once for both its shapes and the loop.
        solve_band = band if on_host() else jax.jit(band)

        def next_band(carry: tuple[Array, Result]) -> tuple[Array, Result]:
            pending, results = carry
            served, new = solve_band(pending)
            return pending & ~served, select_lanes(served, new, results)

        everything = xp.ones(alpha.shape, bool)
        if on_host():
            served, results = band(everything)
            first = ~served, results
        else:
            shapes = jax.eval_shape(solve_band, varying(everything))[1]
            first = everything, jax.tree.map(lambda leaf: xp.zeros(leaf.shape, leaf.dtype), shapes)
        return while_loop(lambda carry: carry[0].any(), next_band, first)[1]


def wide_system(design: Design, weight: Array, alpha: Array, kernel: Kernel | None) -> System:
    rows = centred_rows(design, weight, kernel)
    return System(design, weight, alpha, rows, None if kernel is None else rows.gram())


def make_system(
    X: Matrix,
    weight: Array,
    alpha: Array,
    *,
    intercept: bool,
    y: Array | None = None,
    quick: bool = False,
    narrow: bool = False,
    scale: Array | None = None,
) -> System:
    """With `narrow`, the host forms the Gram matrix in the float type of `X`."""
    if is_matrix_free(X):
        design = replace(describe(X, weight, intercept=intercept), scale=scale)
        # Unpenalised columns cannot be projected out by products alone.
        rows = centred_rows(design, weight, None) if is_wide(X) and scale is None else None
        return System(design, weight, alpha, rows, None, quick=quick)
    if is_wide(X):
        narrow = narrow and scale is None
        if quick and on_host():
            design, kernel = host_kernel(X, weight, scale, intercept=intercept, narrow=narrow)
        else:
            design = replace(describe(X, weight, intercept=intercept), scale=scale)
            kernel = make_kernel(design, weight)
        rows = centred_rows(design, weight, kernel)
        gram = rows.gram()
        if narrow:
            gram = gram._replace(cancelled=epsilon(X.dtype) * gram.squares)
        return System(design, weight, alpha, rows, gram, quick=quick, narrow=narrow)
    # A shift only has to be near the mean.
    design = replace(describe_sample(X, weight, intercept=intercept), scale=scale)
    return tall_system(design, weight, alpha, y, quick=quick, narrow=narrow)


def tall_system(
    design: Design,
    weight: Array,
    alpha: Array,
    y: Array | None,
    *,
    quick: bool,
    narrow: bool = False,
) -> System:
    """Of `design`, the shift and the variances need only be rough."""
    y = xp.zeros((0, len(weight)), weight.dtype) if y is None else y
    gram, pull = normal_equations(design, weight, y, narrow=narrow, in_place=quick)
    variance = gram.squares[: design.features] / weight.sum()
    design = replace(design, variance=variance, reach=xp.full_like(variance, xp.inf))
    gram = gram._replace(metric=design.metric)
    return System(design, weight, alpha, None, gram, pull, quick, narrow=narrow)
