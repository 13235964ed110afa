"""A large problem by conjugate gradients on its dual.

Each step projects a gradient step on the feasible set, then takes the best combination of that
move and the last one. The combination minimises the dual over the free rows, plus a penalty that
pulls the others to their bounds; once the support vectors settle, that is conjugate gradients.
A step costs one product with the kernel, which for sparse data is one with `X` and one with its
transpose, and every vector has length `n`.

The duals are piecewise linear in C, so each lane starts on the line through the last two.
Nothing guarantees convergence: the caller hands an unproved lane to a primal method.
"""

from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays.control import in_any_lane, only_if, pick, select_lanes, while_loop
from jaxlin._arrays.matrix import combine_rows, map_values, times_rows
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import Design
from jaxlin._engine.linear.kernel import Kernel, centred_rows, is_wide, make_kernel
from jaxlin._engine.problem import Goal, Problem, Setup
from jaxlin._engine.solvers.box import Box, dot, estimate_gap, make_box
from jaxlin._engine.solvers.method import Attempt, Restart, Trail
from jaxlin._engine.solvers.polish import polish

# The gradient step divides by this many times the kernel's diagonal.
CAUTION = 6.0
# A lane that needs more steps than this suits the primal method better, as do all after it.
WIDE_STEPS = 1500
TALL_STEPS = 500
# Estimating the gap costs a good part of a step, so it is done at this interval.
JUDGE_EVERY = 4
# The estimated gap may use this share of the tolerance.
GAP_SHARE = 0.8
# The scores' drift over many steps, in roundings, that the final scaling allows for.
DOUBT = 4.0
# The line through two lanes is followed for at most this many times their distance.
LONGEST_REACH = 10.0


class Answer(NamedTuple):
    """The feasible duals with the least gap so far."""

    beta: Array
    bias: Array
    gap: Array
    accurate: Array
    """Whether the gap also bounds the error of `w`."""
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
    answer: Answer


class _Memory(NamedTuple):
    trail: Trail
    """Of the duals and the bias."""
    abandoned: Array


def _kernel_product(
    design: Design, kernel: Kernel | None, weight: Array, softness: Array, beta: Array
) -> Array:
    """`(K + softness) beta` for balanced duals, with the rows centred on their mean."""
    if kernel is None:
        scores = xp.where(weight > 0, times_rows(combine_rows(beta, design.X), design.X), 0)
    else:
        scores = times_rows(beta, kernel.products)
    return scores - float(design.intercept) * dot(scores, weight) / weight.sum() + softness * beta


def _combine(
    old: _Loop, jump: Array, image: Array, rate: Array, free: Array
) -> tuple[Array, Array]:
    """The best move in the plane of `jump` and the last move, and its image."""
    pull, downhill = (~free).astype(rate.dtype) / rate, jump / rate
    bent = image + pull * jump
    along_jump, across = dot(jump, bent), dot(old.move, bent)
    along_move = dot(old.move, old.move_image + pull * old.move)
    slope, old_slope = dot(jump, downhill), dot(old.move, downhill)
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
    start: tuple[Array, Array],
    goal: Goal,
) -> Answer:
    times_kernel = partial(_kernel_product, problem.design, kernel, problem.weight, box.softness)
    (beta, bias), limit = start, xp.int32(goal.max_steps)
    beta = box.clip(beta - rate * box.balance(beta, rate, 0 * bias))

    def step(old: _Loop) -> _Loop:
        # Balancing the jump, not its sum with the duals, leaves no imbalance for a long stride
        # to amplify.
        room = box.around(old.beta)
        shift = room.balance(rate * old.residual, rate, 0 * bias)
        residual, trial = old.residual - shift, rate * (old.residual - shift)
        jump = room.clip(trial)
        image = times_kernel(jump)

        def judge(best: Answer) -> Answer:
            beta = box.moved(old.beta, jump, room.is_free(trial))
            bias = old.bias + shift
            gap, target, _ = estimate_gap(problem, box, goal, beta, residual - image, bias)
            steps, met = old.steps + 1, gap <= GAP_SHARE * goal.tol
            deadline = pick(met, xp.minimum(best.deadline, 4 * steps + 50), best.deadline)
            done = (gap <= GAP_SHARE * target) | (steps >= deadline) | ~(gap < xp.inf)
            new = Answer(beta, bias, gap, gap <= target, steps, deadline, done)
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

    residual, zero = (problem.terms.origin - bias) - times_kernel(beta), xp.int32(0)
    answer = Answer(beta, bias, xp.full_like(bias, xp.inf), limit < 0, zero, limit, limit <= 0)
    first = _Loop(beta, residual, bias, 0 * beta, 0 * beta, zero, answer)
    return while_loop(lambda loop: in_any_lane(~loop.answer.done), step, first).answer


def _squared_lengths(design: Design, kernel: Kernel | None, weight: Array) -> Array:
    """The kernel's diagonal, kept away from zero."""
    X, mean = design.X, design.shift
    if kernel is None:
        squares = times_rows(xp.ones_like(mean), map_values(xp.square, X))
        lengths = xp.where(weight > 0, squares - 2 * times_rows(mean, X) + dot(mean, mean), 0)
    else:
        lengths = xp.diagonal(kernel.products)
    return xp.maximum(lengths, 0.1 * design.variance.sum())


class DualGradients:
    # Rounding makes the residuals drift, so a lane that cannot be proved goes on from its duals.
    rounds = 3

    def __init__(self, design: Design, setup: Setup) -> None:
        self.design, self.setup = design, setup
        self.kernel = None if is_matrix_free(design.X) else make_kernel(design, setup.weight)
        self.lengths = _squared_lengths(design, self.kernel, setup.weight)
        self.offset = centred_rows(design, setup.weight, self.kernel).offset
        self.usual_steps = WIDE_STEPS if is_wide(design.X) else TALL_STEPS

    def descend(self, problem: Problem, box: Box, start: tuple[Array, Array], goal: Goal) -> Answer:
        rate = 1 / (CAUTION * self.lengths + box.softness)
        return _descend(problem, self.kernel, box, rate, start, goal)

    def finish(self, problem: Problem, box: Box, end: Answer, goal: Goal) -> tuple[Array, Array]:
        dual = divide(end.beta, problem.cost * problem.weight)
        w = self.design.combine(end.beta)[: self.design.features]
        theta = self.design.extend(w, end.bias - dot(w, self.offset))
        return polish(problem, theta, problem.residual(theta), dual, DOUBT)

    def remember_nothing(self) -> _Memory:
        weight, terms = self.setup.weight, self.setup.terms
        level = self.setup.level()
        if xp.ndim(self.setup.signs):
            level = xp.sign(dot(terms.origin, weight))
        nothing = 0 * weight, level * float(self.design.intercept)
        return _Memory(Trail.blank(nothing, 0 * level), xp.bool_(False))

    def solve(self, memory: _Memory, cost: Array, own: Restart, goal: Goal) -> tuple[Any, Attempt]:
        design, trail = self.design, memory.trail
        problem, costs = self.setup.problem(design, cost), cost * self.setup.weight
        box, usual = make_box(problem), self.usual_steps
        (beta, bias), older = trail.last, trail.older[0]
        beta = beta + xp.minimum(trail.stride(cost, 1), LONGEST_REACH) * (beta - older)
        own_bias = design.bias(own.theta) + dot(own.theta[: design.features], self.offset)
        start = select_lanes(
            own.binding & own.dual.any(), (costs * own.dual, own_bias), (beta, bias)
        )
        limit = pick(memory.abandoned, 0 * goal.max_steps, xp.minimum(goal.max_steps, usual))
        end = self.descend(problem, box, start, goal._replace(max_steps=limit))

        theta, dual = self.finish(problem, box, end, goal)
        slow = (end.steps >= usual) & ~end.accurate
        memory = _Memory(
            trail.then((end.beta, end.bias), cost, end.gap < 1), memory.abandoned | slow
        )
        return memory, Attempt(theta, dual, None, own.stiffness, end.steps, end.accurate)
