"""The hinge of all classes together (Crammer and Singer, 2001)."""

from dataclasses import dataclass

from jax import Array

from jaxlin._arrays.control import while_loop
from jaxlin._arrays.namespace import on_host, xp
from jaxlin.losses._joint import Classes, JointLoss


def _level(others: Array, own: Array, first: Array) -> Array:
    """Where the slopes add up to zero, by Newton's method from below (Michelot, 1986)."""

    def rise(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        level, last, _ = state
        excess, mine = xp.maximum(others - level, 0), xp.maximum(own - level, -1)
        count = (excess > 0).sum(axis=0, keepdims=True, dtype=xp.int32)
        count += (mine > -1).astype(xp.int32)
        total = xp.maximum(excess.sum(axis=0, keepdims=True) + mine, 0)
        return (
            level + total / xp.maximum(count, 1).astype(level.dtype),
            count,
            (count != last).any(),
        )

    unknown = xp.full(own.shape, -1, xp.int32)
    return while_loop(lambda state: state[2], rise, (first, unknown, xp.bool_(True)))[0]


@dataclass(frozen=True)
class CrammerSinger(JointLoss):
    """`max(scores + [another class]) - the own class's score`, for classes along the last axis."""

    margin = 1.0

    def by_row(self, leads: Array, classes: Classes) -> Array:
        return classes.masked(leads).max(axis=0)

    def slope(self, leads: Array, classes: Classes) -> Array:
        leads = classes.masked(leads)
        tied = (leads == leads.max(axis=0, keepdims=True)).astype(leads.dtype)
        return classes.balanced(tied / tied.sum(axis=0, keepdims=True))

    def prox(self, trial: Array, classes: Classes) -> Array:
        """That of the nearest point of the simplex."""
        trial = classes.masked(trial)
        own = classes.own(trial)
        others = classes.with_own(trial.copy(), -xp.inf)
        top = others.max(axis=0, keepdims=True)

        # The level of the own class and the top one alone, which more classes can only raise.
        level = xp.maximum(xp.maximum(own, (own + top) / 2), top - 1)
        if on_host():
            rows = xp.flatnonzero((others > level).sum(axis=0, dtype=xp.int32) > 1)
            level[:, rows] = _level(*(part.take(rows, axis=1) for part in (others, own, level)))
        else:
            level = _level(others, own, level)
        others -= level
        slope = xp.maximum(others, 0)
        # Rounding must leave neither a sum over 1 nor a trace of the own class.
        total = slope.sum(axis=0, keepdims=True)
        full = ((own - level <= -1) | (total > 1)) & (total > 0)
        slope /= xp.where(full, total, 1)
        return classes.with_own(slope, xp.where(full, -1, -total))

    def jacobian(self, slope: Array, classes: Classes) -> tuple[Array, Array]:
        tied = classes.with_own(slope > 0, classes.own(slope) > -1).astype(slope.dtype)
        count = tied.sum(axis=0)
        return tied / count[None], xp.where(count > 1, count, 0)

    def dual_value(self, slope: Array, classes: Classes) -> Array:
        return -classes.own(slope)[0]


crammer_singer = CrammerSinger()
