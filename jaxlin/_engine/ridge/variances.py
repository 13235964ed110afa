"""The variances of least-squares coefficients, for errors of unit variance."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import epsilon, inner, sum_squares
from jaxlin._engine.linear.factor import RANK_ROUNDINGS
from jaxlin._engine.ridge.corrections import W_TOLERANCE, Estimate
from jaxlin._engine.ridge.least_squares import Solution, conditioning
from jaxlin._engine.ridge.system import Centred, System
from jaxlin._engine.ridge.task import Task


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Variances(Task):
    """The solution's `extra` holds those of `w` and `b`, with NaN where not identified."""

    def set_up(self, *, quick: bool) -> tuple[System, Centred]:
        system, y = self.by_columns(quick=quick)
        # The factor is used unrefined.
        return replace(system, tolerated=epsilon(answer_type(y.y.dtype)) ** 0.6), y

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        design, eps = system.design, epsilon(answer_type(y.y.dtype))
        w, null_w = factor.basis[:, : design.features], factor.null_rows[:, : design.features]
        b = design.bias(factor.basis) - inner(w, design.shift)
        null_b = design.bias(factor.null_rows) - inner(null_w, design.shift)
        # A null vector moves the bias by a sum that, if the bias is identified, cancels.
        terms = inner(abs(null_w), xp.sqrt(design.variance + design.shift**2))
        rounding = xp.minimum(factor.null_error + RANK_ROUNDINGS * eps, eps**0.5)
        loose = xp.append((null_w != 0).any(axis=0), (abs(null_b) > rounding * terms).any())
        variance = xp.where(loose, xp.nan, xp.append(sum_squares(w, axis=0), sum_squares(b)))
        error = conditioning(system, factor).error
        trusted = error <= (system.tolerated if system.quick else W_TOLERANCE)
        extra = xp.broadcast_to(variance, (*solution.gap.shape, len(variance)))
        return solution._replace(accurate=solution.accurate & trusted, extra=extra)
