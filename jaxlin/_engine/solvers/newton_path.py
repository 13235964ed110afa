"""Newton's method along the path: where each lane starts, and which rows its steps read."""

from dataclasses import replace
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import masked_if, pick, select_lanes, while_loop
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import RunningSum, divide
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._core.written_design import compressed_if_sparse, written_if_small
from jaxlin._engine import duplicates
from jaxlin._engine.linear.row_space import row_space
from jaxlin._engine.problem import Goal, Problem, Setup
from jaxlin._engine.solvers import (
    conditioning,
    lagrangian,
    matrix_free,
    newton,
    secant,
    truncated_newton,
    working_set,
)
from jaxlin._engine.solvers.method import Attempt, Restart, Trail
from jaxlin._engine.solvers.polish import polish, round_carefully
from jaxlin.losses._piecewise import BoxTerms

# A warm start is this many times stiffer than a cold one: rows can still cross a kink in bulk.
WARM_STIFFNESS = 10.0
# A repair is soft enough that the rounding of the scores moves no dual by much.
REPAIR_STIFFNESS = 1e3
# Each repair allows this many times more for the rounding of the scores.
DOUBT_GROWTH = 2.5
# A lane's kink is smoothed over this many times the error of its neighbour's first guess.
WIDTH = 4.0
# `w` is in proportion to C while it grows by at least this share of C's own growth.
PROPORTIONAL = 0.98


class _Memory(NamedTuple):
    state: newton.State
    trail: Trail
    """Of `theta` and the residuals."""
    surprise: Array
    """How far the last lane's rows at a kink ended from where they started."""


class Newton:
    rounds = 4
    kernel = None

    def __init__(self, design: Design, setup: Setup) -> None:
        self.design, self.setup = design, setup
        self.unit = lagrangian.unit_stiffness(
            setup.problem(design, xp.ones_like(setup.costs[0])),
            setup.level() * float(design.intercept),
        )
        free = is_matrix_free(design.X)
        self.space = row_space(design, setup.weight)
        read, self.leader = self.space.design, slice(None)
        if on_host() and not free:
            read = compressed_if_sparse(written_if_small(read, setup.weight > 0))
            self.setup, self.leader = duplicates.merge(read, setup)
        self.space = self.space._replace(design=matrix_free.with_block(read))
        problem = setup.problem(self.space.design, setup.costs[0])
        self.cheap_steps: Any = truncated_newton.solve if truncated_newton.suits(problem) else None
        if secant.suits(problem):
            self.cheap_steps = secant.Secant(problem.design).solve

    def remember_nothing(self) -> _Memory:
        zero = 0 * self.setup.weight[0]
        state = newton.blank(self.setup.problem(self.space.design, zero + 1))
        return _Memory(state, Trail.blank(state.point[:2], zero), zero + xp.inf)

    def solve(self, memory: _Memory, cost: Array, own: Restart, goal: Goal) -> tuple[Any, Attempt]:
        space = self.space
        problem, first_theta = self.setup.problem(space.design, cost), space.lower(own.theta)
        problem = replace(problem, wide_sums=on_host() and bool(goal.strict))

        def alone(_: Any) -> Any:
            cold = lagrangian.first_stiffness(problem, self.unit)
            warm = pick(own.dual.any(), WARM_STIFFNESS * cold, cold)
            repair = xp.minimum(own.stiffness, REPAIR_STIFFNESS * abs(own.dual).max())
            stiffness = pick((own.repairs > 0) & own.dual.any(), repair, warm)
            stiffness = stiffness if isinstance(problem.terms, BoxTerms) else cold
            # The certificate's sum is more accurate than the solver's own, unless that is wide.
            known = (own.repairs > 0) & (not problem.wide_sums)
            summed, dual_sum = masked_if(
                ~known,
                lambda both: (0 * both[0], 0 * both[1]),
                (own.dual, space.lower(own.dual_sum) / cost),
            )
            beginning = first_theta, own.residual, own.dual, stiffness
            return beginning, summed, RunningSum(dual_sum, 0 * dual_sum)

        old, lonely = memory.state, own.binding | ~memory.trail.reaches(cost)
        followed: Any = None
        if not (on_host() and lonely):
            followed = _follow(problem, memory, self.unit), old.summed, old.dual_sum
        beginning, summed, dual_sum = masked_if(lonely, alone, followed)
        point = lagrangian.restart(problem, *beginning)
        steps = xp.int32(0)
        if on_host() and lonely and not own.binding and not is_matrix_free(problem.design.X):
            point, steps = working_set.start_from_sample(problem, goal, point)
        found = None
        if self.cheap_steps is not None and not own.repairs:
            point, found, steps = self.cheap_steps(problem, goal, point, follows=not lonely)
        loop = newton.begin(newton.State(point, summed, dual_sum, old.curvature))
        loop = loop._replace(steps=xp.int32(steps), done=xp.bool_(found is not None))
        if on_host() and working_set.suits(problem):
            loop = working_set.solve(problem, goal, loop)
        else:
            loop = while_loop(
                lambda loop: ~loop.done & (loop.steps < goal.max_steps),
                lambda loop: newton.step(problem, goal, loop),
                loop,
            )
        end, doubt = loop.state.point, DOUBT_GROWTH ** own.repairs.astype(cost.dtype)
        settled = (
            loop.done if found is not None else conditioning.is_settled(problem, goal, loop.state)
        )
        # The first repair of a lane that was not settled is for that alone.
        careful = on_host() and own.repairs > int(goal.strict)
        theta = end.theta if found is None else found
        theta, dual = polish(problem, theta, end.residual, end.dual, 0 if careful else doubt)
        # Lifting only the change keeps the row space's own rounding out of a repair. A user's start
        # must lose its part outside that space, which no step would reach.
        given = own.binding & (own.repairs == 0)
        base = masked_if(given, lambda _: space.lift(first_theta), own.theta)
        theta = base + space.lift(select_lanes(loop.done, theta, loop.best) - first_theta)
        # A constant column gets no weight, rather than the rounding of its sums.
        theta = xp.where(self.design.extend(self.design.reach, 1) > 0, theta, 0)
        if careful:
            theta = round_carefully(self.setup.problem(self.design, cost), theta)
        trial = None if isinstance(problem.terms, BoxTerms) else end.trial
        attempt = Attempt(theta, dual[self.leader], trial, end.stiffness, loop.steps, settled)

        surprise = xp.inf * cost
        if trial is None:
            crossed = (end.dual != point.multiplier).astype(cost.dtype)
            moved = problem.ratio(crossed * abs(end.residual - point.residual), crossed)
            surprise = pick(lonely, surprise, moved)
        trail = select_lanes(lonely, Trail.blank(memory.trail.last, 0 * cost), memory.trail)
        trail = trail.then((end.theta, end.residual), cost, loop.done)
        # A lane that took no step leaves the state where the next one can use it or not at all.
        trail = trail._replace(cost=pick(loop.done, trail.cost, 0 * cost))
        return _Memory(loop.state, trail, surprise), attempt


def _follow(problem: Problem, memory: _Memory, unit: Array) -> tuple[Array, ...]:
    """Start from the optima at smaller costs."""
    point, trail, terms = memory.state.point, memory.trail, problem.terms
    # At a small C, `w` is in proportion to it, and at a large C it levels off like `1 / C`.
    last, older = (problem.squared_norm(theta) for theta, _ in trail[:2])
    growth = divide(last, older, 1) ** 0.5
    linear = growth >= PROPORTIONAL * divide(trail.cost, trail.older_cost, xp.inf)
    bent = xp.minimum(trail.stride(problem.cost, -1), 1)
    stride = pick(linear, trail.stride(problem.cost, 1), bent)
    theta, residual = (a + stride * (a - b) for a, b in zip(trail.last, trail.older, strict=True))
    if not isinstance(terms, BoxTerms):
        return theta, residual, point.dual, unit
    # With every dual far from its bound the data is separated, and they no longer grow with C.
    size = abs(point.dual)
    bound = xp.maximum(terms.high, -terms.low) if problem.has_kinks else 0.1
    separated, ratio = ((size < bound) | (size == 0)).all(), trail.cost / problem.cost
    natural = divide(1, WIDTH * memory.surprise, xp.inf)
    softened = xp.minimum(point.stiffness, xp.maximum(WARM_STIFFNESS * unit, natural))
    stiffness = pick(separated, point.stiffness * ratio, softened)
    return theta, residual, point.dual * pick(separated, ratio, ratio**0), stiffness
