"""Ridge from moments alone, for K alphas and T targets.

The triangular factor is a small data set with the same objective as the rows, so the usual solver
runs on it. The moments are exact for rows that differ from the real ones by a few roundings of
each column's length. What such a change can cost is added to the gap (Higham, 2002, chapter 20).
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array

from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import divide, epsilon, inner, sum_squares
from jaxlin._core.design import Design
from jaxlin._engine.ridge.corrections import Estimate
from jaxlin._engine.ridge.least_squares import Solution, conditioning, is_accurate
from jaxlin._engine.ridge.moments import Moments
from jaxlin._engine.ridge.system import Centred, System, tall_system
from jaxlin._engine.ridge.task import Attempts


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MomentRidge(Attempts):
    moments: Moments

    def set_up(self, *, quick: bool) -> tuple[System, Centred]:
        moments, d = self.moments, len(self.moments.factor.high)
        total, mean = moments.weight.value, moments.mean
        unexplained = xp.pad(xp.sqrt(moments.unexplained.value), (d, 0))
        Z = xp.concatenate([moments.factor.value, unexplained[None]])
        if self.intercept:
            # Each row and its opposite, around the mean. Its leading word is put back at the end.
            Z = xp.sqrt(len(Z) / total) * xp.concatenate([Z, -Z])
            Z += xp.where((moments.lengths > 0) | (xp.arange(len(mean.low)) >= d), mean.low, 0)[
                None
            ]
            weight, origin = xp.full(len(Z), total / len(Z)), mean.high
        else:
            Z = xp.concatenate([Z, xp.sqrt(total) * mean.value[None]])
            weight, origin = xp.ones(len(Z), Z.dtype), xp.zeros_like(mean.high)
        y, level, zero = Z[:, d:].T, origin[d:], xp.zeros(d, Z.dtype)
        spread = sum_squares(y, weight)
        floor = epsilon(answer_type(Z.dtype)) * (spread + total * level**2)
        design = Design(Z[:, :d], zero, zero, zero, self.intercept, scale=self.scale)
        system = replace(tall_system(design, weight, self.alpha, y, quick=quick), origin=origin[:d])
        noise = design.extend(self._errors[:d] + moments.noise[:d] * float(self.intercept), 0)
        return system.with_noise(noise), Centred(y, level, spread, floor)

    @property
    def _errors(self) -> Array:
        """The squared length by which each column may be off, once it is in the working type."""
        moments = self.moments
        level = xp.sqrt(moments.weight.value) * moments.mean.value * float(not self.intercept)
        return moments.error**2 + (epsilon(level.dtype) * xp.hypot(moments.lengths, level)) ** 2

    @property
    def examples(self) -> Array:
        return (self.moments.weight.value / self.moments.weight_norm) ** 2

    def own_noise(self, system: System) -> Array:
        return system.design.extend(self._errors[: system.design.features], 0)

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        design, alpha, objective = system.design, system.strength, solution.objective
        noise, softness = self.own_noise(system), conditioning(system, factor).softness
        # A change of the rows moves the residuals, and turns some of them into the columns' span.
        moved = sum_squares(estimate.theta, noise) + self._errors[None, design.features :]
        turned = factor.trace(alpha, noise) * objective
        # Moments of single precision may hide a real direction, to which a penalty gives a weight.
        coarse = self.moments.error > epsilon("float32") * self.moments.lengths / 1e3
        hidden = inner(
            factor.null_squares, xp.where(design.extend(coarse[: design.features], 0), noise, 0)
        )
        hidden = divide(hidden, alpha) * objective
        reference = xp.maximum(objective, y.floor[None])
        shares = solution.gap, divide(moved, reference), divide(turned + hidden, reference)
        gap = sum(map(xp.sqrt, shares)) ** 2
        distance = softness * (moved + turned) / design.width + system.stretch * divide(
            hidden, alpha
        )
        accurate = solution.accurate & is_accurate(system, y, solution.model, distance)
        return solution._replace(gap=xp.where(gap <= 1, gap, 1), accurate=accurate)
