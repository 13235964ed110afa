"""The problem `½ R(w) + (C / Σs) Σ s · loss(f, y)`, as every solver gets it and reports on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxlin._arrays.control import masked_if, pick, select_lanes
from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import along, divide, epsilon, inner
from jaxlin._core.data import in_range
from jaxlin._core.design import Design
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status, first_status, void_unless
from jaxlin.losses import Loss
from jaxlin.penalty import ElasticNet


class Options(NamedTuple):
    """What is fixed at compile time."""

    loss: Loss
    intercept: bool
    only: str | None = None
    """The name of a solver to run alone, with no fallback, as its own tests do."""


class Task(NamedTuple):
    """One target of one data set."""

    X: Matrix
    y: Array
    weight: Array
    valid: Array
    penalty: ElasticNet | None = None
    """One that selects. None is `½‖w‖²`."""


class Goal(NamedTuple):
    tol: Array
    max_steps: Any
    sharp: bool = False
    """Whether the rows at a kink must be exactly known, as a derivative needs."""
    accuracy: Array | None = None
    """If given, also aim for this squared relative error in `w`, which is at most twice the gap."""
    strict: Any = False
    """Whether a solver that could estimate that error must bound it by the gap instead."""
    backed: bool = False
    """Whether the host takes over a lane that fails, so that the program needs no repairs."""

    def target(self, squared_norm: Array, objective: Array) -> Array:
        """The relative gap that gives both the tolerance and the accuracy."""
        if self.accuracy is None:
            return self.tol
        wanted = xp.maximum(self.accuracy * squared_norm / objective, self.rounding**1.5)
        return xp.fmin(wanted, self.tol)

    @property
    def rounding(self) -> float:
        """That of the answer's float type."""
        return epsilon(answer_type(self.tol.dtype))


@dataclass(frozen=True)
class Problem:
    """One lane. Row `i` has the cost `cost · weight[i]`, and its dual is counted in that unit."""

    design: Design
    terms: Any
    weight: Array
    cost: Array
    wide_sums: bool = False
    """Whether to sum the duals with extra digits, as twin rows of opposite labels can need."""
    penalty: ElasticNet | None = None

    @property
    def has_kinks(self) -> bool:
        return not self.terms.softness

    def negligible(self, rounding: float) -> Array:
        """A squared `w` that moves no score by a `rounding`, and is under one of the rows' pull."""
        # Only the host may keep a value from one step for the next.
        spread, C, level = self._kept_scales if on_host() else self._scales()
        # Constant columns have no spread, and the host's sums leave them some roundings of a value.
        pull = C**2 * (rounding**2 * spread + (16 * epsilon(float)) ** 2 * level)
        return pick(pull * spread < rounding**2, pull, rounding**2 / spread)

    @cached_property
    def _kept_scales(self) -> tuple[Array, Array, Array]:
        return self._scales()

    def _scales(self) -> tuple[Array, Array, Array]:
        design = self.design
        return (
            design.variance.sum(),
            self.cost * self.weight.sum(),
            inner(design.shift, design.shift),
        )

    def total(self, by_row: Array) -> Array:
        return self.cost * inner(self.weight, by_row)

    def totals(self, *by_row: Array) -> Array:
        """Several totals in one reduction, which XLA runs in less time than they take apart."""
        if on_host():
            return self.cost * xp.array([self.weight @ values for values in by_row])
        return self.cost * xp.stack([self.weight * values for values in by_row]).sum(axis=1)

    def ratio(self, top: Array, bottom: Array, otherwise: float = 0.0) -> Array:
        """Of two totals."""
        totals = self.totals(top, bottom)
        return divide(totals[0], totals[1], otherwise)

    def squared_norm(self, theta: Array) -> Array:
        w = theta[: self.design.features]
        return inner(w, w)

    def penalty_at(self, theta: Array) -> Array:
        if self.penalty is None:
            return self.squared_norm(theta) / 2
        return self.penalty.value(theta[: self.design.features])

    def objective(self, theta: Array, residual: Array) -> Array:
        return self.penalty_at(theta) + self.total(self.terms.value(residual))

    def scores(self, theta: Array, *, rough: bool = False) -> Array:
        """Zero for rows of zero weight, which may hold anything."""
        scores = self.design.scores(theta, rough=rough)
        return (
            scores
            if on_host() and self._all_count
            else xp.where(along(self.weight, scores) > 0, scores, 0)
        )

    @cached_property
    def _all_count(self) -> bool:
        return bool(self.weight.all())

    def residual(self, theta: Array) -> Array:
        return self.terms.origin - self.scores(theta)


class Setup(NamedTuple):
    terms: Any
    weight: Array
    """Scaled to a mean of 1 over the rows that count."""
    costs: Array
    valid: Array
    only_label: Array
    """The bias that predicts the label of all weighted rows, if they share one; else 0."""
    signs: Any
    """What turns a dual into the one that users see, which for labels is never negative."""
    penalty: ElasticNet | None = None

    @property
    def open(self) -> Array:
        """The lanes that need solving."""
        return self.valid & (self.only_label == 0)

    def problem(self, design: Design, cost: Array) -> Problem:
        return Problem(design, self.terms, self.weight, cost, penalty=self.penalty)

    def level(self) -> Array:
        """The bias of a cold start: for regression, the mean target."""
        origin = self.terms.origin
        if xp.ndim(self.signs):
            return xp.zeros_like(origin[0])
        # Measured from one of its values, a constant target has residuals of exactly zero.
        first = origin[xp.argmax(self.weight)]
        moved = xp.where(self.weight > 0, origin - first, 0)
        return first + inner(moved, self.weight) / self.weight.sum()


def prepare(options: Options, task: Task, C: Array) -> Setup:
    (_, y, weight, valid, penalty), loss = task, options.loss
    live = weight > 0
    rows, relative = live.sum().astype(weight.dtype), weight / weight.max()
    valid = valid & in_range(C, zero_allowed=False)
    valid = valid if penalty is None else valid & penalty.in_range
    only_label = xp.zeros((), y.dtype)
    if loss.labels and options.intercept:
        positive, negative = (live & (y > 0)).any(), (live & (y < 0)).any()
        only_label = loss.sure_score * (positive.astype(y.dtype) - negative.astype(y.dtype))
    terms = loss.terms(y if loss.labels else xp.where(live, y, y[xp.argmax(weight)]), live)
    weight, costs = relative * (rows / relative.sum()), xp.where(valid, C, 1) / rows
    return Setup(terms, weight, costs, valid, only_label, y if loss.labels else 1.0, penalty)


class Start(NamedTuple):
    """A warm start by lane: a model, and its duals divided by its C (zeros if it had none)."""

    model: Linear
    dual: Array


class Answers(NamedTuple):
    """By lane."""

    model: Linear
    dual: Array
    """In units of each row's cost."""
    objective: Array
    gap: Array


def report(
    setup: Setup,
    C: Array,
    answers: Answers,
    steps: Array,
    tol: Array,
    *,
    exhausted: Array,
    diverged: Any = False,
    settled: Any = True,
    history: Array | None = None,
) -> Fit:
    model, dual, objective, gap = answers
    # Adding zero turns a negative zero into the plain one.
    dual = dual * (setup.signs * setup.weight)[None]
    dual *= setup.costs[:, None]
    dual += 0
    fit = Fit(model, C, objective, gap, steps, steps, dual, None, history)
    return void_unless(
        setup.valid, conclude(fit, setup.only_label, tol, diverged, exhausted, settled)
    )


def conclude(
    fit: Fit, only_label: Array, tol: Array, diverged: Any, exhausted: Any, settled: Any = True
) -> Fit:
    """Give each lane its status, and one with a single label its optimum."""
    # No objective is negative, so 1 is always a bound.
    trivial, gap = xp.broadcast_to(only_label != 0, fit.gap.shape), xp.fmin(fit.gap, 1)
    status = first_status(
        (trivial, Status.ONE_CLASS),
        ((gap <= tol) & settled, Status.CONVERGED),
        (diverged, Status.DIVERGED),
        (exhausted, Status.MAX_STEPS),
        otherwise=Status.PRECISION,
    )

    def clear(numbers: Any) -> Any:
        return select_lanes(trivial, jax.tree.map(xp.zeros_like, numbers), numbers)

    numbers = fit.model, fit.objective, gap, fit.dual, fit.history
    model, objective, gap, dual, history = masked_if(trivial.any(), clear, numbers)
    model = Linear(model.w, model.b + only_label)
    return Fit(model, fit.strength, objective, gap, status, fit.steps, dual, None, history)
