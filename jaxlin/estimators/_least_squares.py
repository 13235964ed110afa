"""The call of `ridge.fit` that the three regressors share."""

from typing import Any

import numpy as np

from jaxlin import Fit, Linear, ridge
from jaxlin.estimators._padding import Padded
from jaxlin.estimators._solving import solving, to_host


def solve(
    data: Padded, y: np.ndarray, weight: np.ndarray | None, alphas: np.ndarray, **options: Any
) -> Fit:
    """Lanes `(K, *T)` on the host."""
    with solving(data.X.dtype):
        fit = ridge.fit(
            data.X, data.by_row(y), alphas, sample_weight=data.weights(weight), **options
        )
    return to_host(fit, data)


def flatten_single_target(model: Linear) -> Linear:
    """scikit-learn's ridge models give a `y` of one column a 1-D `coef_`."""
    return Linear(model.w[0], model.b) if model.w.shape[:-1] == (1,) else model
