"""The hinge of all classes together (Crammer and Singer, 2001)."""

from dataclasses import dataclass

from jax import Array

from jaxlin._arrays.control import while_loop
from jaxlin._arrays.namespace import xp
from jaxlin.losses._joint import Classes, JointLoss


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
        """The nearest point of the simplex, by Newton's method on its level (Michelot, 1986)."""
        trial = classes.masked(trial)
        own = classes.own(trial)
        others = classes.with_own(trial.copy(), -xp.inf)
        top = others.max(axis=0, keepdims=True)

        def rise(state: tuple[Array, Array]) -> tuple[Array, Array]:
            level = state[0]
            excess, held = xp.maximum(others - level, 0), own - level > -1
            total = excess.sum(axis=0, keepdims=True) + xp.maximum(own - level, -1)
            count = (excess > 0).sum(axis=0, keepdims=True, dtype=level.dtype)
            count += held.astype(level.dtype)
            return level + xp.maximum(total, 0) / xp.maximum(count, 1), xp.stack(
                [count, state[1][0]]
            )

        # The level of the own class and the top one alone, which more classes can only raise.
        first = xp.maximum(xp.maximum(own, (own + top) / 2), top - 1)
        counts = xp.stack([xp.full_like(own, -1), xp.full_like(own, -2)])
        level = while_loop(lambda at: (at[1][0] != at[1][1]).any(), rise, (first, counts))[0]
        slope = xp.maximum(others - level, 0)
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
