"""A large SVM by conjugate gradients on its dual, in ascending order of C.

Each step projects a gradient step on the feasible set, then takes the best combination of that
move and the last one. The combination minimises the dual over the free rows, plus a penalty that
pulls the others to their bounds; once the support vectors settle, that is conjugate gradients.
A step costs one product with `X` and one with its transpose, and every vector has length `n`.

The duals are piecewise linear in C, so each lane starts on the line through the last two.
Nothing guarantees convergence: the caller hands an unproved lane to L-BFGS.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._core.design import Design, describe
from jaxlin._core.matrix import combine_rows, map_values, times_rows
from jaxlin._core.precision import divide, epsilon
from jaxlin._core.result import Fit
from jaxlin._core.rows import in_any_lane, select_lanes
from jaxlin._solvers import lagrangian
from jaxlin._solvers.certificate import certify
from jaxlin._solvers.dual import Box, make_box
from jaxlin._solvers.lagrangian import Problem
from jaxlin._solvers.svm_lanes import Goal, Options, Task, prepare, report

# The gradient step divides by this many times the kernel's diagonal.
CAUTION = 6.0
# A lane that needs more steps than this suits the primal method better.
STEP_LIMIT = 1000
# The estimated gap may use this share of the tolerance, and widening the margins the second.
GAP_SHARE = 0.8
MARGIN_SLACK = 0.2
# The scores' drift over many steps, in roundings, that the final scaling allows for.
DOUBT = 4.0
# The line through two lanes is followed for at most this many times their distance.
LONGEST_REACH = 10.0


class _Loop(NamedTuple):
    beta: Array
    """Balanced, but not always inside the box."""
    residual: Array
    """`y - (K + softness) beta`, less the lane's first bias."""
    move: Array
    move_image: Array
    feasible: Array
    bias: Array
    steps: Array
    deadline: Array
    done: Array


class _Path(NamedTuple):
    """The last two lanes."""

    beta: Array
    cost: Array
    older_beta: Array
    older_cost: Array
    bias: Array


def _dot(a: Array, b: Array) -> Array:
    return jnp.sum(a * b)


def _times_kernel(problem: Problem, box: Box, beta: Array) -> Array:
    design, weight = problem.design, problem.weight
    scores = jnp.where(weight > 0, times_rows(combine_rows(beta, design.X), design.X), 0)
    return scores - design.intercept * _dot(scores, weight) / weight.sum() + box.softness * beta


def _gap_and_target(
    problem: Problem, box: Box, goal: Goal, beta: Array, residual: Array, bias: Array
) -> tuple[Array, Array]:
    """The relative gap of feasible duals and their model, and how small it should get."""
    y, share = problem.y, divide(abs(beta), problem.cost * problem.weight)
    shortfall = jnp.where(problem.weight > 0, y * (residual + box.softness * beta), 0)
    squared_norm = abs(_dot(beta, y * (1 - shortfall) - bias))
    objective = squared_norm / 2 + problem.total(problem.loss(shortfall))
    target = goal.target(squared_norm, objective)
    widened = shortfall - (0 if problem.squared else MARGIN_SLACK * target) * (1 - shortfall)
    gaps = (problem.total(problem.mismatch(rows, share)) for rows in (shortfall, widened))
    return jnp.minimum(*gaps) / objective, target


def _descend(
    problem: Problem, box: Box, rate: Array, beta: Array, level: Array, goal: Goal, wanted: Array
) -> _Loop:
    def step(old: _Loop) -> _Loop:
        bias = box.balance(old.beta + rate * old.residual, rate, old.bias)
        trial = old.beta + rate * (old.residual - bias)
        feasible = jnp.where(old.done, old.feasible, box.clip(trial))
        jump = feasible - old.beta
        image = _times_kernel(problem, box, jump)
        residual = old.residual - image - bias
        gap, target = _gap_and_target(problem, box, goal, feasible, residual, level + bias)
        met = gap <= GAP_SHARE * goal.tol
        done = met & ((gap <= GAP_SHARE * target) | (old.steps >= old.deadline))

        pull = jnp.where(box.is_free(trial), 0, 1 / rate)
        along_jump = _dot(jump, image + pull * jump)
        across = _dot(old.move, image + pull * jump)
        along_move = _dot(old.move, old.move_image + pull * old.move)
        slope, old_slope = _dot(jump, jump / rate), _dot(old.move, jump / rate)
        turn = divide(across, along_move)
        bend = jnp.maximum(along_jump - turn * across, epsilon(rate.dtype) ** 0.5 * along_jump)
        stride = divide(slope - turn * old_slope, bend)
        momentum = divide(old_slope, along_move) - turn * stride
        move = stride * jump + momentum * old.move
        move_image = stride * image + momentum * old.move_image
        steps = old.steps + ~old.done
        done |= old.done | ~(gap < jnp.inf) | (steps >= jnp.minimum(goal.max_steps, STEP_LIMIT))
        return _Loop(
            jnp.where(done, old.beta, old.beta + move),
            jnp.where(done, old.residual, old.residual - move_image),
            move,
            move_image,
            feasible,
            bias,
            steps,
            jnp.where(met, jnp.minimum(old.deadline, 4 * steps + 50), old.deadline),
            done,
        )

    residual = (problem.y - level) - _times_kernel(problem, box, beta)
    zero, never = jnp.zeros_like(beta), jnp.int32(STEP_LIMIT)
    first = _Loop(beta, residual, zero, zero, beta, 0 * level, jnp.int32(0), never, ~wanted)
    return lax.while_loop(lambda loop: in_any_lane(~loop.done), step, first)


def _squared_lengths(design: Design, weight: Array) -> Array:
    """The kernel's diagonal, kept away from zero."""
    X, mean = design.X, design.shift
    squares = times_rows(jnp.ones_like(mean), map_values(jnp.square, X))
    lengths = jnp.where(weight > 0, squares - 2 * times_rows(mean, X) + _dot(mean, mean), 0)
    return jnp.maximum(lengths, 0.1 * design.variance.sum())


def solve(options: Options, task: Task, C: Array, goal: Goal) -> tuple[Fit, Array]:
    """The fit, and which of its lanes need no other solver."""
    (intercept, squared), y = options, task.y
    setup = prepare(task, C, intercept=intercept)
    design = describe(task.X, setup.weight, intercept=intercept)
    lengths = _squared_lengths(design, setup.weight)

    def solve_lane(path: _Path, lane: tuple[Array, Array]) -> tuple[_Path, tuple]:
        cost, wanted = lane
        costs, problem = cost * setup.weight, Problem(design, y, setup.weight, cost, squared)
        box = make_box(y, costs, intercept=intercept, squared=squared)
        rate = 1 / (CAUTION * lengths + box.softness)
        reach = jnp.minimum(divide(cost - path.cost, path.cost - path.older_cost), LONGEST_REACH)
        beta = path.beta + reach * (path.beta - path.older_beta)
        beta = box.clip(beta - rate * box.balance(beta, rate, 0 * cost))
        end = _descend(problem, box, rate, beta, path.bias, goal, wanted)
        beta, bias = end.feasible, path.bias + end.bias
        theta = design.extend(design.combine(beta)[: design.features], bias)
        share = divide(abs(beta), costs)
        theta, share = lagrangian.polish(problem, theta, 1 - problem.margins(theta), share, DOUBT)
        model, alpha = design.to_model(theta[None]), (costs * share)[None]
        proof = certify(design, y, setup.weight, cost[None], model, alpha, squared)
        usable = wanted & (proof.gap[0] < 0.1) & (cost > path.cost)
        path = select_lanes(usable, _Path(beta, cost, path.beta, path.cost, bias), path)
        return path, (*jax.tree.map(lambda leaf: leaf[0], (model, alpha, *proof[:2])), end.steps)

    order, zero = jnp.argsort(setup.costs), jnp.zeros((), y.dtype)
    level = intercept * jnp.sign(_dot(y, setup.weight))
    start = _Path(0 * y, zero, 0 * y, zero, level)
    lanes = lax.scan(solve_lane, start, (setup.costs[order], setup.open[order]))[1]
    *answers, steps = jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], lanes)
    fit = report(setup, C, *answers, steps, goal.tol, exhausted=steps >= goal.max_steps)
    return fit, ~setup.open | fit.converged | (steps >= goal.max_steps)
