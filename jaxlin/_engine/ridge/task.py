"""A ridge problem, and the two attempts at it.

The quick attempt has Cholesky as its only route, which keeps compiled programs small, and lets the
host work in float32. Lanes that it cannot certify are redone carefully on the host, in float64.
A program that cannot call the host makes the careful attempt alone, in its own float type.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jax import Array

from jaxlin._arrays.control import pick, select_lanes
from jaxlin._arrays.fallback import can_call_back, redo_on_host
from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import epsilon, least_gap, sum_squares
from jaxlin._arrays.running import is_matrix
from jaxlin._arrays.sparse import DENSE_SIDE, is_matrix_free
from jaxlin._core.design import describe_sample
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.systems import AnyFactor
from jaxlin._engine.ridge.corrections import NEGLIGIBLE, Estimate
from jaxlin._engine.ridge.least_squares import Solution, certify, refine
from jaxlin._engine.ridge.system import Centred, System, centre, make_system, tall_system

# Up to this many multiplications in a pass over the rows, the host is careful from the start.
SMALL_WORK = 2**18
# A float32 Gram matrix may need refinement, which costs as much as float64 from this many
# columns a lane down.
NARROW_SIDE = 8
# A direction is real if it explains this many times more of `y` than a random one would.
CHANCE = 25.0


@dataclass(frozen=True)
class Attempts(ABC):
    """K alphas, and T targets that share their weights."""

    intercept: bool = field(metadata={"static": True})
    alpha: Array
    tol: Array
    max_steps: Array
    scale: Array | None = field(default=None, kw_only=True)

    @abstractmethod
    def set_up(self, *, quick: bool) -> tuple[System, Centred]: ...

    @property
    @abstractmethod
    def examples(self) -> Array:
        """How many rows of equal weight would be as informative as the data."""

    @property
    def is_small(self) -> bool:
        """Whether the host may as well be careful from the start."""
        return True

    def own_noise(self, system: System) -> Array:
        """The squared length by which each line of the Gram matrix may differ from the data's."""
        return xp.zeros_like(system.input_noise)

    def finish(
        self, system: System, factor: Any, y: Centred, estimate: Estimate, solution: Solution
    ) -> Solution:
        """Take more from each factor, and from the optimum before it was rounded."""
        return solution

    def solve(self, wanted: Any = True) -> Solution:
        """Only the `wanted` lanes are worth a second attempt."""
        if on_host() and self.is_small:
            return self.carefully()
        return self.solve_from(*self.first_system(), wanted)

    def first_system(self) -> tuple[System, Centred]:
        matrices = jax.tree.leaves(self, is_leaf=is_matrix)
        system, y = self.set_up(quick=on_host() or can_call_back(*matrices))
        if system.gram is not None:
            penalised = self.alpha.min() > 0
            system = system.with_noise(pick(penalised, self.own_noise(system), system.input_noise))
        return system, y

    def solve_from(self, system: System, y: Centred, wanted: Any) -> Solution:
        first = self._attempt(system, y)[0]
        needed = (
            wanted
            & ~self.is_met(first)
            & ((first.steps < self.max_steps) | (system.gram is not None))
        )
        if on_host():
            return select_lanes(needed, self.carefully(), first) if needed.any() else first
        return redo_on_host(needed, type(self).carefully, (self,), first) if system.quick else first

    def is_met(self, solution: Solution) -> Array:
        reachable = xp.maximum(self.tol, 2 * least_gap(self.tol.dtype))
        return solution.accurate & (solution.gap <= reachable)

    def carefully(self) -> Solution:
        """On the host: the optimum for the data as given.

        Without a penalty, directions at the level of the input's rounding are then dropped, if
        they stand clear of the others and explain no more of `y` than chance would.
        """
        return self._carefully(*self.set_up(quick=False))

    def _carefully(self, system: System, y: Centred) -> Solution:
        if system.gram is None:
            return self._attempt(system, y)[0]
        given, least, faint = self._attempt(system.with_noise(self.own_noise(system)), y)
        if not faint.any():
            return given
        dropped, most, _ = self._attempt(system.with_noise(system.input_noise), y)
        assert given.rank is not None and dropped.rank is not None
        freedom = xp.maximum(self.examples - dropped.rank - int(self.intercept), 1)
        chance = CHANCE * (given.rank - dropped.rank) / freedom * most
        unseen = NEGLIGIBLE * epsilon(answer_type(most.dtype)) * y.floor[None]
        certain = dropped.gap <= xp.maximum(self.tol, given.gap)
        return select_lanes(faint & certain & (most - least <= chance + unseen), dropped, given)

    def _attempt(self, system: System, y: Centred) -> tuple[Solution, Array, Array]:
        """Also the least objective, and which lanes rest on the input's rounding alone."""

        def work(factor: AnyFactor) -> tuple[Solution, Array, Array]:
            estimate, steps = refine(system, factor, y, self.max_steps)
            solution = self.finish(
                system, factor, y, estimate, certify(system, factor, y, estimate, steps)
            )
            faint = system.strength == 0
            if isinstance(factor, Factor) and not system.quick:
                faint &= factor.trace(system.strength, system.input_noise) > 0.25
            return solution, estimate.objective, faint

        return system.by_factor(work)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task(Attempts):
    """The problem on rows that are at hand."""

    X: Matrix
    y: Array
    """`(T, n)`."""
    weight: Array

    def set_up(self, *, quick: bool) -> tuple[System, Centred]:
        y = centre(self.y, self.weight, intercept=self.intercept)
        options = {"intercept": self.intercept, "quick": quick, "narrow": quick and self.narrow}
        return make_system(self.X, self.weight, self.alpha, y=y.y, scale=self.scale, **options), y

    def carefully(self) -> Solution:
        """A kernel drowns small columns in large ones, so wide data may need the columns' side."""
        solution = super().carefully()
        failed, (rows, columns) = ~self.is_met(solution), self.X.shape
        if is_matrix_free(self.X) or not rows <= columns <= DENSE_SIDE or not failed.any():
            return solution
        second = self._carefully(*self.by_columns(quick=False))
        return select_lanes(
            failed & (self.is_met(second) | (second.gap < solution.gap)), second, solution
        )

    def by_columns(self, *, quick: bool) -> tuple[System, Centred]:
        y = centre(self.y, self.weight, intercept=self.intercept)
        design = describe_sample(self.X, self.weight, intercept=self.intercept)
        design = replace(design, scale=self.scale)
        return tall_system(design, self.weight, self.alpha, y.y, quick=quick), y

    @property
    def narrow(self) -> bool:
        """Whether the host's quick attempt forms its Gram matrix in float32."""
        few = len(self.alpha) == 1 or NARROW_SIDE * len(self.alpha) * len(self.y) <= min(
            self.X.shape
        )
        return self.X.dtype != self.weight.dtype and few

    @property
    def examples(self) -> Array:
        return 1 / sum_squares(self.weight / self.weight.sum())

    @property
    def is_small(self) -> bool:
        return self.y.size * self.X.shape[1] * len(self.alpha) <= SMALL_WORK
