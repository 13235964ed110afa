"""The covariance of least-squares coefficients, as a square root, from the fit's own factor.

The variance of a prediction is then a sum of squares. Taken from the covariance itself, it is a
difference that cancels where columns are shifted or nearly dependent.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import map_groups
from jaxlin._arrays.matrix import BLOCK_ENTRIES
from jaxlin._arrays.namespace import answer_type, on_host, rounded, xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul, sum_squares
from jaxlin._core.design import Design
from jaxlin._engine.linear.factor import RANK_ROUNDINGS, Factor
from jaxlin._engine.ridge import sandwich
from jaxlin._engine.ridge.corrections import W_TOLERANCE, Estimate
from jaxlin._engine.ridge.least_squares import Solution, conditioning
from jaxlin._engine.ridge.system import Centred, System
from jaxlin._engine.ridge.task import Task


class Uncertainty(NamedTuple):
    """How uncertain the scores are, for rows written as `(x - origin, 1)`. Lanes come first."""

    origin: Array
    root: Array
    """A row's variance is the squared length of `root @ row`, times a factor that is kept apart."""
    bias_root: Array
    """`root @ row` for `x = 0`, taken before `root` was rounded."""
    unknown: Array
    """Directions along which nothing is known. Most are zero."""
    rounding: Array
    """The share of each direction's entries that may be wrong."""
    size: Array
    """The columns' typical sizes."""

    def is_unknown(self, rows: Array) -> Array:
        """Which of the `rows`, `(*lanes, n, d + 1)`, reach along a direction that is unknown."""
        directions = self.unknown.swapaxes(-1, -2)
        # For a row that does not, the product is a sum that cancels.
        sizes = abs(rows[..., :-1] + self.origin[..., None, :]) + self.size[..., None, :]
        terms = matmul(sizes, abs(directions[..., :-1, :]))
        return (abs(matmul(rows, directions)) > self.rounding[..., None, :] * terms).any(axis=-1)


class Extra(NamedTuple):
    uncertainty: Uncertainty
    deviation: Array
    """The lengths that `root` gives `w` and `b`, with NaN where they are unknown."""
    unidentified: Array
    """Which of those NaN come from dependent columns, and not from a leverage of 1."""
    model: Array
    """The optimum for rows written as `(x - origin, 1)`."""
    total_squares: Array
    """The objective of the best model without `w`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Variances(Task):
    """The solution has an `Extra`. Classical variances are for noise of variance 1."""

    copies: Array
    """How many rows each stands for. The rest of its weight is its precision."""
    clusters: sandwich.Clusters | None
    power: int | None = field(metadata={"static": True})
    """That of `sandwich.by_row`, or None for classical variances."""

    def set_up(self, *, quick: bool) -> tuple[System, Centred]:
        system, y = self.by_columns(quick=quick)
        # The factor is used unrefined.
        return replace(system, tolerated=epsilon(answer_type(y.y.dtype)) ** 0.6), y

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        design, theta, eps = system.design, estimate.theta, epsilon(answer_type(y.y.dtype))
        error = conditioning(system, factor).error[0, 0]
        trusted = error <= (system.tolerated if system.quick else W_TOLERANCE)
        rounding = xp.minimum(factor.null_error + RANK_ROUNDINGS * eps, eps**0.5)
        classical = _uncertainty(design, factor.basis, factor.null_rows, rounding)

        def robust(target: tuple[Array, Array]) -> tuple[Uncertainty, Array, Array]:
            found, sound = self._robust(system, factor, *target, error, rounding)
            return found, _deviation(found), sound

        plain, lanes = _deviation(classical), solution.gap.shape
        if self.power is None:
            uncertainty, deviation = jax.tree.map(lambda leaf: leaf[None], (classical, plain))
        else:
            uncertainty, deviation, sound = map_groups(robust, (y.y, theta[0]), 1)
            trusted &= sound[None]

        def by_lane(leaf: Array) -> Array:
            return xp.broadcast_to(leaf[None], lanes + leaf.shape[1:])

        # Where a copy for each target would be large, they share one, on an axis of length 1.
        shared = on_host() and len(y.y) * factor.basis.size > BLOCK_ENTRIES
        model = _at(design, theta, classical.origin)
        model = xp.concatenate([model[..., :-1], model[..., -1:] + y.level[None, :, None]], axis=-1)
        offset = inner(y.y, system.weight) * float(self.intercept)
        extra = Extra(
            jax.tree.map((lambda leaf: leaf[None]) if shared else by_lane, uncertainty),
            by_lane(deviation),
            by_lane(xp.isnan(plain)[None]),
            model,
            (y.spread - offset * (offset / system.weight.sum()))[None],
        )
        return solution._replace(accurate=solution.accurate & trusted, extra=extra)

    def _robust(
        self, system: System, factor: Factor, y: Array, theta: Array, error: Array, rounding: Array
    ) -> tuple[Uncertainty, Array]:
        """For one target, and whether this attempt has the digits for it."""
        design, basis, eps = system.design, factor.basis, epsilon(theta.dtype)
        error = error + RANK_ROUNDINGS * eps
        if self.clusters is None:
            assert self.power is not None
            by_rows = y, system.weight, self.copies
            middle = sandwich.by_row(design, basis, theta, by_rows, self.power, error / W_TOLERANCE)
        else:
            middle = sandwich.by_cluster(design, basis, theta, y, system.weight, self.clusters)
        finite = xp.isfinite(middle.matrix).all()
        values, vectors = lapack.eigh(xp.where(finite, middle.matrix, 0))
        root = xp.sqrt(xp.where(finite, xp.maximum(values, 0), xp.nan))[:, None] * vectors.T
        root, unknown, sound = matmul(root, basis), factor.null_rows, finite
        if theta.dtype.itemsize < 8:
            # Each eigenvalue is rounded as the largest is, so the real ones must stand clear.
            real = design.width - unknown.any(axis=1).sum()
            if self.clusters is not None:
                real = xp.minimum(real, self.clusters.count(system.weight).astype(real.dtype) - 1)
            sound &= (W_TOLERANCE * values >= eps * values[-1]).sum() >= real
        if self.power:
            pinned = matmul(middle.pinned, basis)
            involved = divide(sum_squares(pinned, axis=0), sum_squares(basis, axis=0)) > error
            pinned = xp.where((involved | (design.penalised == 0))[None], pinned, 0)
            unknown = xp.concatenate([unknown, pinned])
            least = xp.maximum(xp.sqrt(error), RANK_ROUNDINGS * epsilon(answer_type(y.dtype)))
            rounding = xp.repeat(xp.stack([rounding, least]), len(basis))
            if system.quick or theta.dtype.itemsize < 8:
                # More digits may tell such a leverage from 1.
                sound &= ~middle.pinned.any()
        return _uncertainty(design, root, unknown, rounding), sound


def _at(design: Design, theta: Array, origin: Array) -> Array:
    """`theta` for rows written as `(x - origin, 1)`, with or without an intercept."""
    w = theta[..., : design.features]
    bias = design.bias(theta) + inner(w, origin - design.shift)
    return xp.concatenate([w, bias[..., None]], axis=-1)


def _uncertainty(design: Design, root: Array, unknown: Array, rounding: Array) -> Uncertainty:
    origin = rounded(design.shift)
    rounding = xp.broadcast_to(rounding, len(unknown))
    if not design.intercept:
        # A row of zeros gives these the shapes that they have with one.
        spare = (0, len(unknown) // len(root))
        root, unknown = xp.pad(root, ((0, 1), (0, 0))), xp.pad(unknown, (spare, (0, 0)))
        rounding = xp.pad(rounding, spare)
    return Uncertainty(
        origin,
        _at(design, root, origin),
        _at(design, root, xp.zeros_like(origin))[:, -1],
        _at(design, unknown, origin),
        rounding,
        xp.sqrt(design.variance + design.shift**2),
    )


def _deviation(found: Uncertainty) -> Array:
    variance = xp.append(sum_squares(found.root[:, :-1], axis=0), sum_squares(found.bias_root))
    zero_row = xp.append(-found.origin, xp.ones(1, variance.dtype))
    unknown = xp.append((found.unknown[:, :-1] != 0).any(axis=0), found.is_unknown(zero_row[None]))
    return xp.where(unknown, xp.nan, xp.sqrt(variance))
