"""Choose ridge's alpha on held-out rows."""

from collections.abc import Iterable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.precision import epsilon
from jaxlin._arrays.running import compiled, resident
from jaxlin._arrays.sparse import is_matrix_free
from jaxlin._core.data import Data, check_data
from jaxlin._core.mesh import on_mesh
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._verbs import selection
from jaxlin._verbs.folds import make_folds
from jaxlin._verbs.scoring import REGRESSION, Scorer, find_scorer
from jaxlin._verbs.selection import CrossValidation
from jaxlin.ridge._fit import (
    MAX_STEPS,
    solve,
)
from jaxlin.ridge._leave_one_out import score_left_out

GRID_SIZE = 40
# The default grid runs from this share of a typical column's sum of squares, or what the float
# type resolves, to this multiple of all columns' together, which leaves almost nothing of `w`.
WEAKEST = 1e-10
STRONGEST = 1e2


@on_mesh
def cross_validate(
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    alpha: Float[ArrayLike, " K"] | None = None,
    *,
    folds: int | Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    scoring: str | Scorer = "neg_mean_squared_error",
    per_target: bool = False,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    tol: float | None = None,
) -> CrossValidation:
    """Score each `alpha` on held-out rows, and return the best one's fit to all rows.

    `alpha=None` picks a grid that follows the data's scale. `folds` is None for leave-one-out in
    closed form, a number of folds cut in the rows' order, or `(train, validation)` index pairs.
    `scoring` is "neg_mean_squared_error", "neg_mean_absolute_error", "r2" or a JAX function of
    `(scores, y, weight)`. `per_target` chooses an alpha for each column of `y`.

    The scores are differentiable in `X`, `y`, `alpha` and `sample_weight`.
    """
    data = check_data(X, y, sample_weight, labels=False)
    intercept, scorer = (
        checks.flag("fit_intercept", fit_intercept),
        find_scorer(scoring, REGRESSION),
    )
    per_target = checks.flag("per_target", per_target) and data.y.ndim == 2
    limits = checks.tolerance(tol, data.X.dtype), np.int32(MAX_STEPS)
    if len(data.X) < 2:
        raise ValueError("X has 1 sample; cross-validation needs at least two rows.")
    data = replace(data, X=resident(data.X))
    grid = (
        default_grid(data, intercept)
        if alpha is None
        else selection.check_grid("alpha", alpha, data, zero_allowed=True)
    )
    if folds is None:
        if is_matrix_free(data.X):
            raise ValueError(
                f"X has shape {data.X.shape}, too large for leave-one-out; pass folds=5."
            )
        fits, scores = score_left_out(intercept, scorer, per_target, data, grid, *limits)
        trials = selection.Trial(fits.model, scores, fits.status[None], fits.gap[None])
    else:
        splits = make_folds(folds, data, stratified=False)

        def solve_grid(data: Data, grid: Array) -> Fit:
            return solve(intercept, data, grid, *limits)

        trials = selection.run_folds(
            solve_grid, data, grid, splits, scorer, labels=False, per_target=per_target
        )
        fits = solve_grid(selection.weighted(data), grid)
    choice = selection.choose(grid, trials.scores, trials.status, larger_is_simpler=True)
    fit = _pick(fits, choice.best)
    warn_on_failure(trials.status, trials.gap, "ridge.cross_validate")
    if folds is not None:
        warn_on_failure(fit.status, fit.gap, "ridge.cross_validate")
    if alpha is not None:
        selection.warn_at_edge(choice, "alpha")
    by_fold = (None, None) if folds is None else (trials.scores, trials.model)
    return CrossValidation(
        jnp.asarray(grid), choice.scores, choice.best, choice.strength, fit, *by_fold
    )


@compiled(1)
def default_grid(data: Data, intercept: bool) -> Array:
    total, typical, weight = selection.column_scales(data, intercept)
    return jnp.geomspace(
        max(WEAKEST, epsilon(data.X.dtype)) * weight * typical,
        STRONGEST * weight * total,
        GRID_SIZE,
        dtype=data.X.dtype,
    )


@jax.jit
def _pick(fits: Fit, index: Array) -> Fit:
    return jax.tree.map(
        lambda leaf: leaf[index, jnp.arange(len(index))] if index.ndim else leaf[index], fits
    )
