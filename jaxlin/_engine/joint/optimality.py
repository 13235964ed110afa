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

from jaxlin._arrays.control import select_lanes, while_loop
from jaxlin._arrays.fallback import redo_on_host
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner, matmul
from jaxlin._core.data import without_overflow
from jaxlin._core.design import Design
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._engine.derivatives import Rule, optimum
from jaxlin._engine.joint import systems
from jaxlin._engine.joint.hessian import Hessian, hessian_at, thinned
from jaxlin._engine.joint.problem import Problem, Setup, centred
from jaxlin._engine.linear.systems import Saddle
from jaxlin._engine.solvers.curvature import random_signs

REFINEMENTS = 20


class _Constants(NamedTuple):
    setup: Setup
    C: Array
    slope: Array
    sound: Array
    """False for a lane whose derivative is zero."""


def _ties(problem: Problem, slope: Array) -> tuple[Hessian, Array]:
    """What projects on the changes that break a row's ties, and one slope of each row's face."""
    q, count = problem.loss.jacobian(slope, problem.classes)
    own, count = problem.classes.own(q), xp.where(problem.share > 0, count, 0)
    corner = xp.where(own > 0, 0, problem.classes.balanced(q.copy()))
    return Hessian(problem.design, problem.classes, q, count, problem.design.penalised), corner


def _leads(theta: Array, X: Any, costs: Array, setup: Setup) -> Array:
    design: Design = centred(replace(setup.design, X=X))
    scores = without_overflow(design.scores(theta, differentiable=True), costs)
    return setup.whole.loss.leads(scores, setup.whole.classes)


def _pulls(beta: Array, costs: Array, at: _Constants) -> Array:
    """The slopes times the costs, at a kink."""
    ties, corner = _ties(at.setup.whole, at.slope)
    return costs[None] * corner + ties.bend(beta)


def _lagrangian(unknowns: Saddle, inputs: tuple[Any, Array], at: _Constants) -> Array:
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
        size = xp.sum((theta + step) ** 2 / units[None])
        size += xp.sum(wanted.theta**2 * units[None]) * float(kinks)
        done = xp.sum(step**2 / units[None]) <= eps ** (1.2 if kinks else 0.8) * size
        # The matrix stays as it is, so its preconditioner does not age.
        memory = memory._replace(iterations=0 * memory.iterations)
        return _Refinement(Saddle(theta + step, beta), memory, old.rounds + 1, done)

    zero, nothing = xp.int32(0), jax.tree.map(xp.zeros_like, wanted)
    first = _Refinement(nothing, systems.remember(problem, curved), zero, zero > 0)
    last = while_loop(lambda at: ~at.done & (at.rounds < REFINEMENTS), refine, first)
    return last.found, last.done


def _attempt(backed: bool, at: _Constants, wanted: Saddle) -> tuple[Saddle, Array]:
    """In the rows' span, outside which only the penalty acts."""
    space, whole = at.setup.space, at.setup.whole
    problem, theta = replace(at.setup.reduced, C=at.C), whole.level(wanted.theta)
    arguments = problem, at.slope, wanted._replace(theta=space.lower(theta))
    found, done = _refine(*arguments)
    if backed:
        found = redo_on_host(~done & at.sound, lambda *same: _refine(*same)[0], arguments, found)
    if space.basis is None:
        return found, done
    design, lifted = whole.design, space.lift(found.theta - arguments[2].theta) + theta
    if design.intercept:
        # The rows' mean has a part outside the span of their differences.
        mean = whole.sums.sum(axis=0, keepdims=True)
        offset = (mean - space.lift(space.lower(mean)))[:, :-1]
        w = lifted[:, :-1] - theta[:, -1:] * offset
        lifted = design.extend(w, lifted[:, -1] - inner(w, offset[0]))
    return found._replace(theta=lifted), done


def _solve(backed: bool, at: _Constants, _: Any, wanted: Saddle) -> Saddle:
    size = jnp.maximum(abs(wanted.theta).max(), abs(wanted.beta).max(initial=0))
    unit = jax.tree.map(lambda part: jnp.where(at.sound, divide(part, size), 0), wanted)
    found = jax.tree.map(lambda part: part * size, _attempt(backed, at, unit)[0])
    return select_lanes(at.sound, found, jax.tree.map(jnp.zeros_like, wanted))


def attach(
    setup: Setup, backed: bool, inputs: Any, fit: Fit
) -> tuple[tuple[Linear, Array, Array | None], Array]:
    """One lane's model, objective and duals as functions of `inputs`, and whether that is sound.

    If the host is `backed` in, it redoes a solve that the working type cannot hold. Elsewhere the
    solve is rehearsed, so that the status can tell.
    """
    problem, (X, costs) = setup.whole, jax.lax.stop_gradient((inputs.X, inputs.costs))
    classes, live = problem.classes, costs.sum() > 0
    theta = problem.present * setup.design.from_model(fit.model)
    slope, beta = problem.loss.slope(_leads(theta, X, costs, setup), classes), theta[:, :0]
    if fit.dual is not None:
        # A row without weight has no dual to go by, but its weight has a derivative.
        known = classes.balanced(divide(fit.dual, costs[None]))
        full = divide(classes.own(fit.dual), costs[None]) >= 1 - 8 * epsilon(costs.dtype)
        known = jnp.where(full, classes.with_own(known, -1), known)
        slope = jnp.where(costs[None] > 0, known, slope)
        beta = costs[None] * (slope - _ties(problem, slope)[1])
    at = _Constants(setup, jnp.where(live, costs.sum(), 1), slope, live)
    if not backed:
        signs = random_signs(theta.size, theta.dtype).reshape(theta.shape)
        trial = Saddle(divide(theta * signs, abs(theta).max()), jnp.zeros_like(beta))
        at = at._replace(sound=live & _attempt(False, at, trial)[1])
    rule = Rule(_lagrangian, partial(_solve, backed), _lagrangian)
    moving = inputs.X, inputs.costs
    (theta, beta), objective = optimum(rule, Saddle(theta, beta), fit.objective, moving, at)
    w = theta[:, : setup.design.features]
    model = Linear(w, setup.design.bias(theta) - inner(w, setup.design.shift))
    dual = None
    if fit.dual is not None:
        pulls = _pulls(beta, inputs.costs, at)
        dual = classes.with_own(pulls, -classes.own(pulls))
    return (model, objective, dual), at.sound
