"""The optax sweep of an SVM over C."""

from __future__ import annotations

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays.lazy import optax
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit
from jaxlin._verbs.train_classifier import train_as
from jaxlin._verbs.training import DEFAULT_STEPS, DEFAULT_TOL
from jaxlin.penalty import Penalty
from jaxlin.svm._objective import Loss, named_loss


@on_mesh
def train(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    loss: Loss = "hinge",
    optimizer: optax.GradientTransformation | None = None,
    steps: int = DEFAULT_STEPS,
    tol: float = DEFAULT_TOL,
    init: Linear | Fit | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
    precondition: bool = True,
    progress: bool | None = None,
) -> Fit:
    """Minimise `svm.objective` with optax, for every `C` in one vmapped run.

    `C` weighs the mean loss, so it is `n` times scikit-learn's. The default recipe needs no
    learning rate and no scaled data, and stops each lane once its gap is within `tol`.

    Your own `optimizer` takes all `steps`, on the centred and whitened problem unless
    `precondition=False`, and its best iterate is returned. `batch_size` and `key` draw minibatches.

    With `batch_size`, a memory-mapped `X` stays in its file. Passes over the file then prove the
    gap and, for the default optimizer, finish the job. Such a run reports on standard error if it
    is long; `progress` turns that on or off.
    """
    problem = X, y, C, sample_weight, fit_intercept, penalty
    run = optimizer, steps, tol, init, batch_size, key, precondition, progress
    return train_as("svm.train", named_loss(loss), *problem, *run)
