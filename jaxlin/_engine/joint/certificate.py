"""The duality gap of a joint model as it is returned, and each lane's status."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import divide, epsilon, least_gap
from jaxlin._arrays.running import WIDENED_ENTRIES
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, void_unless
from jaxlin._engine.joint.problem import Problem, Setup, take_rows
from jaxlin._engine.problem import conclude
from jaxlin._engine.solvers.conditioning import SCORE_ROUNDINGS, SUM_ROUNDINGS

# The bias of a class with no weighted row. Its probability is exactly 0 in either float type.
ABSENT = -1000.0
# The objective and its lower bound are each a few long sums.
LEAST_GAPS = 2


class Answer(NamedTuple):
    model: Linear
    objective: Array
    gap: Array
    dual: Array | None
    """Only for a loss with kinks. The softmax's are its probabilities."""


def mean_loss(setup: Setup, model: Linear) -> Array:
    problem = setup.whole
    leads = problem.leads(setup.design.from_model(model))
    return problem.total(problem.loss.by_row(leads, problem.classes))


def _over_blocks(sums: Callable[..., Any], problem: Problem, slope: Array) -> Any:
    """The host takes the rows in blocks, as it fuses nothing and each temporary is wide."""
    if not on_host() or slope.size <= WIDENED_ENTRIES:
        return sums(problem, slope)
    size, totals = max(WIDENED_ENTRIES // len(slope), 1), None
    for start in range(0, slope.shape[1], size):
        rows = slice(start, start + size)
        classes = replace(problem.classes, label=problem.classes.label[:, rows])
        design, share = take_rows(problem.design, rows), problem.share[rows]
        found = sums(replace(problem, design=design, classes=classes, share=share), slope[:, rows])
        totals = found if totals is None else tuple(map(xp.add, totals, found))
    return totals


def certify(setup: Setup, C: Array, model: Linear, slope: Array) -> tuple[Answer, Array]:
    """Judge `model` against `slope`, and give `½‖w - v‖²` too."""
    problem, theta = replace(setup.whole, C=C), setup.design.from_model(model)
    loss, design, eps = problem.loss, problem.design, epsilon(theta.dtype)
    squares = design.extend(design.variance + design.shift**2, 1)
    blur = SCORE_ROUNDINGS * eps * xp.sqrt((theta**2 * squares[None]).sum(axis=1).max())

    def sums(part: Problem, slope: Array) -> tuple[Array, ...]:
        classes, leads = part.classes, part.leads(theta)
        total = upper = part.total(loss.by_row(leads, classes))
        # The host's float64 errs by less than the least gap of a narrower answer.
        if answer_type(theta.dtype) == theta.dtype:
            upper = part.total(loss.by_row(classes.with_own(leads + blur, 0), classes))
        if slope.dtype != theta.dtype:
            # Narrow probabilities do not quite add up to 1.
            slope = classes.balanced(slope.astype(theta.dtype))
            slope /= xp.maximum(-classes.own(slope), 1)
        pulls = xp.sum((part.share * classes.own(slope)[0]) ** 2)
        return total, upper, part.total(loss.dual_value(slope, classes)), part.pull(slope), pulls

    total, upper, lower, pull, pulls = _over_blocks(sums, problem, slope)
    error = SUM_ROUNDINGS * eps * C * xp.sqrt(pulls * squares[: design.features].sum())
    bound = problem.bound(theta, pull, total, lower, error)
    gap = divide(xp.maximum(bound.gap, 0) + (upper - total), bound.objective)
    dual = None
    if problem.has_kinks:
        dual = (abs(slope) * (C * problem.share)[None]).astype(answer_type(theta.dtype))
    answer = Answer(model, bound.objective, gap + LEAST_GAPS * least_gap(theta.dtype), dual)
    return answer, bound.distance


def report(
    setup: Setup, C: Array, valid: Array, answers: Answer, steps: Array, tol: Array, **ends: Any
) -> Fit:
    """By lane. `ends` are `conclude`'s, and `history`."""
    model, objective, gap, dual = answers
    fit = Fit(model, C, objective, gap, steps, steps, dual, None, ends.pop("history", None))
    present = setup.whole.present[:, 0]
    alone = (present.sum() < 2).astype(C.dtype)
    fit = conclude(fit, alone, tol, **ends)
    # `conclude` gives a lone class the bias of a binary label, where here 0 will do.
    model = Linear(fit.model.w, xp.where(present[None] > 0, fit.model.b * (1 - alone), ABSENT))
    return void_unless(valid, replace(fit, model=model))
