"""The dual of a sparse problem by the forward-backward Newton method, on the host.

A step is a projected gradient step in a metric near the kernel, which says which rows are free, and
then conjugate gradients on those rows alone, with the same metric as the preconditioner. A line
search on the forward-backward envelope keeps the dual falling. Most of the work is products with
the free rows, which a program of fixed shapes could not gather.

Rows that lie at a bound, far from the margin, are left out until a product with `X` shows them
astray.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlin._arrays.matrix import combine_rows
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide
from jaxlin._core.design import Design
from jaxlin._engine.linear.conjugate_gradients import conjugate_gradients
from jaxlin._engine.linear.heavy_columns import KeptGram, split_kernel
from jaxlin._engine.linear.row_space import row_space
from jaxlin._engine.problem import Goal, Problem, Setup
from jaxlin._engine.solvers.box import Box, estimate_gap, rows_gap
from jaxlin._engine.solvers.dual_gradients import DOUBT, GAP_SHARE, Answer, DualGradients
from jaxlin._engine.solvers.dual_metric import Jump, Metric
from jaxlin._engine.solvers.polish import polish, round_carefully

# A lane that needs more steps than this suits the primal method better, as do all after it.
STEP_LIMIT = 1000
# The metric's diagonal starts at this many times the light columns' share of the kernel's...
CAUTION = 3.0
# ...and doubles when the kernel exceeds the metric by this factor. Below 2, a step still descends.
OVERSHOOT = 1.9
# Conjugate gradients stop at this reduction of the squared residual, or after this many products.
REDUCTION = 1e-2
LIMIT = 100
# Dependent rows make the Newton system singular, so it gets a share of the diagonal. The share
# starts here, and moves by the factor with the success of each step.
DAMPING = 1e-2
LEAST_DAMPING = 1e-7
DAMPING_FACTOR = 4.0
# The line search shortens a step by this factor, at most this many times.
BACKTRACK = 3.0
BACKTRACKS = 8
# A working set takes this many rows beyond the free ones, and this share of their number.
SPARE_ROWS = 300
SPARE_SHARE = 0.5
# The other rows are checked once its gap has fallen by this factor.
CHECK_AFTER = 1e-2


@dataclass
class _Search:
    """What one lane carries from one working set to the next."""

    beta: Any
    bias: Any
    steps: int = 0
    damping: float = DAMPING


class ForwardBackward(DualGradients):
    # Each check computes the residuals anew, so there is no drift to repair.
    rounds = 1

    def __init__(self, design: Design, setup: Setup) -> None:
        self.design, self.setup, self.kernel, self.offset = design, setup, None, 0 * design.shift
        # Rows of zero weight may hold anything.
        self.live, merged = np.flatnonzero(setup.weight), row_space(design, setup.weight).design
        self.X = merged.X.csr if len(self.live) == len(merged.X) else merged.X.csr[self.live]
        H, self.diagonal = split_kernel(self.X, design.intercept)
        self.kept = KeptGram(H)
        self.shift, self.caution, self.usual_steps = merged.shift, CAUTION, STEP_LIMIT

    def descend(self, problem: Problem, box: Box, start: tuple[Any, Any], goal: Goal) -> Answer:
        live, shift = self.live, self.shift
        problem, box = _restricted(problem, box, live)
        # Rounding leaves an extrapolated dual beside the bound that it follows.
        beta = start[0][live]
        for bound in box.low, box.high:
            beta = np.where(abs(beta - bound) <= 1e-12 * abs(beta), bound, beta)
        w = self.X.T @ beta
        search, deadline = _Search(beta, start[1] - w @ shift), goal.max_steps
        best: Any = box.clip(beta), start[1], np.float64(np.inf), np.False_
        while True:
            beta = search.beta
            residual = problem.terms.origin - search.bias - self.X @ w - box.softness * beta
            gap, target, objective = estimate_gap(problem, box, goal, beta, residual, search.bias)
            if search.steps:
                if gap < best[2]:
                    best = beta.copy(), search.bias + w @ shift, gap, gap <= target
                if gap <= GAP_SHARE * goal.tol:
                    deadline = min(deadline, 2 * search.steps + 10)
                if not GAP_SHARE * target < gap < np.inf:
                    break
            if search.steps >= deadline:
                break
            index = self._working_set(box, beta, residual)
            part = _restricted(problem, box, index)
            self._solve_on(index, *part, search, residual[index], target, objective, deadline)
            w = self.X.T @ search.beta
        beta = np.zeros_like(start[0])
        beta[live], steps = best[0], xp.int32(min(search.steps, goal.max_steps))
        return Answer(beta, best[1], best[2], best[3], steps, deadline, xp.bool_(True))

    def finish(self, problem: Problem, box: Box, end: Answer, goal: Goal) -> tuple[Any, Any]:
        design, beta = self.design, end.beta
        # As `descend` judged it: the shift would magnify the rounding of the duals' balance.
        theta = design.extend(combine_rows(beta, design.X), end.bias)
        residual, dual = problem.residual(theta), divide(beta, problem.cost * problem.weight)
        quick, dual = polish(problem, theta, residual, dual, DOUBT)
        bound = beta @ (problem.terms.origin - box.softness * beta / 2) - problem.penalty_at(theta)
        kept = design.from_model(design.to_model(quick))
        reached = problem.objective(kept, problem.residual(kept))
        if not (end.accurate and reached - bound > GAP_SHARE * goal.tol * reached):
            return quick, dual
        # Beside a year or an outlying count, the estimate of the rounding was too crude.
        return round_carefully(problem, polish(problem, theta, residual, dual, 0)[0]), dual

    def _working_set(self, box: Box, beta: Any, residual: Any) -> Any:
        """The rows that are free or want to be, and the nearest of the others."""
        room = np.where(beta == box.low, -residual, np.where(beta == box.high, residual, 0))
        size = int((1 + SPARE_SHARE) * np.count_nonzero(~(room > 0))) + SPARE_ROWS
        if size >= len(beta):
            return np.arange(len(beta))
        index = np.sort(np.argpartition(room / np.sqrt(self.diagonal), size)[:size])
        can_balance = box.low[index].sum() < beta[index].sum() < box.high[index].sum()
        return index if can_balance or not box.intercept else np.arange(len(beta))

    def _solve_on(
        self,
        index: Any,
        problem: Problem,
        box: Box,
        search: _Search,
        residual: Any,
        target: Any,
        objective: Any,
        deadline: Any,
    ) -> None:
        """Step on these rows until their gap is small, and leave their duals feasible."""
        X = self.X if len(index) == self.X.shape[0] else self.X[index]
        beta, diagonal, transposed = search.beta[index], self.diagonal[index], X.T
        metric = Metric(self.kept, index, self.caution * diagonal + box.softness, box.intercept)
        enough, jump = None, metric.project(box.around(beta), residual)
        while True:
            if not jump.sound:
                search.beta[index], search.steps = np.nan, deadline
                return
            image = X @ (transposed @ jump.move) + box.softness * jump.move
            slack, search.steps = jump.size - jump.move @ image, search.steps + 1
            if slack < (1 - OVERSHOOT) * jump.size and search.steps < deadline:
                self.caution *= 2
                metric.rate = 1 / (self.caution * diagonal + box.softness)
                jump = metric.project(box.around(beta), residual)
                continue
            beta = box.moved(beta, jump.move, jump.free)
            residual, search.bias = residual - jump.bias - image, search.bias + jump.bias
            gap = rows_gap(problem, box, beta, residual, target)
            enough = enough or max(CHECK_AFTER * gap, GAP_SHARE * target * objective / 2)
            if not gap > enough or search.steps >= deadline:
                search.beta[index] = beta
                return
            added = box.softness + search.damping * diagonal
            direction = _newton(X, metric, jump.free, added, residual)
            image = X @ (transposed @ direction) + box.softness * direction
            length, jump = _backtrack(metric, box, beta, residual, direction, image, slack)
            beta, residual = beta + length * direction, residual - length * image
            change = 1 / DAMPING_FACTOR if length == 1 else DAMPING_FACTOR / (BACKTRACK * length)
            search.damping = min(max(search.damping * change, LEAST_DAMPING), 1)


def _restricted(problem: Problem, box: Box, index: Any) -> tuple[Problem, Box]:
    """Their design is left whole, and unread."""
    terms = problem.terms
    rows = {name: getattr(terms, name)[index] for name in ("origin", "low", "high")}
    part = replace(problem, terms=replace(terms, **rows), weight=problem.weight[index])
    return part, Box(box.low[index], box.high[index], box.softness[index], box.intercept)


def _newton(X: Any, metric: Metric, free: Any, added: Any, residual: Any) -> Any:
    """The balanced move of the free rows that clears their residuals."""
    direction, index = np.zeros(len(free)), np.flatnonzero(free)
    if len(index) < 2:
        return direction
    rows, added, rate = X[index], added[index], metric.rate[index]
    transposed = rows.T

    def times(vector: Any) -> Any:
        return rows @ (transposed @ vector) + added * vector

    move = conjugate_gradients(times, metric.inverse(free), residual[index], REDUCTION, LIMIT)
    direction[index] = move if metric.penalised.all() else move - rate * (move.sum() / rate.sum())
    return direction


def _backtrack(
    metric: Metric, box: Box, beta: Any, residual: Any, direction: Any, image: Any, slack: Any
) -> tuple[float, Jump]:
    """A length at which the envelope is no higher than before the last jump, and the next jump."""
    for tries in range(BACKTRACKS + 1):
        length = BACKTRACK**-tries
        moved = residual - length * image
        jump = metric.project(box.around(beta + length * direction), moved)
        rise = jump.size - 2 * moved @ jump.move - length * (direction @ (residual + moved))
        if rise <= max(slack, 0):
            break
    return length, jump
