"""The exact, differentiable SVM fit."""

from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._verbs.fit import MAX_STEPS, fit_as
from jaxlin.penalty import Penalty
from jaxlin.svm._objective import Loss, named_loss


@on_mesh
def fit(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    loss: Loss = "hinge",
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
    init: Linear | Fit | None = None,
) -> Fit:
    """The optimum of `svm.objective`, with its duals and a duality gap.

    `C` weighs the mean loss, so it is `n` times scikit-learn's. A 1-D `C` adds a lane axis K, and
    `y` of shape `(n, T)` an axis T after it. `tol` bounds the relative gap, and defaults to 1e-4
    in float32 and 1e-8 in float64. `init` is a model or an earlier result of `fit` or `train`.

    With `loss="crammer_singer"`, `y` is `one_vs_rest(labels, T)` and each `C` is one problem, whose
    model and duals have an axis T. A class with no weighted row gets `w = 0` and a bias of -1000.

    The model, the objective and the duals are differentiable in `X`, `C` and `sample_weight`.
    """
    options = {"sample_weight": sample_weight, "fit_intercept": fit_intercept, "tol": tol}
    return fit_as(
        "svm.fit",
        named_loss(loss),
        X,
        y,
        C,
        max_steps=max_steps,
        init=init,
        penalty=penalty,
        **options,
    )
