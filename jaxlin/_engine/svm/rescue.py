"""Which float32 fits to redo in float64, and how to round the result back with a true gap.

`w = Σ alpha y x` can cancel by more digits than float32 has, at a large C on large columns. Then
no float32 duals prove the fit, though a float32 model is often as good as any.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._arrays.precision import epsilon, inner, least_gap
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import describe, describe_sample
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status
from jaxlin._engine.svm.certificate import certify
from jaxlin._engine.svm.lagrangian import Problem
from jaxlin._engine.svm.lanes import Options, Task, prepare

# A lane is redone if the duals' rounding could move `w` by this share of its norm...
NOISE_SHARE = 3e-3
# ...and `w` moves the scores by more than this many roundings.
NEGLIGIBLE = 8.0
# Some rows on the margin repeat others, so that estimate counts this many as one direction.
ROWS_A_COLUMN = 3
# It is cautious. Failing a lane takes this much by it, or the second share with every row counted,
# and a `w` that moves the scores by the third. On random problems few sound lanes then fail.
CAUTIOUS_FAILURE = 10.0
HOPEFUL_FAILURE = 0.03
HARMLESS = 1e-3
# The margin holds nothing still in a model whose scores vary by less than this.
FAINT = 0.1
# Rounding must leave no row just short of its margin, so these growths are tried, in roundings.
GROWTHS = (0, 1, 4, 16, 64, 256)


def review(options: Options, task: Task, fit: Fit) -> tuple[Fit, Array]:
    """Fail the lanes whose small gap hides a wrong `w`, and say which lanes to redo."""
    if is_matrix_free(task.X):
        return fit, fit.status == Status.PRECISION.value
    cautious, hopeful, spread = _noise(options, *lax.stop_gradient((task, fit)))
    doubtful = (cautious > NOISE_SHARE) & (spread > NEGLIGIBLE * epsilon(spread.dtype))
    wrong = ((cautious > CAUTIOUS_FAILURE) | (hopeful > HOPEFUL_FAILURE)) & (spread > HARMLESS)
    status = jnp.where(fit.converged & wrong, Status.PRECISION.value, fit.status)
    redo = (fit.converged & doubtful) | (status == Status.PRECISION.value)
    return replace(fit, status=status), redo


def _noise(options: Options, task: Task, fit: Fit) -> tuple[Array, Array, Array]:
    """Two estimates of the share of `w` that is rounding, and the spread of the scores."""
    assert fit.dual is not None
    eps, w, dual = epsilon(fit.gap.dtype), fit.model.w, fit.dual
    variance = describe_sample(task.X, task.weight, intercept=options.intercept).variance
    spread, ascending = jnp.sqrt(inner(w**2, variance)), jnp.sort(variance)
    bounds = jnp.outer(fit.strength, task.weight / task.weight.sum()) * (1 - NEGLIGIBLE * eps)
    on_margin = jnp.sum((dual > 0) & ((dual < bounds) | options.squared), axis=-1)
    # Each row on the margin holds `w` still in one direction, and the largest columns come first.
    held = jnp.stack([on_margin // ROWS_A_COLUMN, on_margin - 1]) * (spread > FAINT)[None]
    loose = jnp.arange(len(variance))[None, None] < len(variance) - held[..., None]
    noise = eps**2 * jnp.sum(dual**2, axis=-1)[None] * inner(loose.astype(w.dtype), ascending)
    error = jnp.minimum(noise, 2 * (fit.gap * fit.objective)[None])
    shares = jnp.sqrt(error / jnp.sum(w**2, axis=-1)[None])
    return shares[0], shares[1], spread


def narrow(options: Options, task: Task, fit: Fit, tol: Array) -> Fit:
    """A float64 fit's `(K,)` lanes in float32, with the objective and gap of the rounded model."""
    assert fit.dual is not None
    setup = prepare(task, fit.strength, intercept=options.intercept)
    design = describe(task.X, setup.weight, intercept=options.intercept)

    def rounded(values: Array) -> Array:
        # XLA may drop a conversion there and back.
        return lax.reduce_precision(values, exponent_bits=8, mantissa_bits=23)

    def round_lane(lane: tuple[Array, Array]) -> Linear:
        cost, theta = lane
        problem = Problem(design, task.y, setup.weight, cost, options.squared)

        def attempt(growth: Array) -> tuple[Linear, Array]:
            grown = theta * (1 + growth * epsilon(jnp.float32))
            model = design.to_model(design.extend(rounded(grown[: design.features]), grown[-1]))
            model = Linear(model.w, rounded(model.b))
            kept = design.from_model(model)
            return model, problem.objective(kept, 1 - problem.margins(kept))

        models, objectives = jax.vmap(attempt)(jnp.array(GROWTHS, theta.dtype))
        return models[jnp.argmin(objectives)]

    model = lax.map(round_lane, (setup.costs, design.from_model(fit.model)))
    proof = certify(design, task.y, setup.weight, setup.costs, model, fit.dual, options.squared)
    gap = proof.gap + least_gap(jnp.float32)
    failure = jnp.where(fit.converged, Status.PRECISION.value, fit.status)
    status = jnp.where(gap <= tol, Status.CONVERGED.value, failure)
    fit = replace(
        fit, model=model, objective=proof.objective, gap=jnp.minimum(gap, 1), status=status
    )
    return jax.tree.map(
        lambda leaf: leaf.astype(jnp.float32 if leaf.dtype == jnp.float64 else jnp.int32), fit
    )
