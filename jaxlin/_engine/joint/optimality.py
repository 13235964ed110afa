"""The conditions of optimality of a joint problem, from which its fit gets derivatives.

At a kink a row keeps the classes that tie for its lead. Their ties are constraints, whose
multipliers are among the unknowns, and the method of multipliers solves the linear system.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._arrays.control import while_loop
from jaxlin._arrays.fallback import redo_on_host
from jaxlin._arrays.matrix import combine_rows
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul
from jaxlin._core.data import without_overflow
from jaxlin._core.design import Design
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._engine.derivatives import Rule, optimum, with_derivative_of
from jaxlin._engine.joint import systems
from jaxlin._engine.joint.hessian import Hessian, hessian_at, thinned
from jaxlin._engine.joint.problem import Problem, Setup, centred
from jaxlin._engine.linear.systems import Saddle
from jaxlin._engine.solvers.conditioning import SCORE_ROUNDINGS, SUM_ROUNDINGS
from jaxlin._engine.solvers.curvature import random_signs

REFINEMENTS = 20
# A rehearsal may miss its answer by the first of these shares, which is the second of `w`.
ACCURACY, NOISE = 3e-3, 1e-4


class _Constants(NamedTuple):
    setup: Setup
    C: Array
    slope: Array
    sound: Array
    """False for a lane whose derivative is zero."""
    hard: Array
    """Whether its systems need the host's float64."""


def _ties(problem: Problem, slope: Array) -> tuple[Hessian, Array]:
    """What projects on the changes that break a row's ties, and one slope of each row's face."""
    q, count = problem.loss.jacobian(slope, problem.classes)
    own, count = problem.classes.own(q), xp.where(problem.share > 0, count, 0)
    corner = xp.where(own > 0, 0, problem.classes.balanced(q.copy()))
    return Hessian(problem.design, problem.classes, q, count, problem.design.penalised), corner


def _leads(theta: Array, X: Any, costs: Array, shift: Array, setup: Setup) -> Array:
    design: Design = centred(replace(setup.design, X=X, shift=shift))
    scores = without_overflow(design.scores(theta, differentiable=True), costs)
    return setup.whole.loss.leads(scores, setup.whole.classes)


def _pulls(beta: Array, costs: Array, at: _Constants) -> Array:
    """The slopes times the costs, at a kink."""
    ties, corner = _ties(at.setup.whole, at.slope)
    return costs[None] * corner + ties.bend(beta)


def _lagrangian(unknowns: Saddle, inputs: tuple[Any, Array, Array], at: _Constants) -> Array:
    (theta, beta), problem, costs = unknowns, at.setup.whole, inputs[1]
    leads, penalty = _leads(theta, *inputs, at.setup), problem.squared_norm(theta) / 2
    if problem.has_kinks:
        return penalty + jnp.sum(_pulls(beta, costs, at) * leads)
    return penalty + inner(costs, problem.loss.by_row(leads, problem.classes))


def _held(hessian: Hessian) -> Array:
    """The projector on the changes of the biases that some row resists."""
    linked = (hessian.of_biases() != 0) | xp.eye(len(hessian.q), dtype=bool)
    reach = linked.astype(hessian.penalty.dtype)
    for _ in range((len(reach) - 2).bit_length()):
        reach = xp.minimum(matmul(reach, reach), 1)
    return xp.eye(len(reach), dtype=reach.dtype) - reach / reach.sum(axis=1, keepdims=True)


class _Refinement(NamedTuple):
    found: Saddle
    memory: systems.Memory
    rounds: Array
    done: Array


def _refine(problem: Problem, slope: Array, wanted: Saddle) -> tuple[Saddle, Array]:
    """The solution, and whether the working type reached it."""
    design, kinks, eps = problem.design, problem.has_kinks, epsilon(slope.dtype)
    # Stiffer ties need fewer rounds, and leave more rounding in their multipliers.
    hessian = hessian_at(problem, slope, eps**-0.45 / problem.spread if kinks else 1.0)
    curved, held = thinned(problem, hessian), _held(hessian) if kinks and design.intercept else None
    units = design.extend(xp.ones_like(design.shift), problem.spread / problem.total(problem.share))

    def within(theta: Array) -> Array:
        theta = problem.level(theta)
        return theta if held is None else design.extend(theta[:, :-1], matmul(held, theta[:, -1]))

    def refine(old: _Refinement) -> _Refinement:
        (theta, beta), scores = old.found, problem.scores(old.found.theta)
        pulls = beta + hessian.bend(scores - wanted.beta) if kinks else hessian.bend(scores)
        residual = wanted.theta - design.penalised[None] * theta - design.combine(pulls)
        step, memory = systems.solve(
            problem, curved, old.memory, within(residual), systems.least_reduction(problem)
        )
        step = within(step)
        beta = pulls + hessian.bend(problem.scores(step)) if kinks else beta
        allowed = eps ** (1.2 if kinks else 0.8) * xp.sum((theta + step) ** 2 / units[None])
        # Ties can hold `theta` at zero.
        allowed += eps**2 * xp.sum(wanted.theta**2 * units[None]) * float(kinks)
        done = xp.sum(step**2 / units[None]) <= allowed
        # The matrix stays as it is, so its preconditioner does not age.
        memory = memory._replace(iterations=0 * memory.iterations)
        return _Refinement(Saddle(theta + step, beta), memory, old.rounds + 1, done)

    zero, nothing = xp.int32(0), jax.tree.map(xp.zeros_like, wanted)
    first = _Refinement(nothing, systems.remember(problem, curved), zero, zero > 0)
    last = while_loop(lambda at: ~at.done & (at.rounds < REFINEMENTS), refine, first)
    return last.found, last.done


def _rehearse(rounding: float, problem: Problem, theta: Array, slope: Array) -> Array:
    """Whether a solve finds a known answer, from a right-hand side with this `rounding`."""
    design, kinks = problem.design, problem.has_kinks

    def shaken(sizes: Array, like: Array) -> Array:
        # Mere signs could cancel exactly between twin columns.
        uneven = 1.5 + xp.cos(xp.arange(like.size, dtype=like.dtype))
        return sizes * (uneven * random_signs(like.size, like.dtype)).reshape(like.shape)

    away = problem.level(shaken(NOISE / ACCURACY * design.penalised[None] * theta, theta))
    squares = design.extend(design.variance + design.shift**2, 1)[None]
    pulls = xp.sum((problem.C * problem.share[None] * slope) ** 2, axis=1, keepdims=True)
    noise = shaken(SUM_ROUNDINGS * rounding * xp.sqrt(pulls * squares), theta)
    blur = SCORE_ROUNDINGS * rounding * xp.sqrt((theta**2 * squares).sum(axis=1).max())
    scores, right = (
        problem.scores(away) + shaken(blur, slope),
        design.penalised[None] * away + noise,
    )
    if kinks:
        # A change of the weights pulls this hard, and the ties must take that up exactly.
        shoves = shaken(xp.sqrt(pulls.sum() / len(problem.share)), slope)
        right += design.combine(_ties(problem, slope)[0].bend(shoves))
    else:
        right += design.combine(hessian_at(problem, slope, 1.0).bend(scores))
    found, done = _refine(problem, slope, Saddle(right, scores if kinks else slope[:, :0]))
    squared = problem.squared_norm(theta)
    # Where `w` is zero to rounding, so is its derivative.
    faint = squared * design.variance.sum() <= epsilon(xp.float32) ** 2
    return done & ((problem.squared_norm(found.theta - away) <= NOISE**2 * squared) | faint)


def _solve(backed: bool, at: _Constants, _: Any, wanted: Saddle) -> Saddle:
    """In the rows' span, outside which only the penalty acts."""
    space, whole = at.setup.space, at.setup.whole
    size = jnp.maximum(abs(wanted.theta).max(), abs(wanted.beta).max(initial=0))
    theta, beta = (jnp.where(at.sound, divide(part, size), 0) for part in wanted)
    problem, theta = replace(at.setup.reduced, C=at.C), whole.level(theta)
    arguments = problem, at.slope, Saddle(space.lower(theta), beta)
    found, done = _refine(*arguments)
    if backed:
        needed = at.sound & (at.hard | ~done)
        found = redo_on_host(needed, lambda *same: _refine(*same)[0], arguments, found)
    if space.basis is not None:
        design, lifted = whole.design, space.lift(found.theta - arguments[2].theta) + theta
        if design.intercept:
            # The rows' mean has a part outside the span of their differences.
            mean = whole.sums.sum(axis=0, keepdims=True)
            offset = (mean - space.lift(space.lower(mean)))[:, :-1]
            w = lifted[:, :-1] - theta[:, -1:] * offset
            lifted = design.extend(w, lifted[:, -1] - inner(w, offset[0]))
        found = found._replace(theta=lifted)
    return jax.tree.map(lambda part: jnp.where(at.sound, part * size, 0), found)


def attach(
    setup: Setup, backed: bool, inputs: Any, fit: Fit
) -> tuple[tuple[Linear, Array, Array | None], Array]:
    """One lane's model, objective and duals as functions of `inputs`, and whether that is sound.

    A program that is `backed` by the host hands it the systems that the working type cannot solve.
    """
    problem, (X, costs) = setup.whole, jax.lax.stop_gradient((inputs.X, inputs.costs))
    classes, live = problem.classes, costs.sum() > 0
    theta = problem.present * setup.design.from_model(fit.model)
    shift = setup.design.shift
    slope, beta = problem.loss.slope(_leads(theta, X, costs, shift, setup), classes), theta[:, :0]
    if fit.dual is not None:
        # A row without weight has no dual to go by, but its weight has a derivative.
        known = classes.balanced(divide(fit.dual, costs[None]))
        full = divide(classes.own(fit.dual), costs[None]) >= 1 - 8 * epsilon(costs.dtype)
        known = jnp.where(full, classes.with_own(known, -1), known)
        slope = jnp.where(costs[None] > 0, known, slope)
        beta = costs[None] * (slope - _ties(problem, slope)[1])
    C, rehearse = jnp.where(live, costs.sum(), 1), partial(_rehearse, epsilon(costs.dtype))
    arguments = replace(setup.reduced, C=C), setup.space.lower(theta), slope
    sound = easy = rehearse(*arguments)
    if backed:
        sound = redo_on_host(live & ~easy, rehearse, arguments, easy)
    at = _Constants(setup, C, slope, live & sound, ~easy)
    rule = Rule(_lagrangian, partial(_solve, backed), _lagrangian)
    if setup.design.intercept:
        # The shift moves with `X`, so that a change of `X` is centred too.
        mean = combine_rows(problem.share, inputs.X, differentiable=True)
        shift = with_derivative_of(mean, shift)
    moving = inputs.X, inputs.costs, shift
    (theta, beta), objective = optimum(rule, Saddle(theta, beta), fit.objective, moving, at)
    w = theta[:, : setup.design.features]
    model = Linear(w, setup.design.bias(theta) - inner(w, shift))
    dual = None
    if fit.dual is not None:
        pulls = _pulls(beta, inputs.costs, at)
        dual = classes.with_own(pulls, -classes.own(pulls))
    return (model, objective, dual), at.sound
