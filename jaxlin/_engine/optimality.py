"""The conditions of optimality for any loss, from which a fit gets its derivatives.

Each row keeps the piece of its loss that it is on. Rows on a linear piece pull with a fixed share
of their cost. The others are free: at a kink they are constraints, with their duals among the
unknowns, and on a curved piece they make a ridge problem. Wide data keeps those duals among the
unknowns too, which stays accurate at a large C. A penalty that selects keeps its zeros and the
signs of the other entries.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays import checks
from jaxlin._arrays.control import only_if, select_lanes
from jaxlin._arrays.fallback import can_call_back
from jaxlin._arrays.matrix import Matrix, combine_rows
from jaxlin._arrays.precision import diagonal, divide, epsilon, inner
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import without_overflow
from jaxlin._core.design import Design, describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status
from jaxlin._engine.choice import exact_solver
from jaxlin._engine.derivatives import Rule, gated, map_lanes, optimum, refined, with_derivative_of
from jaxlin._engine.joint import optimality as joint
from jaxlin._engine.joint.problem import set_up
from jaxlin._engine.linear.faces import Face, face_of, solve_on_face
from jaxlin._engine.linear.factor import Factor, factorise
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.linear.kernel import CentredRows, Kernel, is_wide, make_kernel
from jaxlin._engine.linear.systems import (
    AnyFactor,
    Saddle,
    solve_normal,
    solve_tall_constraints,
    solve_wide_saddle,
)
from jaxlin._engine.problem import Options, Task, prepare
from jaxlin._engine.ridge.system import make_system, wide_system
from jaxlin._engine.solvers.curvature import random_signs
from jaxlin._engine.solvers.polish import bias_interval
from jaxlin.losses import Loss, PiecewiseQuadratic
from jaxlin.losses._piecewise import BoxTerms
from jaxlin.penalty import ElasticNet

# A rehearsal may miss a derivative by this share of it...
ACCURACY = 3e-3
# ...and a zero one by this share of `w`, which grows like the rounding of a sum past these rows.
NOISE = 1e-4
FEW_ROWS = 100


class _Inputs(NamedTuple):
    X: Matrix
    y: Array
    costs: Array
    shift: Any = None
    """It moves with `X`, so that a change of `X` is centred too."""
    penalty: ElasticNet | None = None


class _Constants(NamedTuple):
    design: Design
    dual: Array
    """In units of each row's cost."""
    free: Array
    weight: Array
    """The free rows' curvature. At a kink it is their cost, in proportion to which twins share."""
    rows: CentredRows | None
    """Present where the systems are solved on the rows' side."""
    factor: AnyFactor | Face
    sound: Array
    """False for a lane whose derivative is zero."""


def _keeps_duals(loss: Loss, X: Matrix, selects: bool = False) -> bool:
    wide = is_wide(X) and not selects
    return isinstance(loss, PiecewiseQuadratic) and (not loss.softness or wide)


def _row_terms(loss: Loss, scores: Array, beta: Array, inputs: _Inputs, at: _Constants) -> Array:
    """The rows' part of the Lagrangian."""
    costs = inputs.costs
    if not isinstance(loss, PiecewiseQuadratic):
        return jnp.sum(costs * loss.value(without_overflow(scores, costs), inputs.y))
    residual = inputs.y - scores - loss.insensitivity * jnp.sign(at.dual)
    residual = without_overflow(jnp.where(at.free | (at.dual != 0), residual, 0), costs)
    linear = costs * at.dual * (residual - loss.softness / 2 * at.dual)
    if not beta.size:
        return jnp.where(at.free, costs * residual**2 / (2 * loss.softness), linear).sum()
    bent = beta * (residual - divide(loss.softness / 2, costs) * beta) if loss.softness else None
    return jnp.where(at.free, beta * residual if bent is None else bent, linear).sum()


def _scores(theta: Array, inputs: _Inputs, at: _Constants) -> Array:
    return replace(at.design, X=inputs.X, shift=inputs.shift).scores(theta, differentiable=True)


def _lagrangian(loss: Loss, unknowns: Saddle, inputs: _Inputs, at: _Constants) -> Array:
    theta, beta = unknowns.theta[0, 0], unknowns.beta[0, 0]
    w, own = theta[: at.design.features], inputs.penalty
    if own is None:
        penalty = jnp.sum(w**2) / 2
    else:
        _, free, sign = cast(Face, at.factor)
        in_use = w * (own.square / 2 * w + own.slope * sign)
        penalty, theta = (
            jnp.where(free[: len(w)], in_use, w**2 / 2).sum(),
            jnp.where(free, theta, 0),
        )
    return penalty + _row_terms(loss, _scores(theta, inputs, at), beta, inputs, at)


def _is_constrained(loss: Loss) -> bool:
    return isinstance(loss, PiecewiseQuadratic) and not loss.softness


def _factorise(
    loss: Loss, design: Design, kernel: Kernel | None, weight: Array
) -> tuple[CentredRows | None, AnyFactor]:
    alpha = jnp.full(1, 0 if _is_constrained(loss) else 1, weight.dtype)
    if kernel is not None or (is_matrix_free(design.X) and _keeps_duals(loss, design.X)):
        system = wide_system(design, weight, alpha, kernel)
    elif is_matrix_free(design.X):
        system = make_system(design.X, weight, alpha, intercept=design.intercept)
    else:
        gram = column_gram(design, weight, few_rows=_is_constrained(loss))
        return None, factorise(gram, alpha[0], many=False)
    return system.rows, system.factor_at(alpha[0])


def _solve(loss: Loss, at: _Constants, product: Any, wanted: Saddle) -> Saddle:
    design, weight, factor = at.design, at.weight, at.factor
    nothing = jax.tree.map(jnp.zeros_like, wanted)
    if isinstance(factor, Face):
        found = solve_on_face(factor, wanted.theta[0, 0], -wanted.beta[0, 0], at.free.any())
        return select_lanes(at.sound, Saddle(*(part[None, None] for part in found)), nothing)
    alpha, keeps_duals = factor.alpha[None], _keeps_duals(loss, design.X)

    def once(right: Saddle) -> Saddle:
        g, h = right.theta, -right.beta if keeps_duals else jnp.zeros_like(weight)[None, None]
        if at.rows is not None:
            theta, beta = solve_wide_saddle(design, at.rows, factor, alpha, g, h)
        elif _is_constrained(loss):
            theta, beta = solve_tall_constraints(design, weight, cast(Factor, factor), g, h)
        else:
            theta, beta = solve_normal(design, factor, alpha, g), h
        return Saddle(theta, beta if keeps_duals else right.beta)

    unconstrained = nothing._replace(theta=design.penalised[None, None] * wanted.theta)
    found = select_lanes(at.free.any(), refined(once, product, wanted, factor.error), unconstrained)
    return select_lanes(at.sound, found, nothing)


def _is_easy(optimum: Saddle, at: _Constants, kernel: Kernel | None, costs: Array) -> Array:
    """Whether wide data is so well conditioned that its derivative needs no rehearsal."""
    if kernel is None or not optimum.beta.size:
        return jnp.array(False)
    pulls, w = costs * at.dual, optimum.theta[0, 0, : at.design.features]
    noise = epsilon(w.dtype) ** 2 * inner(pulls**2, diagonal(kernel.products))
    return (cast(Factor, at.factor).error <= NOISE) & (noise <= (NOISE / 10) ** 2 * inner(w, w))


def _is_sound(loss: Loss, optimum: Saddle, inputs: _Inputs, at: _Constants) -> Array:
    """Whether the working type holds the derivative, by a rehearsal with a known answer.

    The conditions are off by their rounding, as their derivatives will be. From a point whose `w`
    is a little off in every column, one Newton step must still lead back to the optimum.
    """
    conditions = jax.grad(lambda unknowns: _lagrangian(loss, unknowns, inputs, at))
    rounding, hessian = jax.linearize(conditions, optimum)
    w, rows = at.design.penalised * optimum.theta[0, 0], len(at.free)
    away = NOISE / ACCURACY * w * random_signs(len(w), w.dtype)
    # A change of the weights pulls this hard, and the free rows must take that up exactly.
    pull = jnp.sum(jnp.where(at.free, 0, inputs.costs * at.dual) ** 2)
    pull = jnp.sqrt(divide(pull, at.free.sum().astype(w.dtype)))
    shoves = jnp.where(at.free, pull * random_signs(rows, w.dtype), 0)[: optimum.beta.size]
    moved = hessian(Saddle(away[None, None], shoves[None, None]))
    wanted = Saddle(moved.theta + rounding.theta, moved.beta + NOISE / ACCURACY * rounding.beta)
    error = at.design.penalised * (_solve(loss, at, hessian, wanted).theta[0, 0] - away)
    allowed = min(NOISE * max(rows / FEW_ROWS, 1) ** 0.5, ACCURACY)
    # Where `w` is zero to rounding, so is its derivative.
    faint = inner(w, w) * at.design.variance.sum() <= epsilon(jnp.float32) ** 2
    return (inner(error, error) <= allowed**2 * inner(w, w)) | faint & jnp.isfinite(error).all()


def _pieces(loss: Loss, X: Matrix, y: Array, costs: Array, fit: Fit) -> tuple[Array, Array, Array]:
    """Each row's dual, whether it is free, and its curvature."""
    scores = fit.model(X)
    _, slope, bend = loss.derivatives(scores, y)
    slope, live = jnp.where(jnp.isfinite(slope), slope, 0), costs > 0
    terms = loss.terms(y, live)
    if not isinstance(terms, BoxTerms):
        return -slope, live & (bend > 0), bend
    assert fit.dual is not None
    dual = divide(fit.dual * y if loss.labels else fit.dual, costs)
    free = terms.is_free(dual)
    # A row without weight has no dual to go by, but its weight has a derivative.
    dual = jnp.where(free, dual, jnp.where(live, terms.nearest_corner(dual), -slope))
    return dual, free, jnp.full_like(dual, 1 / (terms.softness or 1))


def _attach(
    options: Options, shared: tuple[Design, Kernel] | None, inputs: _Inputs, fit: Fit
) -> tuple[tuple[Linear, Array, Array], Array]:
    """One lane's model, objective and duals as functions of `inputs`, and whether that is sound."""
    loss, (X, y, costs) = options.loss, lax.stop_gradient(inputs[:3])
    dual, free, bend = _pieces(loss, X, y, costs, fit)
    # With no free row any one row will do: the solve's answer is not used.
    stand_in = (jnp.arange(len(y)) == jnp.argmax(costs)).astype(y.dtype)
    weight = select_lanes(free.any(), jnp.where(free, costs * bend, 0), stand_in)
    if _is_constrained(loss):
        weight /= weight.max()
    design, kernel = shared or (describe(X, weight, intercept=options.intercept), None)
    penalty = lax.stop_gradient(inputs.penalty)
    rows, factor = (
        _factorise(loss, design, kernel, weight)
        if penalty is None
        else (None, face_of(design, weight, penalty, fit.model.w, _is_constrained(loss)))
    )
    at = _Constants(design, dual, free, weight, rows, factor, jnp.array(True))
    kept = len(y) if _keeps_duals(loss, X, penalty is not None) else 0
    beta = jnp.where(free, costs * dual, 0)[:kept]
    start = Saddle(design.from_model(fit.model)[None, None], beta[None, None])
    easy = _is_easy(start, at, kernel, costs)
    fixed = _Inputs(X, y, costs, design.shift, penalty)
    at = at._replace(sound=only_if(~easy, lambda _: _is_sound(loss, start, fixed, at), easy))
    mean = combine_rows(weight / weight.sum(), inputs.X, differentiable=True)
    shift = with_derivative_of(mean, design.shift) if options.intercept else design.shift
    inputs = inputs._replace(shift=shift)
    lagrangian = partial(_lagrangian, loss)
    rule = Rule(lagrangian, partial(_solve, loss), lagrangian)
    unknowns, objective = optimum(rule, start, fit.objective, inputs, at)
    theta, beta = unknowns.theta[0, 0], unknowns.beta[0, 0]
    scores = _scores(theta, inputs, at)
    terms = loss.terms(y, costs > 0)
    if options.intercept and isinstance(terms, BoxTerms) and not terms.softness:
        low, high = bias_interval(terms, inputs.y - scores, jnp.where(costs > 0, dual, 0))
        flat = ~free.any() & jnp.isfinite(low + high)
        theta = theta.at[-1].add(jnp.where(flat, (low + high) / 2, 0))
    pull = -jax.grad(partial(_row_terms, loss))(scores, beta, inputs, at)
    w = theta[: design.features]
    model = Linear(w, design.bias(theta) - inner(w, shift))
    return (model, objective, pull * y if loss.labels else pull), at.sound


def differentiable_fit(
    options: Options, task: Task, C: Array, start: Any, tol: Array, max_steps: Array
) -> tuple[Fit, Array]:
    """The exact solver's result, with derivatives attached to each lane that can be trusted."""
    fixed: Any = lax.stop_gradient((task, C, start, tol, max_steps))
    fits, doubtful = exact_solver(options, sharp=True)(*fixed)
    attach: Any = partial(_attach, options, None)
    fixed_X = fixed[0].X
    if options.loss.joint:
        attach = partial(joint.attach, set_up(options, fixed[0]), can_call_back(fixed_X))
    elif is_wide(fixed_X) and not is_matrix_free(fixed_X) and task.penalty is None:
        # What the solver built too, which XLA then computes once.
        weight = prepare(options, *fixed[:2]).weight
        design = describe(fixed_X, weight, intercept=options.intercept)
        attach = partial(_attach, options, (design, make_kernel(design, weight)))
    X, y, weight, C = gated(task.X, task.y, task.weight, C)
    y = lax.stop_gradient(y) if options.loss.labels else y
    usual_tol = checks.tolerance(None, C.dtype)

    def attach_lane(lane: tuple[Fit, Array]) -> Fit:
        fit, C = lane
        near = (fit.gap > fixed[3]) & (fit.gap <= usual_tol)
        live = (fit.status == Status.CONVERGED.value) | near
        costs = jnp.where(live, jnp.where(live, C, 1) * weight / weight.sum(), 0)
        # A lane with no derivative is given a harmless problem: the zero model, and no costs.
        harmless = select_lanes(live, fit, jax.tree.map(jnp.zeros_like, fit))
        penalty = jax.tree.map(lambda leaf: jnp.where(live, leaf, 1), task.penalty)
        inputs = _Inputs(X, jnp.where(live, y, lax.stop_gradient(y)), costs, penalty=penalty)
        attached, sound = attach(inputs, harmless)
        surrogate = jax.tree.map(lambda leaf: jnp.where(live & sound, leaf, 0), attached)
        status = jnp.where(live & ~sound, Status.PRECISION.value, fit.status)
        values = fit.model, fit.objective, fit.dual
        model, objective, dual = with_derivative_of(surrogate, values)
        strength = with_derivative_of(C, fit.strength)
        return replace(
            fit, model=model, objective=objective, dual=dual, strength=strength, status=status
        )

    return map_lanes(attach_lane, (fits, C)), doubtful
