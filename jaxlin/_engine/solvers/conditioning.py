"""Whether a small gap and a steady `w` can be believed, where the problem is ill-conditioned."""

from jax import Array

from jaxlin._arrays.control import only_if
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import RunningSum, divide, epsilon, inner
from jaxlin._engine.problem import Goal, Problem
from jaxlin._engine.solvers import curvature, newton

# A tighter tolerance asks no more of `w` here than this one, which allows an error of 1%.
USUAL_TOL = 1e-4


def is_settled(problem: Problem, goal: Goal, state: newton.State) -> Array:
    """Whether `w` is within its limit, for all that nearly dependent rows and rounding can hide.

    The gap bounds the error, but loosely. Where that will not do, the rows at a kink are moved at
    random by what they still miss it by, and the dual sum by its rounding. One stiff Newton step
    then shows how far `w` would follow.
    """
    design, point, held = problem.design, state.point, state.curvature
    eps, w = epsilon(point.theta.dtype), point.theta[: design.features]
    limit = newton.allowed_error(
        problem, goal._replace(tol=xp.maximum(goal.tol, USUAL_TOL)), point.theta
    )
    duals = problem.weight * point.dual
    noise = eps * problem.cost * xp.sqrt(inner(duals, duals) * design.variance)
    size = xp.sqrt(inner(w**2, design.variance)) + abs(design.bias(point.theta))
    blur = eps * size * problem.total(abs(point.dual)) if problem.has_kinks else 0
    mismatch = problem.total(problem.terms.gap(point.residual, point.dual, point.trial)) + blur

    def signs(count: int) -> Array:
        return xp.sign(curvature.lottery(count, w.dtype, scrambled=True) - 0.5)

    def probe(_: Array) -> Array:
        slope, stiffness = design.extend(noise * signs(len(w)), 0), point.stiffness
        if problem.has_kinks:
            curved = held.held.astype(w.dtype)
            missed = curved * (abs(point.dual - point.multiplier) / point.stiffness + eps * size)
            stiffness = divide(*problem.totals(curved, missed), 1)
            pulls = stiffness * missed * signs(len(curved)) * problem.weight
            slope += (
                problem.cost * newton.add_rows(design, RunningSum(*[0 * slope] * 2), pulls).value
            )
        error, after = curvature.solve(problem, held, stiffness, slope)
        return (problem.squared_norm(error) <= limit) & (after.jitter == held.jitter)

    proved = 2 * mismatch + inner(noise, noise) <= limit / newton.DRIFT**2
    return only_if(~proved, probe, proved)
