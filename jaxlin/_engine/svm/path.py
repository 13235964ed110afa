"""The exact SVM for one target and a grid of C: solve in ascending order, certify, and repair.

Each C starts from its neighbour's optimum. One accurate pass then certifies all lanes. A lane
that rounding has led astray starts again from that pass's figures, which is iterative refinement.
"""

from functools import partial
from typing import NamedTuple

import jax
from jax import Array

from jaxlin._arrays.control import scan, select_lanes, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import RunningSum, divide, epsilon
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._engine.linear.row_space import row_space
from jaxlin._engine.svm import curvature, lagrangian, newton
from jaxlin._engine.svm.certificate import certify
from jaxlin._engine.svm.lagrangian import Problem
from jaxlin._engine.svm.lanes import (
    LONGEST_JUMP,
    WARM_STIFFNESS,
    Goal,
    Options,
    Start,
    Task,
    prepare,
    report,
)

# Rounds of solving and certifying. The first nearly always suffices.
ROUNDS = 4
# Each round allows this many times more for the rounding of the scores.
DOUBT_GROWTH = 2.5
# The running sum of duals errs by at most about this many roundings of each term, at random.
SUM_ROUNDINGS = 16.0
# Duals whose signed sum is more than this many roundings of their total are repaired.
IMBALANCE = 16.0
# A restart is soft enough that the rounding of the scores moves no dual by much.
REPAIR_STIFFNESS = 1e3


class _Answers(NamedTuple):
    model: Linear
    dual: Array
    shortfall: Array
    dual_sum: Array
    objective: Array
    gap: Array


class _Lanes(NamedTuple):
    """In ascending order of C."""

    answers: _Answers
    stiffness: Array
    steps: Array
    pending: Array


def solve_path(
    options: Options, task: Task, C: Array, start: Start | None, goal: Goal, *, sharp: bool
) -> Fit:
    (intercept, squared), (X, y), (tol, max_steps) = options, task[:2], goal[:2]
    setup = prepare(task, C, intercept=intercept)
    design = describe(X, setup.weight, intercept=intercept)
    space = row_space(design, setup.weight)
    order = xp.argsort(setup.costs) if len(C) > 1 else xp.zeros(1, int)
    costs, eps = setup.costs[order], epsilon(y.dtype)

    def run_round(carry: tuple[Array, _Lanes]) -> tuple[Array, _Lanes]:
        number, lanes = carry
        old = design.from_model(lanes.answers.model)
        resume = (number > 0) | (start is not None)

        def solve_lane(
            previous: tuple[newton.State, Array], inputs: tuple[Array, Array, _Lanes]
        ) -> tuple[tuple[newton.State, Array], tuple[Array, Array, Array, Array]]:
            (state, last_cost), (cost, last_theta, lane) = previous, inputs
            problem = Problem(space.design, y, setup.weight, cost, squared)
            own_share = problem.clip(divide(lane.answers.dual, cost * setup.weight))
            own = _Beginning(
                last_theta,
                lane.answers.shortfall,
                own_share,
                xp.minimum(
                    lane.stiffness,
                    xp.where(own_share.any(), REPAIR_STIFFNESS * own_share.max(), 2),
                ),
            )
            alone = resume | (last_cost * LONGEST_JUMP < cost)
            beginning, share, dual_sum = jax.tree.map(
                partial(xp.where, alone),
                (
                    own,
                    xp.where(number > 0, own.share, 0),
                    RunningSum(space.lower(lane.answers.dual_sum) / cost, 0 * own.theta),
                ),
                (_follow(problem, state.point, last_cost), state.share, state.dual_sum),
            )
            point = lagrangian.restart(problem, *beginning)
            state = newton.State(point, share, dual_sum, state.curvature)
            allowed = xp.where(lane.pending, max_steps - lane.steps, 0)
            state, outcome = newton.solve(problem, state, tol, allowed, sharp=sharp)
            end, doubt = state.point, DOUBT_GROWTH ** number.astype(y.dtype)
            theta, share = lagrangian.polish(
                problem, end.theta, end.shortfall, problem.clip(end.trial), doubt
            )
            theta = xp.where(outcome.done, theta, outcome.best)
            result = theta, cost * setup.weight * share, state.point.stiffness, outcome.steps
            return (state, xp.where(outcome.done, cost, 0)), result

        blank = xp.zeros(space.design.width, y.dtype)
        point = lagrangian.Iterate(blank, 0 * y, 0 * y, 0 * y, xp.ones((), y.dtype))
        state = newton.State(point, 0 * y, RunningSum(blank, blank), curvature.empty(len(y), blank))
        # mypy cannot infer `lax.scan`'s type variables from these nested tuples.
        nothing, inputs = (state, xp.zeros((), y.dtype)), (costs, space.lower(old), lanes)
        _, (theta, dual, stiffness, steps) = scan(solve_lane, nothing, inputs)
        # Lifting only the change keeps the row space's own rounding out of a repair.
        model = design.to_model(old + space.lift(theta - space.lower(old)))
        proof = certify(design, y, setup.weight, costs, model, dual, squared)
        steps += lanes.steps
        # Rounding in the solver's running sum of duals shifts `w`, and the gap may not show it.
        drift = xp.sum((model.w - proof.dual_sum[:, : design.features]) ** 2, axis=1)
        drift = xp.minimum(
            drift, (SUM_ROUNDINGS * eps * costs) ** 2 * setup.weight.sum() * design.variance.sum()
        )
        leeway = newton.DRIFT**2 * xp.maximum(tol, eps) * xp.sum(model.w**2, axis=1)
        astray = (drift > leeway) & (number == 0)
        if sharp:
            astray |= abs(design.bias(proof.dual_sum)) > IMBALANCE * eps * dual.sum(axis=1)
        answers = _Answers(model, dual, proof.shortfall, proof.dual_sum, proof.objective, proof.gap)
        # A repair that makes things worse is dropped.
        accepted = lanes.pending & (~(proof.gap > xp.maximum(lanes.answers.gap, tol)))
        answers = select_lanes(accepted, answers, lanes.answers)
        pending = lanes.pending & (~(answers.gap <= tol) | astray) & (steps < max_steps)
        return number + 1, _Lanes(answers, stiffness, steps, pending)

    zero = xp.zeros_like(costs)
    model = Linear(xp.zeros((len(C), design.features), y.dtype), zero)
    dual = xp.zeros((len(C), len(y)), y.dtype)
    shortfall, dual_sum = dual + 1, xp.zeros((len(C), design.width), y.dtype)
    stiffness = lagrangian.first_stiffness(Problem(space.design, y, setup.weight, costs, squared))
    if start is not None:
        model, dual = jax.tree.map(lambda leaf: leaf[order], start.at(setup, squared))
        theta = space.lift(space.lower(design.from_model(model)))
        model, shortfall = design.to_model(theta), 1 - y[None] * design.scores(theta)
        stiffness = xp.where(dual.any(axis=1), WARM_STIFFNESS * stiffness, stiffness)
    steps = xp.zeros(len(C), xp.int32)
    answers = _Answers(model, dual, shortfall, dual_sum, zero, zero + 1)
    first = _Lanes(answers, stiffness, steps, setup.open[order])
    _, lanes = while_loop(
        lambda carry: (carry[0] < ROUNDS) & carry[1].pending.any(), run_round, (xp.int32(0), first)
    )
    back = xp.argsort(order) if len(C) > 1 else order
    (model, dual, _, _, objective, gap), _, steps, _ = jax.tree.map(lambda leaf: leaf[back], lanes)
    return report(setup, C, model, dual, objective, gap, steps, tol, exhausted=steps >= max_steps)


class _Beginning(NamedTuple):
    theta: Array
    shortfall: Array
    share: Array
    stiffness: Array


def _follow(problem: Problem, point: lagrangian.Iterate, last_cost: Array) -> _Beginning:
    """Start from the optimum at a smaller cost."""
    share, ratio = problem.clip(point.trial), last_cost / problem.cost
    # With no dual near its bound the data is separated, and the duals no longer grow with C.
    separated = share.max() < (0.1 if problem.squared else 1)
    stiffness = xp.where(
        separated, point.stiffness * ratio, xp.minimum(point.stiffness, WARM_STIFFNESS)
    )
    return _Beginning(
        point.theta, point.shortfall, share * xp.where(separated, ratio, 1), stiffness
    )
