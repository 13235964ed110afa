"""A large SVM by conjugate gradients on its dual, in ascending order of C.

Each step projects a gradient step on the feasible set, then takes the best combination of that
move and the last one. The combination minimises the dual over the free rows, plus a penalty that
pulls the others to their bounds; once the support vectors settle, that is conjugate gradients.
A step costs one product with the kernel, which for sparse data is one with `X` and one with its
transpose, and every vector has length `n`.

The duals are piecewise linear in C, so each lane starts on the line through the last two.
Nothing guarantees convergence: the caller hands an unproved lane to a primal method.
"""

from functools import partial
from typing import NamedTuple

import jax
from jax import Array

from jaxlin._arrays.control import in_any_lane, only_if, scan, select_lanes, while_loop
from jaxlin._arrays.matrix import combine_rows, map_values, times_rows
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design, describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._engine.linear.kernel import Kernel, centred_rows, is_wide, make_kernel
from jaxlin._engine.svm import lagrangian
from jaxlin._engine.svm.certificate import certify
from jaxlin._engine.svm.dual import Box, make_box
from jaxlin._engine.svm.lagrangian import Problem
from jaxlin._engine.svm.lanes import Goal, Options, Task, prepare, report

# The gradient step divides by this many times the kernel's diagonal.
CAUTION = 6.0
# A lane that needs more steps than this suits the primal method better, as do all after it.
WIDE_STEPS = 1500
TALL_STEPS = 500
# Rounding makes the residuals drift, so a lane that cannot be proved starts again from its duals.
ROUNDS = 3
# Estimating the gap costs a good part of a step, so it is done at this interval.
JUDGE_EVERY = 4
# The estimated gap may use this share of the tolerance, and widening the margins the second.
GAP_SHARE = 0.8
MARGIN_SLACK = 0.2
# The scores' drift over many steps, in roundings, that the final scaling allows for.
DOUBT = 4.0
# The line through two lanes is followed for at most this many times their distance.
LONGEST_REACH = 10.0


class _Answer(NamedTuple):
    """The feasible duals with the least gap so far."""

    beta: Array
    bias: Array
    gap: Array
    steps: Array
    deadline: Array
    """When to stop. It draws near once `tol` is met, and only the accuracy of `w` is left."""
    done: Array


class _Loop(NamedTuple):
    beta: Array
    """Balanced, but not always inside the box."""
    residual: Array
    """`y - bias - (K + softness) beta`."""
    bias: Array
    move: Array
    move_image: Array
    steps: Array
    answer: _Answer


class _Path(NamedTuple):
    """The last two lanes."""

    beta: Array
    cost: Array
    older_beta: Array
    older_cost: Array
    bias: Array
    abandoned: Array


class _Lane(NamedTuple):
    beta: Array
    bias: Array
    model: Linear
    alpha: Array
    objective: Array
    gap: Array
    steps: Array
    rounds: Array


def _dot(a: Array, b: Array) -> Array:
    return xp.sum(a * b)


def _kernel_product(
    design: Design, kernel: Kernel | None, weight: Array, softness: Array, beta: Array
) -> Array:
    """`(K + softness) beta` for balanced duals, with the rows centred on their mean."""
    if kernel is None:
        scores = xp.where(weight > 0, times_rows(combine_rows(beta, design.X), design.X), 0)
    else:
        scores = times_rows(beta, kernel.products)
    return scores - design.intercept * _dot(scores, weight) / weight.sum() + softness * beta


def _gap_and_target(
    problem: Problem, box: Box, goal: Goal, beta: Array, residual: Array, bias: Array
) -> tuple[Array, Array]:
    """The relative gap of feasible duals and their model, and how small it should get."""
    y, share = problem.y, divide(abs(beta), problem.cost * problem.weight)
    shortfall = xp.where(problem.weight > 0, y * (residual + box.softness * beta), 0)
    squared_norm = abs(_dot(beta, y * (1 - shortfall) - bias))
    objective = squared_norm / 2 + problem.total(problem.loss(shortfall))
    target = goal.target(squared_norm, objective)
    widened = shortfall - (0 if problem.squared else MARGIN_SLACK * target) * (1 - shortfall)
    gaps = (problem.total(problem.mismatch(rows, share)) for rows in (shortfall, widened))
    return xp.minimum(*gaps) / objective, target


def _combine(
    old: _Loop, jump: Array, image: Array, rate: Array, free: Array
) -> tuple[Array, Array]:
    """The best move in the plane of `jump` and the last move, and its image."""
    pull, downhill = xp.where(free, 0, 1 / rate), jump / rate
    bent = image + pull * jump
    along_jump, across = _dot(jump, bent), _dot(old.move, bent)
    along_move = _dot(old.move, old.move_image + pull * old.move)
    slope, old_slope = _dot(jump, downhill), _dot(old.move, downhill)
    turn = divide(across, along_move)
    bend = xp.maximum(along_jump - turn * across, epsilon(rate.dtype) ** 0.5 * along_jump)
    stride = divide(slope - turn * old_slope, bend)
    momentum = divide(old_slope, along_move) - turn * stride
    return stride * jump + momentum * old.move, stride * image + momentum * old.move_image


def _descend(
    problem: Problem,
    kernel: Kernel | None,
    box: Box,
    rate: Array,
    start: _Lane,
    goal: Goal,
    wanted: Array,
) -> _Answer:
    times_kernel = partial(_kernel_product, problem.design, kernel, problem.weight, box.softness)
    bias = start.bias
    beta = box.clip(start.beta - rate * box.balance(start.beta, rate, 0 * bias))
    limit = xp.int32(goal.max_steps)

    def step(old: _Loop) -> _Loop:
        # Balancing the jump, not its sum with the duals, leaves no imbalance for a long stride
        # to amplify.
        room = box._replace(low=box.low - old.beta, high=box.high - old.beta)
        shift = room.balance(rate * old.residual, rate, xp.zeros_like(bias))
        residual, trial = old.residual - shift, rate * (old.residual - shift)
        jump = room.clip(trial)
        image = times_kernel(jump)

        def judge(best: _Answer) -> _Answer:
            at_bound = xp.where(trial <= room.low, box.low, box.high)
            beta = xp.where(room.is_free(trial), box.clip(old.beta + jump), at_bound)
            bias = old.bias + shift
            gap, target = _gap_and_target(problem, box, goal, beta, residual - image, bias)
            steps, met = old.steps + 1, gap <= GAP_SHARE * goal.tol
            deadline = xp.where(met, xp.minimum(best.deadline, 4 * steps + 50), best.deadline)
            done = (gap <= GAP_SHARE * target) | (steps >= deadline) | ~(gap < xp.inf)
            new = _Answer(beta, bias, gap, steps, deadline, done)
            return select_lanes(gap < best.gap, new, best._replace(steps=steps, done=done))

        due = (old.steps % JUDGE_EVERY == 0) | (old.steps + 1 >= limit)
        answer = only_if(due & ~old.answer.done, judge, old.answer)
        move, move_image = _combine(old, jump, image, rate, room.is_free(trial))
        return _Loop(
            old.beta + move,
            residual - move_image,
            old.bias + shift,
            move,
            move_image,
            old.steps + 1,
            answer,
        )

    residual, zero = (problem.y - bias) - times_kernel(beta), xp.int32(0)
    answer = _Answer(beta, bias, xp.full_like(bias, xp.inf), zero, limit, ~wanted)
    first = _Loop(beta, residual, bias, 0 * beta, 0 * beta, zero, answer)
    return while_loop(lambda loop: in_any_lane(~loop.answer.done), step, first).answer


def _squared_lengths(design: Design, kernel: Kernel | None, weight: Array) -> Array:
    """The kernel's diagonal, kept away from zero."""
    X, mean = design.X, design.shift
    if kernel is None:
        squares = times_rows(xp.ones_like(mean), map_values(xp.square, X))
        lengths = xp.where(weight > 0, squares - 2 * times_rows(mean, X) + _dot(mean, mean), 0)
    else:
        lengths = xp.diagonal(kernel.products)
    return xp.maximum(lengths, 0.1 * design.variance.sum())


def solve(options: Options, task: Task, C: Array, goal: Goal) -> tuple[Fit, Array]:
    """The fit, and which of its lanes need no other solver."""
    (intercept, squared), y = options, task.y
    setup = prepare(task, C, intercept=intercept)
    design = describe(task.X, setup.weight, intercept=intercept)
    kernel = None if is_matrix_free(task.X) else make_kernel(design, setup.weight)
    lengths = _squared_lengths(design, kernel, setup.weight)

    offset = centred_rows(design, setup.weight, kernel).offset
    limit = xp.minimum(goal.max_steps, WIDE_STEPS if is_wide(task.X) else TALL_STEPS)

    def solve_lane(path: _Path, inputs: tuple[Array, Array]) -> tuple[_Path, _Lane]:
        cost, wanted = inputs[0], inputs[1] & ~path.abandoned
        costs, problem = cost * setup.weight, Problem(design, y, setup.weight, cost, squared)
        box = make_box(y, costs, intercept=intercept, squared=squared)
        rate = 1 / (CAUTION * lengths + box.softness)

        def is_pending(lane: _Lane) -> Array:
            return wanted & ~(lane.gap <= goal.tol) & (lane.steps < limit) & (lane.rounds < ROUNDS)

        def run_round(old: _Lane) -> _Lane:
            rest = goal._replace(max_steps=limit - old.steps)
            end = _descend(problem, kernel, box, rate, old, rest, is_pending(old))
            w = design.combine(end.beta)[: design.features]
            theta = design.extend(w, end.bias - _dot(w, offset))
            shortfall, share = 1 - problem.margins(theta), divide(abs(end.beta), costs)
            theta, share = lagrangian.polish(problem, theta, shortfall, share, DOUBT)
            model, alpha = design.to_model(theta[None]), (costs * share)[None]
            proof = certify(design, y, setup.weight, cost[None], model, alpha, squared, kernel)
            answer = model[0], alpha[0], proof.objective[0], proof.gap[0]
            new = _Lane(end.beta, end.bias, *answer, old.steps + end.steps, old.rounds + 1)
            return select_lanes(is_pending(old), new, old)

        reach = xp.minimum(divide(cost - path.cost, path.cost - path.older_cost), LONGEST_REACH)
        beta, none = path.beta + reach * (path.beta - path.older_beta), xp.int32(0)
        blank = Linear(0 * design.shift, zero), 0 * y, costs.sum(), zero + 1
        lane = _Lane(beta, path.bias, *blank, none, none)
        lane = while_loop(lambda lane: in_any_lane(is_pending(lane)), run_round, lane)
        onward = _Path(lane.beta, cost, path.beta, path.cost, lane.bias, path.abandoned)
        path = select_lanes((lane.gap < 1) & (cost > path.cost), onward, path)
        slow = (lane.steps >= limit) & (limit < goal.max_steps) & ~(lane.gap <= goal.tol)
        return path._replace(abandoned=path.abandoned | slow), lane

    order, zero = xp.argsort(setup.costs), xp.zeros((), y.dtype)
    level = intercept * xp.sign(_dot(y, setup.weight))
    start = _Path(0 * y, zero, 0 * y, zero, level, xp.array(False))
    lanes = scan(solve_lane, start, (setup.costs[order], setup.open[order]))[1]
    _, _, model, alpha, objective, gap, steps, _ = jax.tree.map(
        lambda leaf: leaf[xp.argsort(order)], lanes
    )
    fit = report(
        setup,
        C,
        model,
        alpha,
        objective,
        gap,
        steps,
        goal.tol,
        exhausted=(steps >= limit) | (steps == 0),
    )
    return fit, ~setup.open | fit.converged | (steps >= goal.max_steps)
