"""Choose the SVM's C on held-out rows."""

from collections.abc import Iterable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.running import compiled, resident
from jaxlin._core.data import Data, check_data
from jaxlin._core.mesh import on_mesh
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._engine.problem import Options
from jaxlin._verbs import selection
from jaxlin._verbs.fit import MAX_STEPS, solve
from jaxlin._verbs.folds import make_folds
from jaxlin._verbs.scoring import CLASSIFICATION, Scorer, find_scorer
from jaxlin._verbs.selection import CrossValidation
from jaxlin.svm._objective import Loss, named_loss

GRID_SIZE = 16
# Below this C times the total variance, the penalty is too strong for any score to reach 1.
SOFTEST = 0.3
# The default grid ends at this value of scikit-learn's C, on standardised columns.
HARDEST = 10.0


@on_mesh
def cross_validate(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, " K"] | None = None,
    *,
    folds: int | Iterable[tuple[ArrayLike, ArrayLike]] = 5,
    scoring: str | Scorer = "accuracy",
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    loss: Loss = "hinge",
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
) -> CrossValidation:
    """Score exact fits for each `C` on held-out rows, and refit the best on all rows.

    `C=None` picks a grid that follows the data's scale. `folds` is a number of stratified folds,
    cut in the rows' order, or `(train, validation)` index pairs. `scoring` is "accuracy",
    "balanced_accuracy", "roc_auc", "neg_hinge" or a JAX function of `(scores, y, weight)`.
    """
    data = check_data(X, y, sample_weight, labels=True)
    options = Options(named_loss(loss), checks.flag("fit_intercept", fit_intercept))
    limits = checks.tolerance(tol, data.X.dtype), np.int32(checks.count("max_steps", max_steps))
    scorer, splits = find_scorer(scoring, CLASSIFICATION), make_folds(folds, data, stratified=True)
    data = replace(data, X=resident(data.X))
    grid = (
        default_grid(data, options.intercept)
        if C is None
        else selection.check_grid("C", C, data, zero_allowed=False)
    )

    def solve_grid(data: Data, grid: Array) -> Fit:
        return solve(options, data, grid, None, *limits)

    trials = selection.run_folds(solve_grid, data, grid, splits, scorer, labels=True)
    choice = selection.choose(grid, trials.scores, trials.status, larger_is_simpler=False)
    # A grid of the best C alone reuses the folds' compiled solver; its repeats take a step each.
    fit = _first_lane(solve_grid(selection.weighted(data), jnp.full_like(grid, choice.strength)))
    warn_on_failure(trials.status, trials.gap, "svm.cross_validate")
    warn_on_failure(fit.status, fit.gap, "svm.cross_validate")
    if C is not None:
        selection.warn_at_edge(choice, "C")
    return CrossValidation(
        jnp.asarray(grid),
        choice.scores,
        choice.best,
        choice.strength,
        fit,
        trials.scores,
        trials.model,
    )


@compiled(1)
def default_grid(data: Data, intercept: bool) -> Array:
    total, typical, weight = selection.column_scales(data, intercept)
    # Weights count as copies of rows, unless they are small enough to be shares.
    counted = len(data.X) if data.weight is None else jnp.sum(data.weight > 0) / data.weight[0].size
    rows = jnp.maximum(weight, counted)
    return jnp.geomspace(SOFTEST / total, HARDEST * rows / typical, GRID_SIZE, dtype=data.X.dtype)


@jax.jit
def _first_lane(fit: Fit) -> Fit:
    return fit[0]
