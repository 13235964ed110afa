"""Choose logistic regression's C on held-out rows."""

from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin import losses
from jaxlin._core.data import check_data
from jaxlin._core.mesh import on_mesh
from jaxlin._verbs.cross_validate import CrossValidation, loss_family, validate
from jaxlin._verbs.fit import MAX_STEPS
from jaxlin._verbs.folds import Splits
from jaxlin._verbs.scoring import LOGISTIC, SOFTMAX, Scorer, find_scorer
from jaxlin.logistic._objective import Loss, named_loss
from jaxlin.penalty import Penalty


@on_mesh
def cross_validate(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, " K"] | None = None,
    *,
    folds: Splits = 5,
    scoring: str | Scorer = "accuracy",
    fold_models: bool = True,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    loss: Loss = "logistic",
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
) -> CrossValidation:
    """Score exact fits for each `C` on held-out rows, and refit the best on all rows.

    The options are `svm.cross_validate`'s. `scoring` may also be "neg_log_loss", which rewards
    good probabilities, is differentiable, and has fewer ties than accuracy.
    """
    named = named_loss(loss)
    scorer = find_scorer(scoring, LOGISTIC if named == losses.logistic else SOFTMAX)
    data = check_data(X, y, sample_weight, labels=True, penalty=penalty)
    family = loss_family("logistic.cross_validate", named, data, fit_intercept, tol, max_steps)
    return validate(family, data, C, folds, scorer, fold_models=fold_models)
