"""The right answers to a problem, each with its own uncertainty. Nothing here uses jaxlin."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from . import least_squares, logistic, margins
from .least_squares import EXTENDED, NOISE, Design, norm
from .problems import Kind, Problem, problem_of

DIRECTIONS = "strength", "weights", "column scales"
# The step of the one-sided differences. A kink nearer than this makes them disagree.
STEP = 1e-5
SOURCES = "answers", "least_squares", "logistic", "margins", "problems"

# From factors on the strength, the weights and the penalty, to `v` and the error of its `w`.
Neighbour = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, float]]


class Estimate(NamedTuple):
    value: np.ndarray | float
    radius: float
    """A bound on the distance of `value` from the truth. It is large at a kink."""


class Answer(NamedTuple):
    """For one lane."""

    objective: float
    """That of some model, so never below the optimum."""
    w: Estimate
    derivatives: dict[str, Estimate]
    score: Estimate | None = None
    """The negated mean squared error of leave-one-out."""


def directions_of(kind: Kind) -> tuple[str, ...]:
    """jaxlin has no derivative by the entries of a sparse matrix."""
    return DIRECTIONS[:2] if kind.sparse else DIRECTIONS


def answers_of(problem: Problem, cache: Path | None = None) -> list[Answer]:
    source = b"".join(Path(__file__).with_stem(name).read_bytes() for name in SOURCES)
    solve = joblib.Memory(cache, verbose=0).cache(_solve)
    return solve(problem.family, problem.seed, hashlib.sha256(source).hexdigest())


def _solve(family: str, seed: int, version: str) -> list[Answer]:
    """`version` is here only to be part of the cache's key."""
    problem = problem_of(family, seed)
    live = problem.weight > 0
    rows = {name: getattr(problem, name)[live] for name in ("X", "y", "weight", "weight_rates")}
    problem = problem._replace(**rows)
    design = Design.of(problem.X, problem.weight, problem.kind.intercept)
    if family == "ridge":
        return [_ridge(problem, design, alpha) for alpha in problem.strengths]
    signed = design.exact * problem.y[:, None]
    signed = signed.tocsr() if problem.kind.sparse else signed
    design = Design(signed, signed.astype(float), design.penalised)
    answer = _logistic if family == "logistic" else _svm
    return [answer(problem, design, C) for C in problem.strengths]


def _ridge(problem: Problem, design: Design, alpha: float) -> Answer:
    y, weight, penalty = problem.y, problem.weight, alpha * design.penalised
    R = least_squares.factor(design.plain, weight, penalty)

    def neighbour(strength: np.ndarray, weights: np.ndarray, penalties: np.ndarray) -> tuple:
        scaled = penalty * penalties * strength
        return least_squares.minimise(design, y, weight * weights, scaled, R)

    v, error = least_squares.minimise(design, y, weight, penalty, R)
    residual = abs(y - design.exact @ v) + design.score_noise(v) + NOISE * abs(y)
    score = None
    if not problem.kind.sparse:
        squares, doubt = least_squares.leave_one_out(design, y, weight, penalty, v)
        score = Estimate(-squares, doubt * squares)
    w = Estimate(v[: problem.kind.columns].astype(float), error)
    derivatives = _differences(problem, neighbour, v, error)
    return Answer(float(weight @ residual**2 + penalty @ v**2), w, derivatives, score)


def _svm(problem: Problem, design: Design, C: float) -> Answer:
    weight, squared = problem.weight.astype(EXTENDED), problem.kind.squared
    cost, active_set = C * weight / weight.sum(), margins.ActiveSet(design, squared)
    rough = margins.interior_point(design, cost.astype(float), squared)
    exact = active_set.settle(rough, cost, design.penalised)

    def neighbour(strength: np.ndarray, weights: np.ndarray, penalties: np.ndarray) -> tuple:
        costs = C * strength * weight * weights / (weight * weights).sum()
        point = active_set.settle(exact, costs, design.penalised * penalties)
        return point.v, point.error

    objectives, radii = np.transpose(
        [margins.bracket(design, cost, squared, point) for point in (rough, exact)]
    )
    best = (rough, exact)[np.nanargmin(radii)]
    w = Estimate(best.v[: problem.kind.columns].astype(float), np.nanmin(radii))
    # The active set's own estimate of its error counts only where duality roughly bears it out.
    trusted = np.isfinite(exact.error) and radii[1] <= 0.01 * norm(w.value)
    derivatives = _differences(problem, neighbour, exact.v, exact.error) if trusted else {}
    return Answer(np.nanmin(objectives), w, derivatives)


def _logistic(problem: Problem, design: Design, C: float) -> Answer:
    weight = problem.weight.astype(EXTENDED)
    cost = C * weight / weight.sum()
    v, error = logistic.minimise(design, cost, design.penalised)

    def neighbour(strength: np.ndarray, weights: np.ndarray, penalties: np.ndarray) -> tuple:
        costs = C * strength * weight * weights / (weight * weights).sum()
        return logistic.minimise(design, costs, design.penalised * penalties, v)

    w = Estimate(v[: problem.kind.columns].astype(float), error)
    return Answer(
        logistic.objective(design, cost, v), w, _differences(problem, neighbour, v, error)
    )


def _differences(
    problem: Problem, neighbour: Neighbour, v: np.ndarray, error: float
) -> dict[str, Estimate]:
    """The derivatives of `w`. Scaling a column is the same as dividing its penalty and its `w`."""
    d, derivatives = problem.kind.columns, {}
    column_rates = np.r_[problem.column_rates, np.zeros(len(v) - d)]
    for direction in directions_of(problem.kind):
        sides, noise = [], 2 * error
        for step in STEP, -STEP:
            t = EXTENDED(step) * (np.array(DIRECTIONS) == direction)
            scales = 1 + t[2] * column_rates
            moved, moved_error = neighbour(1 + t[0], 1 + t[1] * problem.weight_rates, scales**-2)
            sides.append(((moved / scales - v) / step)[:d].astype(float))
            noise += moved_error
        radius = norm(sides[0] - sides[1]) + noise / STEP
        derivatives[direction] = Estimate((sides[0] + sides[1]) / 2, radius)
    return derivatives
