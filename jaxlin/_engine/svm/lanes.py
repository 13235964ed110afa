"""What every SVM solver does first and last: set the lanes' costs, and report how each ended."""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._core.data import in_range
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status, first_status, void_unless

# After a jump in C by more than this factor, a cold start beats the neighbour's optimum.
LONGEST_JUMP = 100.0
# A warm start softens the hinge to this stiffness, so that rows can cross the margin in bulk.
WARM_STIFFNESS = 10.0
# A lane holds about this many vectors of each side's length, and this many square matrices.
LANE_VECTORS = 24
LANE_MATRICES = 6


class Options(NamedTuple):
    intercept: bool
    squared: bool


class Task(NamedTuple):
    """One target of one data set."""

    X: Matrix
    y: Array
    weight: Array
    valid: Array


class Goal(NamedTuple):
    tol: Array
    max_steps: Array | int
    history: int = 0
    """How many objectives to record."""
    accuracy: Array | None = None
    """If given, also aim for this squared relative error in `w`, which is at most twice the gap."""

    def target(self, squared_norm: Array, objective: Array) -> Array:
        """The relative gap that gives both the tolerance and the accuracy."""
        if self.accuracy is None:
            return self.tol
        least = epsilon(self.tol.dtype) ** 1.5
        return xp.clip(self.accuracy * squared_norm / objective, least, self.tol)


class Setup(NamedTuple):
    weight: Array
    """Scaled to a mean of 1 over the rows that count."""
    costs: Array
    valid: Array
    only_label: Array
    """The label of all weighted rows, if they share one and there is a bias; else 0."""

    @property
    def open(self) -> Array:
        """The lanes that need solving."""
        return self.valid & (self.only_label == 0)


def prepare(task: Task, C: Array, *, intercept: bool) -> Setup:
    _, y, weight, valid = task
    live = weight > 0
    rows = live.sum().astype(weight.dtype)
    relative = weight / weight.max()
    valid &= in_range(C, zero_allowed=False)
    positive, negative = (live & (y > 0)).any(), (live & (y < 0)).any()
    only_label = (positive.astype(y.dtype) - negative.astype(y.dtype)) * intercept
    return Setup(
        relative * (rows / relative.sum()), xp.where(valid, C, 1) / rows, valid, only_label
    )


class Start(NamedTuple):
    """A warm start by lane: a model, and its duals divided by its C (zeros if it had none)."""

    model: Linear
    dual: Array

    def at(self, setup: Setup, squared: bool) -> tuple[Linear, Array]:
        """The model, and duals that are feasible for these lanes. NaN starts cold."""
        limit = setup.costs[:, None] * setup.weight[None]
        dual = xp.nan_to_num(self.dual) * limit.sum(axis=1, keepdims=True)
        dual = xp.where(limit > 0, xp.clip(dual, 0, xp.inf if squared else limit), 0)
        return Linear(xp.nan_to_num(self.model.w), xp.nan_to_num(self.model.b)), dual


def balanced(y: Array, dual: Array, limit: Array | float) -> Array:
    """Make `Σ alpha y = 0`, as a free bias demands.

    Duals between their bounds take up the difference if they can, so that the others stay exactly
    at theirs. Failing that, the heavier class shrinks.
    """
    signs, room = y[None], xp.minimum(dual, limit - dual)
    positive, negative = (
        xp.where(side, dual, 0).sum(axis=1, keepdims=True) for side in (signs > 0, signs < 0)
    )
    share = divide(
        xp.sum(signs * dual, axis=1, keepdims=True), room.sum(axis=1, keepdims=True), xp.inf
    )
    shrunk = dual * divide(xp.minimum(positive, negative), xp.where(signs > 0, positive, negative))
    return xp.where(abs(share) < 1, dual - signs * share * room, shrunk)


def report(
    setup: Setup,
    C: Array,
    model: Linear,
    dual: Array,
    objective: Array,
    gap: Array,
    steps: Array,
    tol: Array,
    *,
    exhausted: Array,
    diverged: Array | None = None,
    history: Array | None = None,
) -> Fit:
    trivial = setup.only_label != 0
    model = Linear(xp.where(trivial, 0, model.w), xp.where(trivial, setup.only_label, model.b))
    dual, objective, gap = (xp.where(trivial, 0, value) for value in (dual, objective, gap))
    # No objective is negative, so 1 is always a bound.
    gap = xp.where(gap <= 1, gap, 1)
    status = first_status(
        (trivial, Status.ONE_CLASS),
        (gap <= tol, Status.CONVERGED),
        (xp.array(False) if diverged is None else diverged, Status.DIVERGED),
        (exhausted, Status.MAX_STEPS),
        otherwise=Status.PRECISION,
    )
    history = None if history is None else xp.where(trivial, 0, history)
    return void_unless(
        setup.valid, Fit(model, C, objective, gap, status, steps, dual, None, history)
    )
