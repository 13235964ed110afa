"""Whether a small gap and a steady `w` can be believed, where the problem is ill-conditioned."""

from jax import Array

from jaxlin._arrays.control import pick
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import epsilon, inner
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import curvature, lagrangian, newton

# A tighter tolerance or a wider type asks no more of `w` here than float32's usual 1%.
USUAL_TOL = 1e-4
# Where the rows at a kink need not be exact, the estimate may be this many times the solver's aim.
LENIENCE = 2.5
# The running sum of duals errs by about this many roundings of each term, at random.
SUM_ROUNDINGS = 2.0
# The host adds them in long plain sums, and repairs a false alarm cheaply.
HOST_ROUNDINGS = 32.0
# A score errs by about this many.
SCORE_ROUNDINGS = 4.0
# A stiffer step would bury the penalty under more than this many times itself in rounding.
HIDDEN = 1e3


def is_settled(problem: Problem, goal: Goal, state: newton.State) -> Array:
    """Whether `w` is within its limit, for all that nearly dependent rows and rounding can hide.

    The rows at a kink are moved at random by what they still miss it by, and the dual sum by its
    rounding. One stiff Newton step then shows how far `w` would follow.
    """
    design, point, held = problem.design, state.point, state.curvature
    eps, w = epsilon(point.theta.dtype), point.theta[: design.features]

    usual = goal._replace(tol=xp.maximum(goal.tol, USUAL_TOL))
    limit = newton.allowed_error(problem, usual, point.theta, epsilon(xp.float32))
    limit *= 1 if goal.sharp else LENIENCE**2
    duals = problem.weight * point.dual
    roundings = HOST_ROUNDINGS if on_host() else SUM_ROUNDINGS
    rounding = roundings * (eps**1.5 if problem.wide_sums else eps) * problem.cost
    # The host's plain sums take the shift off afterwards.
    squares = design.variance + design.shift**2 * float(on_host() and not problem.wide_sums)
    noise = (
        rounding * xp.sqrt(inner(duals, duals) * squares) * curvature.random_signs(len(w), w.dtype)
    )
    # Where wider arithmetic is to be had, a doubt is better removed than estimated.
    can_widen = goal.backed or (on_host() and not problem.wide_sums)
    doubt = inner(noise, noise) > limit
    stiffness, shaken = point.stiffness, point.dual
    if problem.has_kinks:
        curved = held.held.astype(w.dtype)
        size = xp.sqrt(inner(w**2, design.variance)) + abs(design.bias(point.theta))
        missed = curved * (abs(point.dual - point.multiplier) / point.stiffness + eps * size)
        stiffness = problem.ratio(curved, missed, 1)
        shaken = shaken + stiffness * missed * curvature.random_signs(len(curved), w.dtype)
        stiffest = HIDDEN / (eps * problem.cost * held.peak.max())
        stiffness = pick(doubt, xp.minimum(stiffness, stiffest), stiffness)
        if goal.sharp and goal.backed:
            # The gap that the rounding of these rows' scores alone could leave.
            blur = SCORE_ROUNDINGS * eps * size * problem.total(curved)
            doubt |= blur > limit / newton.DRIFT**2
    state = newton.synchronise(problem, state._replace(point=point._replace(dual=shaken)))
    slope = lagrangian.gradient(problem, point.theta, state.dual_sum.value)
    error, after = curvature.solve(problem, held, stiffness, slope + design.extend(noise, 0))
    small = (problem.squared_norm(error) <= limit) & (after.jitter == held.jitter)
    return small & ~doubt if can_widen else small
