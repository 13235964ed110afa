"""The joint losses on the SVM's hard problems, whose rows are given several classes."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from numpy.linalg import norm

import jaxlin
from jaxlin import Fit, Status, losses

from .joint_answers import Optimum, objective, optimum
from .judge import GAP_TOLERANCE, ROUNDING, TOLERANCE, Outcome
from .problems import Problem, problem_of

LOSSES = "softmax", "crammer_singer"
# The references write out every unknown's products with every other.
MOST_ENTRIES = {"softmax": 12_000, "crammer_singer": 3000}
STEP = 1e-5


def problem_with_classes(seed: int) -> Problem:
    """Its `y` holds two to six classes, of uneven sizes."""
    problem, rng = problem_of("svm", seed), np.random.default_rng([2, seed])
    X, count = problem.X, min(2 + seed // 10 % 5, len(problem.y) // 2)
    scores = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9) @ rng.normal(size=(X.shape[1], count))
    noise = rng.choice([0, 0.3, 2]) * rng.normal(size=scores.shape) + rng.normal(size=count)
    labels = np.argmax(scores / max(scores.std(), 1e-3) + noise, axis=1)
    labels[np.flatnonzero(problem.weight)[:count]] = np.arange(count)
    return problem._replace(y=labels)


def answers_of(loss: str, problem: Problem, step: float = 0.0) -> list[Optimum]:
    """A `step` moves the strengths, the weights and the columns' scales together."""
    X, weight = (
        problem.X * (1 + step * problem.column_rates),
        problem.weight * (1 + step * problem.weight_rates),
    )
    costs = np.outer(problem.strengths * (1 + step), weight / weight.sum())
    return [optimum(loss, X, problem.y, cost, problem.kind.intercept) for cost in costs]


@cache
def _function(loss: str, intercept: bool, derivative: bool, mode: str) -> Callable[..., Any]:
    def moved(t: Any, X: Any, Y: Any, weight: Any, C: Any, columns: Any, rows: Any) -> Any:
        options = {"sample_weight": weight * (1 + t * rows), "fit_intercept": intercept}
        X = X * (1 + t * columns[None])
        fit = jaxlin.fit(getattr(losses, loss), X, Y, C * (1 + t), **options)
        return fit.model.w, fit

    function = jax.jacfwd(moved, has_aux=True) if derivative else moved
    return jax.jit(function) if mode == "jit" else function


def check(
    loss: str, problem: Problem, answers: list[list[Optimum]], dtype: str, mode: str
) -> list[Outcome]:
    """`answers` are those at a step of 0 and, for a derivative, of `STEP` and `-STEP`."""
    Y = np.eye(problem.y.max() + 1)[problem.y] * 2 - 1
    arrays = 0.0, problem.X, Y, problem.weight, problem.strengths
    arrays = [np.asarray(a, dtype) for a in (*arrays, problem.column_rates, problem.weight_rates)]
    with jax.enable_x64(dtype == "float64"), warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxlin.ConvergenceWarning)
        function = _function(loss, problem.kind.intercept, len(answers) > 1, mode)
        changes, fits = jax.device_get(function(*arrays))
    outcomes = []
    for lane, (best, *sides) in enumerate(zip(*answers, strict=True)):
        fit = jax.tree.map(lambda leaf, lane=lane: leaf[lane], fits)
        outcome = _judge_fit(loss, problem, fit, best)
        if not np.isfinite(changes[lane]).all():
            outcome = Outcome("NaN")
        elif sides and outcome.verdict == "converged":
            outcome = _judge_derivative(changes[lane], best, *sides)
        outcomes.append(outcome)
    return outcomes


def _judge_fit(loss: str, problem: Problem, fit: Fit, best: Optimum) -> Outcome:
    w, cost = fit.model.w, float(fit.strength) * problem.weight / problem.weight.sum()
    value = objective(loss, w, fit.model.b, problem.X, problem.y, cost)
    excess, error, size = 1 - best.objective / value, norm(w - best.w), norm(best.w)
    # Where the optimum is zero to rounding, so must `w` be.
    zero = 1e-6 * best.objective**0.5
    loose = fit.converged and fit.gap > w.dtype.type(GAP_TOLERANCE[w.dtype.name])
    if not np.isfinite([value, fit.objective, fit.gap]).all():
        verdict = "NaN"
    elif loose or excess - ROUNDING > fit.gap:
        verdict = "false gap"
    elif not fit.converged:
        verdict = Status(int(fit.status)).name.lower()
    else:
        verdict = "wrong w" if error > TOLERANCE * size + best.radius + zero else "converged"
    detail = (
        f"{fit.steps} steps, gap {fit.gap:.1e}, excess {excess:.1e}, "
        f"|w| {size:.1e} ± {best.radius:.0e}, off by {error:.1e}"
    )
    return Outcome(verdict, detail, best.radius <= TOLERANCE * size / 2)


def _judge_derivative(
    change: np.ndarray, best: Optimum, after: Optimum, before: Optimum
) -> Outcome:
    """Where the two sides disagree there is a kink, or the reference is vague."""
    forward, backward = (after.w - best.w) / STEP, (best.w - before.w) / STEP
    mean, doubt = (forward + backward) / 2, norm(forward - backward)
    allowed = TOLERANCE * norm(mean) + GAP_TOLERANCE["float32"] * norm(best.w)
    sharp = doubt <= allowed / 2 and best.radius <= TOLERANCE * norm(best.w) / 2
    wrong = sharp and norm(change - mean) > allowed + doubt
    detail = f"derivative {norm(mean):.1e} ± {doubt:.0e}, off by {norm(change - mean):.1e}"
    return Outcome("wrong derivative" if wrong else "converged", detail, sharp)
