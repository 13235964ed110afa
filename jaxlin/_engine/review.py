"""Which fits have a small gap, and yet a `w` that rounding may have spoilt.

`w = Σ dual · x` can cancel by more digits than the working type has, at a large C on large columns.
"""

from dataclasses import replace

from jax import Array

from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import divide, epsilon, inner
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.design import describe_sample
from jaxlin._core.result import Fit, Status
from jaxlin._engine.problem import Options, Task
from jaxlin.losses._piecewise import BoxTerms

# A lane is in doubt if the duals' rounding could move `w` by this share of its norm...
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


def review(options: Options, task: Task, fit: Fit, *, differentiated: bool) -> tuple[Fit, Array]:
    """Fail the lanes whose small gap hides a wrong `w`, and say which others are in doubt."""
    working = fit.gap.dtype
    if is_matrix_free(task.X) or working != answer_type(working):
        return fit, xp.zeros(len(fit.gap), bool)
    cautious, hopeful, spread = _noise(options, task, fit)
    doubtful = (cautious > NOISE_SHARE) & (spread > NEGLIGIBLE * epsilon(working))
    wrong = ((cautious > CAUTIOUS_FAILURE) | (hopeful > HOPEFUL_FAILURE)) & (spread > HARMLESS)
    status = xp.where(fit.converged & wrong, Status.PRECISION.value, fit.status)
    return replace(fit, status=status), fit.converged & doubtful


def _noise(options: Options, task: Task, fit: Fit) -> tuple[Array, Array, Array]:
    """Two estimates of the share of `w` that is rounding, and the spread of the scores."""
    assert fit.dual is not None
    eps, w, dual = epsilon(fit.gap.dtype), fit.model.w, fit.dual
    variance = describe_sample(task.X, task.weight, intercept=options.intercept).variance
    spread, ascending = xp.sqrt(inner(w**2, variance)), xp.sort(variance)
    y, live = task.y[None], task.weight[None] > 0
    terms, free = options.loss.terms(y, live), dual != 0
    if isinstance(terms, BoxTerms):
        costs = xp.outer(fit.strength, task.weight / task.weight.sum())
        free = terms.is_free(divide(dual * y if options.loss.labels else dual, costs))
    # Each free row holds `w` still in one direction, and the largest columns come first.
    count = free.sum(axis=-1, dtype=xp.int32)
    held = xp.where((spread > FAINT)[None], xp.stack([count // ROWS_A_COLUMN, count - 1]), 0)
    loose = xp.arange(len(variance), dtype=xp.int32)[None, None] < len(variance) - held[..., None]
    noise = eps**2 * xp.sum(dual**2, axis=-1)[None] * inner(loose.astype(w.dtype), ascending)
    error = xp.minimum(noise, 2 * (fit.gap * fit.objective)[None])
    shares = xp.sqrt(error / xp.sum(w**2, axis=-1)[None])
    return shares[0], shares[1], spread
