"""The exact, differentiable logistic fit."""

from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._verbs.fit import MAX_STEPS, fit_as
from jaxlin.logistic._objective import Loss, named_loss
from jaxlin.penalty import Penalty


@on_mesh
def fit(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    loss: Loss = "logistic",
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
    init: Linear | Fit | None = None,
) -> Fit:
    """The optimum of `logistic.objective`, with its duals and a duality gap.

    `C` weighs the mean loss, so it is `n` times scikit-learn's. Labels are ±1 or booleans, and the
    options and lanes are `svm.fit`'s. A lane with one class has no optimum: it gets `w = 0` and a
    bias of ±40, at which that class has a probability of 1 to rounding.

    With `loss="softmax"`, `y` is `one_vs_rest(labels, T)` and each `C` is one problem, whose model
    has an axis T. It has no duals. A class with no weighted row gets `w = 0` and a bias of -1000.

    The model, the objective and the duals are differentiable in `X`, `C` and `sample_weight`.
    """
    options = {"sample_weight": sample_weight, "fit_intercept": fit_intercept, "tol": tol}
    return fit_as(
        "logistic.fit",
        named_loss(loss),
        X,
        y,
        C,
        max_steps=max_steps,
        init=init,
        penalty=penalty,
        **options,
    )
