"""The exact, differentiable SVM fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.checks import Values
from jaxlin._core.data import (
    Data,
    check_data,
    check_init,
    check_strength,
    spread,
)
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._engine.svm.lanes import Options, Start
from jaxlin.svm._objective import Loss, is_squared
from jaxlin.svm._solve import MAX_STEPS, solve


@on_mesh
def fit(
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, "*K"],
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    loss: Loss = "hinge",
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
    init: Linear | Fit | None = None,
) -> Fit:
    """The optimum of `svm.objective`, with its duals and a duality gap.

    `C` weighs the mean loss, so it is `n` times scikit-learn's. A 1-D `C` adds a lane axis K, and
    `y` of shape `(n, T)` an axis T after it. `tol` bounds the relative gap, and defaults to 1e-4
    in float32 and 1e-8 in float64. `init` is a model or an earlier result of `fit` or `train`.

    The model, the objective and the duals are differentiable in `X`, `C` and `sample_weight`.
    """
    data = check_data(X, y, sample_weight, labels=True)
    strength = check_strength("C", C, data.X.dtype, zero_allowed=False)
    options = Options(checks.flag("fit_intercept", fit_intercept), is_squared(loss))
    limits = checks.tolerance(tol, data.X.dtype), np.int32(checks.count("max_steps", max_steps))
    result = solve(options, data, strength, _check_start(init, data, strength), *limits)
    warn_on_failure(result.status, result.gap, "svm.fit")
    return result


def _check_start(init: Any, data: Data, strength: Values) -> Start | None:
    if init is None:
        return None
    model = check_init(init, data, strength)
    shares = jnp.zeros(len(data.X), data.X.dtype)
    # Duals of other rows say nothing about these.
    if isinstance(init, Fit) and init.dual is not None and init.dual.shape[-1] == len(data.X):
        shares = (init.dual / init.strength[..., None]).astype(data.X.dtype)
    return Start(model, spread(shares, strength, data.y.shape[1:]))
