"""Choose the SVM's C on held-out rows."""

from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._core.data import check_data
from jaxlin._core.mesh import on_mesh
from jaxlin._verbs.cross_validate import CrossValidation, loss_family, validate
from jaxlin._verbs.fit import MAX_STEPS
from jaxlin._verbs.folds import Splits
from jaxlin._verbs.scoring import CLASSIFICATION, Scorer, find_scorer
from jaxlin.penalty import Penalty
from jaxlin.svm._objective import Loss, named_loss


def default_loss(targets: int) -> Loss:
    """Against all the others, a class that overlaps them often has the hinge optimum `w = 0`."""
    return "squared_hinge" if targets > 2 else "hinge"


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
    loss: Loss | None = None,
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
) -> CrossValidation:
    """Score exact fits for each `C` on held-out rows, and refit the best on all rows.

    `C=None` picks a grid that follows the data's scale. `folds` is a number of stratified folds,
    cut in the rows' order; a share such as 0.2, which holds out the end of each class once; one or
    more `(train, validation)` pairs of indices or masks; or a group label for each row, which holds
    out each group in turn. `scoring` is "accuracy", "balanced_accuracy", "top_5_accuracy" or the
    like, "roc_auc", "neg_hinge" or a JAX function of `(scores, y, weight)`. With
    `fold_models=False` the folds' models are not kept.

    The default `loss` is the hinge, or the squared hinge where `y` has three columns or more.
    """
    data = check_data(X, y, sample_weight, labels=True, penalty=penalty)
    loss = default_loss(data.y.size // len(data.y)) if loss is None else loss
    family = loss_family(
        "svm.cross_validate", named_loss(loss), data, fit_intercept, tol, max_steps
    )
    return validate(
        family, data, C, folds, find_scorer(scoring, CLASSIFICATION), fold_models=fold_models
    )
