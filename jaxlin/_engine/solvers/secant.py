"""Cheap steps for a smooth loss on the host: L-BFGS whose first matrix is a sampled Hessian.

Every row of a smooth loss is curved, so an exact Newton step costs `n d²`. Here the Hessian comes
from rows drawn by their leverage, and is kept from step to step and from one C to the next. A step
then costs two products with `X`, in its own float type where that has digits enough, and one
evaluation of the duals. Newton's method takes over any lane that these steps do not finish.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._arrays import lapack
from jaxlin._arrays.control import add_diagonal
from jaxlin._arrays.namespace import on_host
from jaxlin._arrays.precision import divide, epsilon, signed_gram
from jaxlin._arrays.rows import fold_blocks, fold_chosen, gram_block
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import ROUGH_ROUNDINGS, Design, cached_rows
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import curvature, lagrangian, newton
from jaxlin.losses._piecewise import BoxTerms

# The first sample has this many rows for each column.
SAMPLE_PER_COLUMN = 16
# A step's two products take as long as a Gram matrix of all rows and this many columns.
STEP_COLUMNS = 30
# The Hessian is drawn anew after a step that leaves this share of the decrement.
SLOW = 0.2
# A step that moves the scores by less than this leaves the curvature as it was.
NEAR = 0.3
# A Hessian vouches for `w` until one of its rows has lost this factor of its curvature.
FADE = 4.0
STEP_LIMIT = 50
# Rounding may take this share of the penalty's curvature, and of the error allowed in `w`.
ROUNDING_SHARE = 0.1


class Outcome(NamedTuple):
    point: Any
    theta: Any
    """One step on from `point`, whose duals certify it. None if the lane is not finished."""
    steps: int


def suits(problem: Problem) -> bool:
    return on_host() and not (
        isinstance(problem.terms, BoxTerms) or is_matrix_free(problem.design.X)
    )


class Secant:
    """What the lanes of one target share."""

    def __init__(self, design: Design) -> None:
        self.leverage = _leverage(design)
        self.lots = curvature.lottery(len(design.X), np.float64)
        self.sample = max(SAMPLE_PER_COLUMN * design.width, curvature.SAMPLE_AT_LEAST)
        self.gram: Any = None
        self.drawn: Any = None
        """Which rows it holds, and their curvature then."""
        self.age = 0
        """Steps since `gram` was drawn. It is kept until they have cost as much as it did."""
        self.summed: Any = 0.0
        self.dual_sum: Any = np.zeros(design.width)
        self.noise = 0.0
        """The squared size of all that was added to `dual_sum` in the type of `X`."""

    def solve(self, problem: Problem, goal: Goal, point: Any, *, follows: Any) -> Outcome:
        """From `point`, which `follows` the last lane's optimum or has nothing to do with it."""
        rows, width = len(problem.weight), problem.design.width
        fresh = not follows or self.age * STEP_COLUMNS * rows >= min(self.sample, rows) * width
        factor = self._factorise(problem, point, fresh)
        pairs: list[Any] = []
        last, moved, objective, steps = None, np.inf, None, 0
        while steps < min(STEP_LIMIT, goal.max_steps) and factor is not None:
            steps, self.age = steps + 1, self.age + 1
            leeway = newton.allowed_error(problem, goal, point.theta, goal.rounding)
            leeway *= goal.rounding**0.5 if goal.sharp else 1
            slope = lagrangian.gradient(problem, point.theta, self._sum(problem, point, leeway))
            if last is not None and (point.theta - last[0]) @ (slope - last[1]) > 0:
                pairs.append((point.theta - last[0], slope - last[1]))
            direction = -_two_loops(factor, pairs, slope)
            near = _is_near(problem, slope, direction, leeway)
            faded = (
                near and problem.squared_norm(slope) > leeway and self._has_faded(problem, point)
            )
            if near and not faded:
                objective = objective or problem.objective(point.theta, point.residual)
                if (end := self._proof(problem, goal, point, slope, objective)) is not None:
                    return Outcome(end, point.theta + direction, steps)
            if faded or (last is not None and -slope @ direction > SLOW * last[2]):
                self.sample *= 2 if fresh and moved < NEAR and not faded else 1
                fresh, pairs, factor = True, [], self._factorise(problem, point, True)
                if factor is None:
                    break
                direction = -_two_loops(factor, pairs, slope)
            last = point.theta, slope, -slope @ direction
            point, moved = _step(problem, goal, point, slope, direction)
            if not moved > 0:
                break
        return Outcome(point, None, steps)

    def _has_faded(self, problem: Problem, point: Any) -> Any:
        """Whether a row has lost so much curvature that `gram` may hide how far `w` has to go."""
        index, bend = self.drawn
        return (FADE * problem.terms.curvature(point.trial, 1.0)[index] < bend).any()

    def _proof(self, problem: Problem, goal: Goal, point: Any, slope: Any, objective: Any) -> Any:
        """A point whose duals meet the tolerance, or None.

        The gap grows with their imbalance itself, and only with the square of all else. A step on
        the bias alone removes that, and needs no product with `X`.
        """
        allowed = 2 * newton.GAP_SHARE * goal.tol * objective
        if problem.squared_norm(slope) > 2 * allowed:
            return None
        if lagrangian.stationarity(problem, point, slope, objective) <= allowed:
            return point
        move = np.zeros_like(slope)
        move[-1] = -slope[-1] / problem.total(problem.terms.curvature(point.trial, 1.0))
        point = _moved(problem, point, move, move[-1])
        slope = slope - slope[-1] / self.gram[-1, -1] * self.gram[-1]
        slope[-1] = -problem.total(point.dual)
        return (
            point if lagrangian.stationarity(problem, point, slope, objective) <= allowed else None
        )

    def _factorise(self, problem: Problem, point: Any, anew: Any) -> Any:
        """None where rounding would hide the penalty, and with it how far `w` has yet to go."""
        if anew:
            self.gram, self.age = self._draw(problem, point), 0
        hessian = problem.cost * self.gram
        if not _blur(hessian.diagonal()[: problem.design.features], np.float64) < ROUNDING_SHARE:
            return None
        factor = lapack.cholesky(add_diagonal(hessian, problem.design.penalised))
        return factor if np.isfinite(factor[-1, -1]) else None

    def _draw(self, problem: Problem, point: Any) -> Any:
        design = problem.design
        bend = problem.weight * problem.terms.curvature(point.trial, 1.0)
        chance = bend * self.leverage
        sizes = problem.cost * chance.sum() * design.variance
        narrow = _blur(sizes / design.width, np.float32) < ROUNDING_SHARE
        if self.sample < len(bend):
            chance *= self.sample / chance.sum()
        else:
            chance = 1.0 * (bend > 0)

        def add_rows(gram: Any, index: Any, real: Any) -> Any:
            rows, weight = design.rows(index, real), bend[index] / np.minimum(chance[index], 1)
            dtype = np.float32 if narrow else np.float64
            return gram + signed_gram(rows.astype(dtype, copy=False), weight.astype(dtype))

        chosen, zero = self.lots < chance, np.zeros(2 * [design.width])
        self.drawn = chosen, bend[chosen] / problem.weight[chosen]
        return fold_chosen(add_rows, zero, chosen, gram_block(design.width))

    def _sum(self, problem: Problem, point: Any, leeway: Any) -> Any:
        """`Σ weight · dual · x`, by its change for as long as rounding allows."""
        design, pull = problem.design, problem.weight * point.dual
        change = pull - self.summed
        self.summed, self.noise = pull, self.noise + change @ change
        rounding = ROUGH_ROUNDINGS * epsilon(design.X.dtype) * problem.cost
        error = rounding**2 * self.noise * np.sum(design.variance + design.shift**2)
        if design.X.dtype != np.float64 and error <= ROUNDING_SHARE * leeway:
            self.dual_sum = self.dual_sum + design.combine(change, rough=True)
        else:
            self.dual_sum, self.noise = design.combine(pull), 0.0
        return self.dual_sum


def _step(problem: Problem, goal: Goal, point: Any, slope: Any, direction: Any) -> tuple[Any, Any]:
    """The whole step if it ends near the line's minimum, and how far the scores moved."""
    design, start = problem.design, slope @ direction
    w, move = point.theta[: design.features], direction[: design.features]
    error = epsilon(design.X.dtype) ** 2 * (move**2 @ (design.variance + design.shift**2))
    rough = error <= (ROUNDING_SHARE * goal.tol) ** 2 * ((w + move) ** 2 @ design.variance)
    change = problem.scores(direction, rough=rough)
    whole, moved = _moved(problem, point, direction, change), np.sqrt(change @ change / len(change))
    end = start + move @ move - problem.total((whole.dual - point.dual) * change)
    # Past the minimum, only a short step is sure to have gone downhill.
    if abs(end) <= lagrangian.SEARCH_TOLERANCE * -start and (end <= 0 or moved < NEAR):
        return whole, moved
    point, length = lagrangian.descend(problem, point, slope, direction)
    return point, length * moved


def _is_near(problem: Problem, slope: Any, direction: Any, leeway: Any) -> Any:
    """Whether `w` is within its `leeway`.

    The step's length says so only if it moves every score little. Far down a loss's tail the
    curvature fades as it goes, and only the decrement bounds the rest of the way.
    """
    if abs(direction) @ problem.design.extend(problem.design.reach, 1) < NEAR:
        return problem.squared_norm(direction) <= leeway
    return -slope @ direction <= leeway


def _moved(problem: Problem, point: Any, move: Any, change: Any) -> Any:
    """By `move`, which adds `change` to the scores."""
    residual = point.residual - change
    dual = problem.terms.prox(residual, 1.0)
    return point._replace(theta=point.theta + move, residual=residual, trial=residual, dual=dual)


def _blur(diagonal: Any, dtype: Any) -> Any:
    """How far rounding can move the eigenvalues of a Gram matrix."""
    return curvature.FIRST_JITTER * epsilon(dtype) * diagonal.max()


def _leverage(design: Design) -> Any:
    """That of uncorrelated columns, which finds the rows that hold a rare feature."""
    leverage, scale = np.empty(len(design.X)), design.extend(divide(1, design.variance), 1)

    def add_block(_: None, start: Any, fresh: Any) -> None:
        rows = design.block(start, fresh, narrow=True)
        leverage[start : start + len(fresh)] = np.square(rows) @ scale.astype(rows.dtype)

    fold_blocks(add_block, None, len(leverage), cached_rows(design.width))
    # A row without weight may hold anything.
    return np.nan_to_num(leverage, nan=0, posinf=0)


def _two_loops(factor: Any, pairs: list[Any], vector: Any) -> Any:
    """The product with L-BFGS's inverse Hessian (Nocedal, 1980)."""
    if not pairs:
        return lapack.solve_cholesky(factor, vector)
    move, turn = pairs[-1]
    along = move @ vector / (move @ turn)
    rest = _two_loops(factor, pairs[:-1], vector - along * turn)
    return rest + (along - turn @ rest / (move @ turn)) * move
