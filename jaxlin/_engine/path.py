"""One target and a grid of C, by any solver: solve in ascending order, certify, and repair.

Each C starts from its neighbours' optima. One accurate pass then certifies all lanes. A lane
that rounding has led astray starts again from that pass's figures, which is iterative refinement.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxlin._arrays.control import in_any_lane, scan, select_lanes, while_loop
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._core.design import Design, describe
from jaxlin._core.result import Fit
from jaxlin._engine.certificate import Certificate, certify
from jaxlin._engine.problem import Answers, Goal, Options, Setup, Start, Task, prepare, report
from jaxlin._engine.solvers.method import Attempt, Method, Restart
from jaxlin._engine.solvers.newton import DRIFT
from jaxlin.losses._piecewise import BoxTerms

# A solver's running sum of duals errs by at most about this many roundings of each term, at random.
SUM_ROUNDINGS = 16.0


class _Lanes(NamedTuple):
    """In ascending order of C."""

    answers: Answers
    residual: Array
    dual_sum: Array
    stiffness: Array
    steps: Array
    settled: Array
    pending: Array


def solve_path(
    make: Callable[[Design, Setup], Method],
    options: Options,
    task: Task,
    C: Array,
    start: Start | None,
    goal: Goal,
) -> Fit:
    setup = prepare(options, task, C)
    method = make(describe(task.X, setup.weight, intercept=options.intercept), setup)
    design, tol, several = method.design, goal.tol, len(C) > 1
    order = xp.argsort(setup.costs) if several else slice(None)
    costs = setup.costs[order]

    def run_round(carry: tuple[Array, _Lanes]) -> tuple[Array, _Lanes]:
        number, lanes = carry
        binding = (number > 0) | (start is not None)

        def solve_lane(memory: Any, inputs: tuple[Array, Array, _Lanes]) -> tuple[Any, Attempt]:
            cost, theta, lane = inputs
            dual, stiffness = lane.answers.dual, lane.stiffness
            if on_host() and not lane.pending:
                trial = None if isinstance(setup.terms, BoxTerms) else lane.residual
                return memory, Attempt(theta, dual, trial, stiffness, 0 * lane.steps, lane.settled)
            own = Restart(theta, lane.residual, dual, lane.dual_sum, stiffness, number, binding)
            allowed = xp.where(lane.pending, goal.max_steps - lane.steps, 0)
            return method.solve(memory, cost, own, goal._replace(max_steps=allowed))

        inputs = costs, design.from_model(lanes.answers.model), lanes
        new = scan(solve_lane, method.remember_nothing(), inputs)[1]
        model = design.to_model(new.theta)
        proof = certify(design, setup, costs, model, new.dual, new.trial, method.kernel)
        found = Answers(model, new.dual, proof.objective, proof.gap), proof.residual, proof.dual_sum
        steps = lanes.steps + new.steps
        if method.rounds == 1:
            return number, _Lanes(*found, new.stiffness, steps, new.settled, lanes.pending)
        # A repair that makes things worse is dropped.
        accepted = lanes.pending & ~(proof.gap > xp.maximum(lanes.answers.gap, tol))
        kept = select_lanes(accepted, (*found, new.settled), (*lanes[:3], lanes.settled))
        astray = _is_astray(design, setup, costs, goal, found[0], proof, number == 0)
        pending = lanes.pending & (~(kept[0].gap <= tol) | astray) & (steps < goal.max_steps)
        return number + 1, _Lanes(*kept[:3], new.stiffness, steps, kept[3], pending & new.settled)

    start = jax.tree.map(lambda leaf: leaf[order], start)
    first = xp.int32(0), _first_lanes(design, setup, costs, start, setup.open[order])
    if method.rounds == 1:
        lanes = run_round(first)[1]
    else:
        lanes = while_loop(
            lambda at: in_any_lane((at[0] < method.rounds) & at[1].pending.any()), run_round, first
        )[1]
    back = xp.argsort(order) if several else order
    answers, steps, settled = jax.tree.map(
        lambda leaf: leaf[back], (lanes.answers, lanes.steps, lanes.settled)
    )
    out_of_steps = steps >= goal.max_steps
    answers = answers._replace(gap=xp.where(settled | out_of_steps, answers.gap, 1))
    return report(setup, C, answers, steps, tol, exhausted=out_of_steps | ~settled)


def _first_lanes(
    design: Design, setup: Setup, costs: Array, start: Start | None, wanted: Array
) -> _Lanes:
    lanes, terms, zero = len(costs), setup.terms, xp.zeros_like(costs)
    blank = xp.zeros((lanes, design.width), costs.dtype)
    level = setup.level() * design.intercept
    theta = design.extend(blank[:, : design.features], level)
    residual = xp.broadcast_to(terms.origin - level, (lanes, len(setup.weight)))
    dual = xp.broadcast_to(zero[:, None], residual.shape)
    if start is not None:
        # NaN starts cold.
        theta = xp.nan_to_num(design.from_model(start.model))
        residual = terms.origin[None] - xp.where(setup.weight[None] > 0, design.scores(theta), 0)
        if isinstance(terms, BoxTerms):
            unit = divide(setup.signs * setup.weight.sum(), setup.weight)
            dual = xp.clip(
                xp.nan_to_num(start.dual) * unit[None], terms.low[None], terms.high[None]
            )
    answers, steps = Answers(design.to_model(theta), dual, zero, zero + 1), zero.astype(xp.int32)
    return _Lanes(answers, residual, blank, zero + xp.inf, steps, zero == 0, wanted)


def _is_astray(
    design: Design,
    setup: Setup,
    costs: Array,
    goal: Goal,
    answers: Answers,
    proof: Certificate,
    first: Array,
) -> Array:
    """Rounding in a solver's running sum of duals shifts `w`, and the gap may not show it."""
    w, rounding = answers.model.w, SUM_ROUNDINGS * epsilon(costs.dtype) * costs
    drift = xp.sum((w - proof.dual_sum[:, : design.features]) ** 2, axis=1)
    drift = xp.minimum(drift, rounding**2 * setup.weight.sum() * design.variance.sum())
    leeway = DRIFT**2 * xp.maximum(goal.tol, goal.rounding) * xp.sum(w**2, axis=1)
    astray = (drift > leeway + goal.rounding**2 / design.variance.sum()) & first
    if goal.sharp:
        size = (
            SUM_ROUNDINGS * goal.rounding * costs * (abs(answers.dual) * setup.weight[None]).sum(1)
        )
        astray |= abs(design.bias(proof.dual_sum)) > size
    return astray
