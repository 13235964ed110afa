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
from jaxlin._arrays.precision import divide, sum_squares
from jaxlin._core.design import Design, describe
from jaxlin._core.result import Fit
from jaxlin._engine.certificate import certify
from jaxlin._engine.problem import Answers, Goal, Options, Setup, Start, Task, prepare, report
from jaxlin._engine.solvers.conditioning import USUAL_TOL
from jaxlin._engine.solvers.method import Attempt, Method, Restart
from jaxlin.losses._piecewise import BoxTerms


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
    design, tol, rounds = method.design, goal.tol, 1 if goal.backed else method.rounds
    shuffled = len(C) > 1 and not (on_host() and (xp.diff(setup.costs) >= 0).all())
    order = xp.argsort(setup.costs) if shuffled else slice(None)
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
            return method.solve(
                memory,
                cost,
                own,
                goal._replace(max_steps=allowed, strict=rounds > 1 and ~lane.settled),
            )

        inputs = costs, design.from_model(lanes.answers.model), lanes
        new = scan(solve_lane, method.remember_nothing(), inputs)[1]
        model = design.to_model(new.theta)
        proof = certify(design, setup, costs, model, new.dual, new.trial, method.kernel)
        found = Answers(model, new.dual, proof.objective, proof.gap), proof.residual, proof.dual_sum
        steps = lanes.steps + new.steps
        # The penalty is strongly convex, so the gap also bounds the error of `w`.
        allowed = xp.maximum(tol, USUAL_TOL) * sum_squares(model.w)
        new = new._replace(settled=new.settled | (2 * proof.gap * proof.objective <= allowed))
        if rounds == 1:
            return number, _Lanes(*found, new.stiffness, steps, new.settled, lanes.pending)
        # A repair that makes things worse is dropped.
        accepted = lanes.pending & ~(proof.gap > xp.maximum(lanes.answers.gap, tol))
        kept = select_lanes(accepted, (*found, new.settled), (*lanes[:3], lanes.settled))
        pending = lanes.pending & ~((kept[0].gap <= tol) & kept[3]) & (steps < goal.max_steps)
        return number + 1, _Lanes(*kept[:3], new.stiffness, steps, kept[3], pending)

    start = jax.tree.map(lambda leaf: leaf[order], start)
    first = xp.int32(0), _first_lanes(design, setup, costs, start, setup.open[order])
    if rounds == 1:
        lanes = run_round(first)[1]
    else:
        lanes = while_loop(
            lambda at: in_any_lane((at[0] < rounds) & at[1].pending.any()), run_round, first
        )[1]
    back = xp.argsort(order) if shuffled else order
    answers, steps, settled = jax.tree.map(
        lambda leaf: leaf[back], (lanes.answers, lanes.steps, lanes.settled)
    )
    return report(setup, C, answers, steps, tol, exhausted=steps >= goal.max_steps, settled=settled)


def _first_lanes(
    design: Design, setup: Setup, costs: Array, start: Start | None, wanted: Array
) -> _Lanes:
    lanes, terms, zero = len(costs), setup.terms, xp.zeros_like(costs)
    blank = xp.zeros((lanes, design.width), costs.dtype)
    level = setup.level() * float(design.intercept)
    theta = design.extend(blank[:1, : design.features], level)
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
    model = jax.tree.map(
        lambda leaf: xp.broadcast_to(leaf, (lanes, *leaf.shape[1:])), design.to_model(theta)
    )
    answers, steps = Answers(model, dual, zero, zero + 1), zero.astype(xp.int32)
    return _Lanes(answers, residual, blank, zero + xp.inf, steps, zero == 0, wanted)
