"""The duality gap of a joint model as it is returned, and each lane's status."""

from dataclasses import replace
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import divide, epsilon, least_gap
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, void_unless
from jaxlin._engine.joint.problem import Setup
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


def certify(setup: Setup, C: Array, model: Linear, slope: Array) -> tuple[Answer, Array]:
    """Judge `model` against `slope`, and give `½‖w - v‖²` too."""
    problem, theta = replace(setup.whole, C=C), setup.design.from_model(model)
    loss, classes, design = problem.loss, problem.classes, problem.design
    eps, leads = epsilon(theta.dtype), problem.leads(theta)
    squares = design.extend(design.variance + design.shift**2, 1)
    total = upper = problem.total(loss.by_row(leads, classes))
    # The host's float64 errs by less than the least gap of a narrower answer.
    if answer_type(theta.dtype) == theta.dtype:
        blur = SCORE_ROUNDINGS * eps * xp.sqrt((theta**2 * squares[None]).sum(axis=1).max())
        upper = problem.total(loss.by_row(classes.with_own(leads + blur, 0), classes))
    pulls = xp.sum((problem.share * classes.own(slope)[0]) ** 2)
    error = SUM_ROUNDINGS * eps * C * xp.sqrt(pulls * squares[: design.features].sum())
    lower = problem.total(loss.dual_value(slope, classes))
    bound = problem.bound(theta, problem.pull(slope), total, lower, error)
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
