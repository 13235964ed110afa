"""Choose ridge's alpha on held-out rows."""

from functools import partial

from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._core.data import Data, check_data
from jaxlin._core.mesh import on_mesh
from jaxlin._verbs.cross_validate import CrossValidation, Family, validate
from jaxlin._verbs.folds import Splits
from jaxlin._verbs.grid import default_alpha
from jaxlin._verbs.scoring import REGRESSION, Scorer, find_scorer
from jaxlin.penalty import Penalty
from jaxlin.ridge._fit import solve, step_limit
from jaxlin.ridge._held_out import Shortcut
from jaxlin.ridge._leave_one_out import check_left_out, score_left_out


@on_mesh
def cross_validate(
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    alpha: Float[ArrayLike, " K"] | None = None,
    *,
    folds: Splits | None = None,
    scoring: str | Scorer = "neg_mean_squared_error",
    per_target: bool = False,
    fold_models: bool = True,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    tol: float | None = None,
) -> CrossValidation:
    """Score each `alpha` on held-out rows, and return the best one's fit to all rows.

    `alpha=None` picks a grid that follows the data's scale. `folds` is None for leave-one-out in
    closed form, or as in `svm.cross_validate`, without the strata. `scoring` is
    "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error", "r2",
    "correlation", a JAX function of `(scores, y, weight)`, or for class columns "accuracy",
    "top_5_accuracy" or the like. `per_target` chooses an alpha for each column of `y`. With
    `fold_models=False` only the final models are kept, and the targets are taken a block at a time,
    so that very many fit in memory.

    A penalty that selects has no closed form, so for it `folds=None` is five folds.

    The scores are differentiable in `X`, `y`, `alpha`, `sample_weight` and `penalty`.
    """
    data = check_data(X, y, sample_weight, labels=False, penalty=penalty, zero_scale=True)
    intercept, scorer = (
        checks.flag("fit_intercept", fit_intercept),
        find_scorer(scoring, REGRESSION),
    )
    per_target = checks.flag("per_target", per_target) and data.y.ndim == 2
    if len(data.X) < 2:
        raise ValueError("X has 1 sample; cross-validation needs at least two rows.")
    if folds is None and data.penalty and data.penalty.selects:
        folds = 5
    if folds is None:
        check_left_out(data)
    family = ridge_family(data, intercept, scorer, per_target, tol)
    return validate(family, data, alpha, folds, scorer, per_target, fold_models=fold_models)


def ridge_family(
    data: Data, intercept: bool, scorer: Scorer, per_target: bool, tol: float | None
) -> Family:
    limits = checks.tolerance(tol, data.X.dtype), step_limit(data)
    return Family(
        "ridge.cross_validate",
        "alpha",
        labels=False,
        default_grid=lambda data: default_alpha(data, intercept),
        solve=lambda data, grid: solve(intercept, data, grid, *limits),
        leave_one_out=lambda data, grid: score_left_out(
            intercept, scorer, per_target, data, grid, *limits
        ),
        shortcut=partial(Shortcut, intercept, scorer, per_target, limits[0]),
    )
