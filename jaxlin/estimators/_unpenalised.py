"""Maximum likelihood, as the limit of a penalty that vanishes. Only a penalty gives a gap."""

from typing import Any

import jax
import numpy as np
from jax import Array
from sklearn.exceptions import ConvergenceWarning

from jaxlin import Fit, Penalty
from jaxlin._arrays.namespace import answer_type, xp
from jaxlin._arrays.precision import epsilon
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data, by_target, check_data
from jaxlin._core.design import describe
from jaxlin._core.result import warn_caller
from jaxlin.estimators._solving import fit_loss, solving, total_weight
from jaxlin.losses import Loss

# jaxlin's C, on standardised columns. A larger one would fit the rounding of dependent columns.
WEAKEST = {"float32": 1e9, "float64": 1e12}
FIRST, RUNGS = 1e2, 5
# Past this share of the objective, what is left of the penalty still holds `w` back.
REMNANT = 1e-3


def fit_unpenalised(estimator: Any, loss: Loss, X: Any, y: Any, weight: Any, lanes: int) -> Fit:
    with solving(X.dtype):
        data = check_data(X, y, weight, labels=True)
        scale = np.asarray(_variances(data, estimator.fit_intercept), np.float64)
    weakest = WEAKEST[X.dtype.name]
    # From a cold start, so large a C can saturate the softmax at a poor point.
    C = np.geomspace(FIRST, weakest, RUNGS) if loss.joint else np.array([weakest])
    fit = fit_loss(
        estimator, loss, X, y, weight, C / total_weight(X, weight), penalty=Penalty(scale)
    )
    fit = jax.tree.map(lambda leaf: leaf[[-1] * lanes], fit)
    held = (fit.model.w[0] ** 2 @ scale).sum() / 2 > REMNANT * fit.objective[0].sum()
    if held and fit.converged.all():
        warn_caller(
            f"{type(estimator).__name__}: without a penalty the coefficients grow without bound, "
            "as the classes are separable or columns nearly cancel. The predictions stand, but the "
            "size of coef_ means nothing. Pass a finite C.",
            ConvergenceWarning,
        )
    return fit


@solver(1)
def _variances(data: Data, intercept: bool) -> Array:
    """1 for a constant column."""
    clean = by_target(data, labels=True)
    design = describe(clean.X, clean.weight, intercept=intercept)
    rounding = (epsilon(answer_type(clean.weight.dtype)) * design.shift) ** 2
    return xp.where(design.variance > rounding, design.variance, 1)
