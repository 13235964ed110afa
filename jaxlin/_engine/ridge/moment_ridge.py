"""Ridge from moments alone, for K alphas and T targets.

The triangular factor is a small data set with the same objective as the rows, so the usual solver
runs on it. The moments are exact for rows that differ from the real ones by a few roundings of
each column's length. What such a change can cost is added to the gap (Higham, 2002, chapter 20).
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxlin._arrays.precision import accurate_dot, along, divide, epsilon, inner, least_gap, matmul
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._engine.linear.factor import Factor
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.ridge import corrections, least_squares
from jaxlin._engine.ridge.corrections import Estimate, objective_floor
from jaxlin._engine.ridge.least_squares import GAP_SAFETY, Solution
from jaxlin._engine.ridge.moments import Moments
from jaxlin._engine.ridge.system import System

# QR and the merges move a column by less than this many roundings of its length.
MOMENT_ROUNDINGS = 4.0


def solve(moments: Moments, alpha: Array, max_steps: Array, *, intercept: bool) -> Solution:
    features, total = len(moments.factor.high), moments.weight.value
    eps = epsilon(total.dtype)
    unexplained = jnp.pad(jnp.sqrt(moments.unexplained.value), (features, 0))
    level = jnp.sqrt(total) * moments.mean.value
    Z = jnp.concatenate([moments.factor.value, unexplained[None], level[None] * (not intercept)])
    X, y, ones = Z[:, :features], Z[:, features:].T, jnp.ones(len(Z), Z.dtype)
    blur = (MOMENT_ROUNDINGS * eps) ** 2 * jnp.sum(Z**2, axis=0)

    design = describe(X, ones, intercept=False)
    noise = blur + moments.noise * intercept
    gram = column_gram(design, ones)._replace(noise=noise[:features])
    system = System(design, ones, alpha, None, gram)
    correct = corrections.for_system(system)
    floor = (objective_floor(y, ones) + eps * level[features:] ** 2 * intercept)[None]

    def solve_with(factor: Factor) -> Solution:
        solution = least_squares.solve(system, factor, y, max_steps)
        w, objective = solution.model.w, solution.objective
        # A change of the rows moves the residuals, and turns some of them into the columns' span.
        moved = inner(w**2, blur[:features]) + blur[None, features:]
        turned = matmul(1 / factor.diagonal(alpha), inner(factor.basis**2, blur[:features]))
        # The solver's own gap is that of its last step but one. Here another step is cheap.
        left = correct(system, factor, y, Estimate(w, w[..., :0], *[0 * objective] * 3))
        parts = GAP_SAFETY * left.gain, moved, turned[:, None] * objective
        excess = sum(map(jnp.sqrt, parts)) ** 2 + left.unreachable
        model, slip = _with_bias(moments, solution.model) if intercept else (solution.model, 0.0)
        gap = divide(excess + slip, jnp.maximum(objective + slip, floor)) + least_gap(Z.dtype)
        gap = jnp.where((gap <= 1) & (solution.gap < 1), gap, 1)
        return solution._replace(model=model, objective=objective + slip, gap=gap)

    return system.by_factor(solve_with)


def _with_bias(moments: Moments, model: Linear) -> tuple[Linear, Array]:
    """The model through the means, and what the rounding of its bias adds to the objective."""
    w, (high, low), features = model.w, moments.mean, model.w.shape[-1]
    bias = accurate_dot(w, -along(high[:features], w))
    bias = bias.add(high[None, features:], low[None, features:] - inner(w, low[:features]))
    rounded = bias.value
    return replace(model, b=rounded), moments.weight.value * bias.add(-rounded).value ** 2
