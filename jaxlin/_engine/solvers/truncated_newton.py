"""Rough Newton steps for a smooth loss on the host, where the data is too large to factorise.

The penalty is strongly convex, so a short gradient proves both the gap and `w`. Each system is
therefore solved only as far as that needs, and none is solved to confirm the answer. Newton's
method takes over any lane that these steps do not finish.
"""

from typing import Any

import numpy as np

from jaxlin._arrays.namespace import on_host
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import lagrangian, matrix_free, newton
from jaxlin._engine.solvers.secant import STEP_LIMIT, Outcome
from jaxlin.losses._piecewise import BoxTerms

# A system's squared residual falls by a factor between these: less gains too little for a step,
# and the curvature changes too much for more to count.
ROUGHEST, FINEST = 0.1, matrix_free.REDUCTION
# The bias takes this many steps of its own, while they are shorter than this.
BIAS_STEPS = 2
SHORT = 0.5


def suits(problem: Problem) -> bool:
    smooth = not isinstance(problem.terms, BoxTerms)
    return on_host() and smooth and is_matrix_free(problem.design.X)


def solve(problem: Problem, goal: Goal, point: Any, **_: Any) -> Outcome:
    design, limit = problem.design, min(STEP_LIMIT, goal.max_steps)
    for steps in range(limit + 1):
        point = _balanced(problem, point)
        dual_sum = design.combine(problem.weight * point.dual)
        slope = lagrangian.gradient(problem, point.theta, dual_sum)
        objective = problem.objective(point.theta, point.residual)
        accuracy = goal.tol if goal.accuracy is None else goal.accuracy
        for_w = accuracy * problem.squared_norm(point.theta) + problem.negligible(goal.rounding)
        gap = lagrangian.stationarity(problem, point, slope, objective)
        distance = problem.squared_norm(slope) + design.bias(slope) ** 2 * design.variance.sum()
        needed = newton.GAP_SHARE * np.fmin(goal.tol * objective / gap, 2 * for_w / distance)
        if needed >= 1:
            return Outcome(point, point.theta, steps)
        if steps == limit:
            break
        reduction = min(max(needed / 4, FINEST), ROUGHEST)
        curved = problem.terms.curvature(point.trial, 1.0)
        if not curved.any():
            break
        direction = matrix_free.solve(problem, curved, 1.0, design.penalised, slope, reduction)
        point, length = lagrangian.descend(problem, point, slope, direction)
        if not length > 0:
            break
    return Outcome(point, None, steps)


def _balanced(problem: Problem, point: Any) -> Any:
    """The gap grows with the duals' imbalance itself, which costs no product with `X` to remove."""
    for _ in range(BIAS_STEPS * problem.design.intercept):
        move = problem.ratio(point.dual, problem.terms.curvature(point.trial, 1.0))
        if not abs(move) < SHORT:
            break
        theta, residual = point.theta.copy(), point.residual - move
        theta[-1] += move
        point = lagrangian.restart(problem, theta, residual, point.dual, point.stiffness)
    return point
