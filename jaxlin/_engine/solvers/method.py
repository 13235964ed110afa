"""What the path driver asks of a solver."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from jaxlin._arrays.control import pick, select_lanes
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide
from jaxlin._core.design import Design
from jaxlin._engine.linear.kernel import Kernel
from jaxlin._engine.problem import Goal

# After a jump in C by more than this factor, a cold start beats the neighbour's optimum.
LONGEST_JUMP = 100.0


class Restart(NamedTuple):
    """A lane's own starting point: a cold one, a user's, or an answer that is to be repaired."""

    theta: Array
    residual: Array
    dual: Array
    dual_sum: Array
    """`Σ cost · dual · x` in a repair, and else zero."""
    stiffness: Array
    """Where its last attempt ended, or infinite."""
    repairs: Array
    """How many attempts came before."""
    binding: Array
    """Whether it must be used, rather than the neighbour's optimum."""


class Attempt(NamedTuple):
    theta: Array
    dual: Array
    trial: Array | None
    stiffness: Array
    steps: Array
    settled: Array
    """False if the solver does not vouch for `w`, whatever the gap."""


class Method(Protocol):
    """A solver, set up for one target. It takes the lanes in ascending order of C."""

    rounds: int
    """How many attempts a lane may have."""
    design: Design
    kernel: Kernel | None

    def remember_nothing(self) -> Any:
        """What the first lane gets in place of a neighbour."""

    def solve(self, memory: Any, cost: Array, own: Restart, goal: Goal) -> tuple[Any, Attempt]:
        """Solve one lane, in no steps if `goal` allows none. Returns the next lane's memory too."""


class Trail(NamedTuple):
    """Something that the last two lanes found, for the next to extrapolate. A cost of 0 is none."""

    last: Any
    older: Any
    cost: Array
    older_cost: Array

    @classmethod
    def blank(cls, like: Any, zero: Array) -> "Trail":
        return cls(like, like, zero, zero)

    def then(self, found: Any, cost: Array, usable: Array) -> "Trail":
        return select_lanes(
            usable & (cost > self.cost), Trail(found, self.last, cost, self.cost), self
        )

    def reaches(self, cost: Array) -> Array:
        return self.cost * LONGEST_JUMP >= cost

    def stride(self, cost: Array, power: float) -> Array:
        """How many times its last move a quantity goes on, if it is linear in `cost ** power`."""
        ahead, behind = (cost / self.cost) ** power, (self.older_cost / self.cost) ** power
        stride = divide(ahead - 1, 1 - behind)
        return pick(abs(stride) < xp.inf, stride, xp.zeros_like(stride))
