"""Newton steps on the rows that are near a kink, for the host, where shapes may change.

The other rows lie on linear pieces of their loss, so their duals are constants in the dual sum.
One product with `X` then shows whether any has left its piece, and those join the next set.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import lagrangian, newton
from jaxlin._engine.solvers.newton import Loop

# Fewer rows than these take no less time, and a set of over this share of them saves none.
LEAST_ROWS = 1000
LARGEST_SHARE = 0.5
# A set holds the rows within this many widths of the smoothed kink, and this many for each column.
REACH = 2.0
ROWS_PER_COLUMN = 3
# It is chosen again once the stiffness has grown by this factor, if that would shrink it.
REFRESH = 16.0


def suits(problem: Problem) -> bool:
    return problem.has_kinks and len(problem.weight) * LARGEST_SHARE > LEAST_ROWS


def solve(problem: Problem, goal: Goal, loop: Any) -> Loop:
    terms, rows = problem.terms, len(problem.weight)
    fewest = min(max(LEAST_ROWS, ROWS_PER_COLUMN * problem.design.width), rows // 4)
    strays = np.zeros(rows, bool)
    while not loop.done and loop.steps < goal.max_steps:
        state: Any = newton.synchronise(problem, loop.state)
        point, loop = state.point, loop._replace(state=state)
        room = terms.room(point.trial, point.stiffness)
        room[problem.weight == 0] = np.inf
        reach = max(REACH * (terms.high - terms.low).max(), np.partition(room, fewest)[fewest])
        index = np.flatnonzero((room <= reach) & (room < np.inf) | state.curvature.held | strays)
        if not 0 < len(index) <= LARGEST_SHARE * rows:
            loop = newton.step(problem, goal, loop)
            continue
        stiffest = np.inf if len(index) <= 2 * fewest else REFRESH * point.stiffness
        loop, left = _solve_on(index, problem, goal, loop, reach / point.stiffness, stiffest)
        strays |= left
    return loop


def _solve_on(
    index: np.ndarray, problem: Problem, goal: Goal, whole: Any, reach: float, stiffest: float
) -> tuple[Loop, np.ndarray]:
    """Step on these rows until they are solved or have moved too far, and then check the others."""
    terms, state = problem.terms, whole.state
    point = state.point
    few = replace(terms, origin=terms.origin[index], low=terms.low[index], high=terms.high[index])
    part = Problem(problem.design.subset(index), few, problem.weight[index], problem.cost)
    inner = point._replace(**{name: getattr(point, name)[index] for name in _BY_ROW})
    held = state.curvature._replace(held=state.curvature.held[index])
    loop: Any = whole._replace(state=newton.State(inner, inner.dual, state.dual_sum, held))
    elsewhere = problem.total(terms.value(point.residual)) - part.total(few.value(inner.residual))
    while not loop.done and loop.steps < goal.max_steps:
        loop = newton.step(part, goal, loop, max(elsewhere, 0.0))
        moved = loop.state.point.residual - inner.residual
        if moved @ moved > len(index) * (reach / 2) ** 2 or loop.state.point.stiffness > stiffest:
            break

    def spread(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        merged = others.copy()
        merged[index] = values
        return merged

    end = loop.state.point
    residual = spread(end.residual, point.residual - problem.scores(end.theta - point.theta))
    multiplier = spread(end.multiplier, point.dual)
    new: Any = lagrangian.restart(problem, end.theta, residual, multiplier, end.stiffness)
    new.trial[index], new.dual[index] = end.trial, end.dual
    left = new.dual != point.dual
    left[index] = False
    held = loop.state.curvature._replace(
        held=spread(loop.state.curvature.held, state.curvature.held)
    )
    state = newton.State(new, spread(loop.state.summed, point.dual), loop.state.dual_sum, held)
    # Inside, the objective left out how the other rows moved.
    objective = problem.objective(end.theta, residual)
    best, least = (end.theta, objective) if objective < whole.least else (whole.best, whole.least)
    loop = loop._replace(state=state, best=best, least=least)
    if left.any():
        loop = loop._replace(done=np.False_, overtime=np.int32(0), stalls=np.int32(0))
    return loop, left


_BY_ROW = "residual", "trial", "dual", "multiplier"
