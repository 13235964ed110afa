"""The call of `ridge.fit` that the least-squares regressors share."""

from typing import Any

import numpy as np

from jaxlin import Fit, Linear, ridge
from jaxlin.estimators._solving import solving, to_numpy


def solve(X: Any, y: np.ndarray, weight: np.ndarray | None, alphas: Any, **options: Any) -> Fit:
    """Lanes `(K, *T)` in NumPy arrays."""
    with solving(X.dtype):
        return to_numpy(ridge.fit(X, y, alphas, sample_weight=weight, **options))


def flatten_single_target(model: Linear) -> Linear:
    """scikit-learn's ridge models give a `y` of one column a 1-D `coef_`."""
    return Linear(model.w[0], model.b) if model.w.shape[:-1] == (1,) else model
