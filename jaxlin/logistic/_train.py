"""The optax sweep of a logistic regression over C."""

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
from jaxlin.logistic._objective import Loss, named_loss
from jaxlin.penalty import Penalty


@on_mesh
def train(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    loss: Loss = "logistic",
    optimizer: optax.GradientTransformation | None = None,
    steps: int = DEFAULT_STEPS,
    tol: float = DEFAULT_TOL,
    init: Linear | Fit | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
    precondition: bool = True,
    progress: bool | None = None,
) -> Fit:
    """Minimise `logistic.objective` with optax, for every `C` in one vmapped run.

    `C` weighs the mean loss, so it is `n` times scikit-learn's. The options are `svm.train`'s,
    and as there, a memory-mapped `X` with `batch_size` stays in its file.
    """
    problem = X, y, C, sample_weight, fit_intercept, penalty
    run = optimizer, steps, tol, init, batch_size, key, precondition, progress
    return train_as("logistic.train", named_loss(loss), *problem, *run)
