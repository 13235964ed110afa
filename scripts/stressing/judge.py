"""Compare what jaxlin returned with the right answers. Every doubt counts in jaxlin's favour."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import Fit, Status

from .answers import Answer, Estimate, directions_of
from .calls import Setting, call
from .least_squares import EXTENDED, NOISE, norm
from .problems import Problem

FAULTS = "hang", "error", "NaN", "false gap", "wrong w", "wrong derivative", "wrong score"
GAP_TOLERANCE = {"float32": 1e-4, "float64": 1e-8}
TOLERANCE = 0.01
# The relative error of an objective that is stored in float64.
ROUNDING = 1e-15
# A change of the scores by this many units of the targets' rounding is no change.
ZERO_ROUNDINGS = 100


class Outcome(NamedTuple):
    """For one lane."""

    verdict: str
    """Either "converged", one of `FAULTS`, or the way in which the lane admits its failure."""
    detail: str = ""
    sharp: bool = True
    """Whether the reference is good enough to show an error of twice `TOLERANCE`."""


def check(
    name: str, problem: Problem, answers: Sequence[Answer], setting: Setting
) -> list[Outcome]:
    try:
        result, warned = call(name, problem, setting)
    except Exception as error:
        return [Outcome("error", repr(error)) for _ in answers]
    outcomes = []
    for lane, answer in enumerate(answers):
        own: Any = jax.tree.map(lambda leaf, lane=lane: leaf[lane], result)
        if name == "leave-one-out":
            outcomes.append(judge_score(own, warned, problem, answer.score))
        elif name == "derivative":
            outcomes.append(judge_derivative(*own, problem, lane, answer))
        else:
            outcomes.append(judge_fit(own, problem, lane, answer))
    return outcomes


def least_objective(fit: Fit, problem: Problem, lane: int) -> float:
    """The model's objective on the data as given, less all that rounding could have added."""
    X, y, weight, strength = problem.X, problem.y, problem.weight, problem.strengths[lane]
    w, b = fit.model.w.astype(EXTENDED), EXTENDED(fit.model.b)
    scores = X.astype(EXTENDED) @ w + b
    noise = NOISE * (abs(X) @ abs(fit.model.w) + abs(b) + abs(y))
    if problem.family == "ridge":
        return float(weight @ np.maximum(abs(y - scores) - noise, 0) ** 2 + strength * (w @ w))
    losses = np.maximum(1 - y * scores - noise, 0) ** (1 + problem.kind.squared)
    if problem.family == "logistic":
        losses = np.logaddexp(0, -y * scores - noise)
    return float(w @ w / 2 + strength * (weight @ losses) / weight.sum(dtype=EXTENDED))


def judge_fit(fit: Fit, problem: Problem, lane: int, answer: Answer) -> Outcome:
    w, precision = fit.model.w, np.finfo(fit.model.w.dtype)
    if not np.isfinite([*w, fit.model.b, fit.objective]).all() or np.isnan(fit.gap):
        return Outcome("NaN", Status(int(fit.status)).name.lower())
    value = least_objective(fit, problem, lane)
    # The documented floor under a perfect fit's denominator.
    floor = float(precision.eps) * (problem.weight @ problem.y**2) * (problem.family == "ridge")
    excess = (value - answer.objective) / max(value, floor)
    error, size = norm(w - answer.w.value), norm(answer.w.value)
    unit = ZERO_ROUNDINGS * precision.eps * abs(problem.y).max()
    both_zero = size <= answer.w.radius and (abs(problem.X) @ abs(w)).max() <= unit
    loose = fit.converged and fit.gap > precision.dtype.type(GAP_TOLERANCE[w.dtype.name])
    if loose or excess - ROUNDING > float(fit.gap) * (1 + float(precision.eps)):
        verdict = "false gap"
    elif not fit.converged:
        verdict = Status(int(fit.status)).name.lower()
    elif error > TOLERANCE * (size + answer.w.radius) + answer.w.radius and not both_zero:
        verdict = "wrong w"
    else:
        verdict = "converged"
    detail = (
        f"{fit.steps} steps, gap {fit.gap:.1e}, excess {excess:.1e}, "
        f"|w| {size:.1e} ± {answer.w.radius:.0e}, off by {error:.1e}"
    )
    return Outcome(verdict, detail, answer.w.radius <= TOLERANCE * size / 2 or both_zero)


def judge_derivative(
    derivatives: np.ndarray, fit: Fit, problem: Problem, lane: int, answer: Answer
) -> Outcome:
    if not np.isfinite(derivatives).all():
        return Outcome("NaN", f"in the derivative; {Status(int(fit.status)).name.lower()}")
    outcome = judge_fit(fit, problem, lane, answer)
    if outcome.verdict != "converged":
        return outcome
    # Each direction changes its inputs by their own size, so `w` sets the scale of a zero.
    zero = GAP_TOLERANCE[derivatives.dtype.name] * norm(answer.w.value)
    verdict, details = "converged", []
    for direction, derivative in zip(directions_of(problem.kind), derivatives.T, strict=True):
        value, radius = answer.derivatives.get(direction, Estimate(np.zeros(1), np.inf))
        allowed = TOLERANCE * norm(value) + zero
        # Where the two sides disagree there is a kink, and either side's piece may be right.
        if radius <= allowed / 2:
            error = norm(derivative - value)
            verdict = "wrong derivative" if error > allowed + radius else verdict
            details.append(f"by {direction} {norm(value):.1e} ± {radius:.0e}, off by {error:.1e}")
    detail = "; ".join([f"|w| {norm(answer.w.value):.1e}", *details])
    return Outcome(verdict, detail, len(details) == derivatives.shape[1])


def judge_score(score: np.floating, warned: bool, problem: Problem, right: Estimate) -> Outcome:
    """Scores have no status, so a lane admits its failure by a NaN or by the call's warning."""
    size = abs(right.value)
    unit = np.finfo(score.dtype).eps * np.average(problem.y**2, weights=problem.weight) ** 0.5
    # A prediction cannot be nearer its target than that target's rounding.
    allowed = TOLERANCE * size + 2 * size**0.5 * unit + unit**2
    if np.isnan(score):
        verdict = "no score"
    elif abs(float(score) - right.value) > allowed + right.radius:
        verdict = "warned" if warned else "wrong score"
    else:
        verdict = "converged"
    detail = f"{score:.5g} against {right.value:.5g} ± {right.radius:.0e}"
    return Outcome(verdict, detail, right.radius <= allowed / 2)
