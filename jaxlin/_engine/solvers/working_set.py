"""Newton steps on the rows that are near a kink, for the host, where shapes may change.

The other rows lie on linear pieces of their loss, so their duals are constants in the dual sum.
Now and then, one product with `X` shows whether any has left its piece, and those
join the set. It is a product with the change of `w`, so the type of `X` has digits enough.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlin._core.written_design import subset
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import curvature, lagrangian, newton
from jaxlin._engine.solvers.newton import Loop
from jaxlin.losses._piecewise import BoxTerms

# Fewer rows than these take no less time, and a set of over this share of them saves none.
LEAST_ROWS = 1000
LARGEST_SHARE = 0.5
# A set is a copy, so of an `X` with this many entries it takes half as much.
LARGE = 2**25
# A set holds this many times the rows that have curvature.
SPARE = 6.0
# It is chosen afresh once it could shrink by this factor.
SHRINK = 4.0

# The other rows are checked once its own have moved by this share of their room, or by the
# second at the end of a smooth problem.
MOVE = 0.5
SETTLED_MOVE = 0.02
# Its steps are undone if the strays outnumber this share of it.
ROLLBACK = 0.2

# A cold start samples this share of the rows, or this many for each column, for this many steps.
SAMPLE_SHARE = 0.15
SAMPLE_PER_COLUMN = 16
SAMPLE_STEPS = 12
# It ends sooner with fewer curved rows a column than this, as its noise outgrows the smoothing.
CURVED_PER_COLUMN = 6

_BY_ROW = "residual", "trial", "dual", "multiplier"


def suits(problem: Problem) -> bool:
    return problem.has_kinks and len(problem.weight) * LARGEST_SHARE > LEAST_ROWS


def solve(problem: Problem, goal: Goal, loop: Any) -> Loop:
    kept, growth = np.zeros(len(problem.weight), bool), 1
    share = LARGEST_SHARE if problem.design.X.shape[1] * len(kept) < LARGE else LARGEST_SHARE / 2
    largest = share * np.count_nonzero(problem.weight)
    while not loop.done and loop.steps < goal.max_steps:
        state: Any = newton.synchronise(problem, loop.state)
        point, loop = state.point, loop._replace(state=state)
        room = problem.terms.room(point.trial, point.stiffness)
        room[problem.weight == 0] = np.inf
        size = growth * _size(np.count_nonzero(room < 0))
        if size >= largest:
            loop = newton.step(problem, goal, loop)
            continue
        edge = np.partition(room, size)[size]
        index = np.flatnonzero((room <= edge) | state.curvature.held | kept)
        end, strays = _solve_on(index, problem, goal, loop, edge / point.stiffness, growth)
        if np.count_nonzero(strays) > ROLLBACK * len(index):
            # The set was far too small, and its steps led away from the optimum.
            loop, growth = loop._replace(steps=end.steps), 2 * growth
        else:
            # Rows that strayed stay in, so the sets cannot go round in a cycle.
            loop, kept = end, kept | strays
    return loop


def start_from_sample(problem: Problem, goal: Goal, cold: Any) -> tuple[Any, Any]:
    """Take the first steps on a sample, which guides them as well. Also returns their number."""
    rows = len(problem.weight)
    share = max(SAMPLE_SHARE, SAMPLE_PER_COLUMN * problem.design.width / rows, LEAST_ROWS / rows)
    if share > LARGEST_SHARE / 2 or not isinstance(problem.terms, BoxTerms):
        return cold, 0
    index = np.flatnonzero(curvature.lottery(rows, np.float64) < share)
    part = replace(_restricted(problem, index), cost=problem.cost / share)
    point = cold._replace(**{name: getattr(cold, name)[index] for name in _BY_ROW})
    loop: Any = newton.begin(newton.blank(part)._replace(point=point))
    while not loop.done and loop.steps < min(SAMPLE_STEPS, goal.max_steps // 2):
        loop = newton.step(part, goal, loop)
        curved = np.count_nonzero(loop.state.curvature.held)
        if loop.fresh and curved < CURVED_PER_COLUMN * problem.design.width:
            break
    theta, stiffness, terms = loop.state.point.theta, loop.state.point.stiffness, problem.terms
    residual = problem.residual(theta)
    if not problem.objective(theta, residual) < problem.objective(cold.theta, cold.residual):
        return cold, loop.steps
    middle = 0 * residual
    if problem.has_kinks:
        middle, stiffness = (terms.low + terms.high) / 2, stiffness / newton.EASY_GROWTH
    return lagrangian.restart(problem, theta, residual, middle, stiffness), loop.steps


def _restricted(problem: Problem, index: Any) -> Problem:
    terms = problem.terms
    few = replace(terms, origin=terms.origin[index], low=terms.low[index], high=terms.high[index])
    design, weight = subset(problem.design, index), problem.weight[index]
    return replace(problem, design=design, terms=few, weight=weight)


def _size(curved: Any) -> int:
    return int(max(LEAST_ROWS, SPARE * curved))


def _solve_on(
    index: np.ndarray, problem: Problem, goal: Goal, whole: Any, reach: float, growth: int
) -> tuple[Loop, Any]:
    """Step on these rows until they are solved, or others have strayed. Also returns those."""
    design, terms, state, point = problem.design, problem.terms, whole.state, whole.state.point
    part = _restricted(problem, index)
    first = point._replace(**{name: getattr(point, name)[index] for name in _BY_ROW})
    if design.X.dtype != np.float64:
        error = part.residual(point.theta) - first.residual
        first = lagrangian.restart(part, point.theta, first.residual + error, *first[-2:])
    held = state.curvature._replace(held=state.curvature.held[index])
    loop: Any = whole._replace(state=newton.State(first, point.dual[index], state.dual_sum, held))
    elsewhere = problem.total(terms.value(point.residual)) - part.total(
        part.terms.value(first.residual)
    )
    checked = first.residual
    while True:
        loop = newton.step(part, goal, loop, max(float(elsewhere), 0.0))
        end, over = loop.state.point, loop.done or loop.steps >= goal.max_steps
        curved, moved = np.count_nonzero(loop.state.curvature.held), end.residual - checked
        too_large = loop.fresh and SHRINK * growth * _size(curved) < len(index)
        allowed = (SETTLED_MOVE if loop.fresh else MOVE) * reach
        if not (over or too_large) and moved @ moved <= len(index) * allowed**2:
            continue
        checked = end.residual
        residual = point.residual - problem.scores(end.theta - point.theta, rough=True)
        trial = point.dual + end.stiffness * residual
        dual = terms.prox(trial, end.stiffness)
        strays = dual != point.dual
        strays[index] = False
        if over or strays.any() or too_large:
            break

    new = lagrangian.Iterate(end.theta, residual, trial, dual, point.dual.copy(), end.stiffness)
    summed, held = point.dual.copy(), np.zeros_like(strays)
    for name in _BY_ROW:
        getattr(new, name)[index] = getattr(end, name)
    summed[index], held[index] = loop.state.summed, loop.state.curvature.held
    state = newton.State(new, summed, loop.state.dual_sum, loop.state.curvature._replace(held=held))
    # The objectives on the way left out how the other rows moved.
    objective = problem.objective(end.theta, residual)
    best, least = (end.theta, objective) if objective < whole.least else (whole.best, whole.least)
    loop = loop._replace(state=state, best=best, least=least)
    if strays.any():
        loop = loop._replace(done=np.False_, overtime=np.int32(0), stalls=np.int32(0))
    return loop, strays
