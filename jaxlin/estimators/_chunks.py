"""The steps of `Ridge.partial_fit`. Summaries are kept in NumPy arrays, which pickle anywhere."""

import numbers
from typing import Any

import jax
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from jaxlin import Fit, ridge
from jaxlin.estimators._inputs import widened
from jaxlin.estimators._solving import solving


def check_chunk(
    estimator: Any, X: Any, y: Any, sample_weight: Any, *, first: bool
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Unlike `training_data`, this copies no `X`, allows all-zero weights, and matches features."""
    X, y = validate_data(
        estimator,
        widened(X),
        widened(y),
        reset=first,
        accept_sparse="csr",
        ensure_all_finite=False,
        multi_output=True,
        y_numeric=True,
    )
    y = y.toarray() if sparse.issparse(y) else y
    if sample_weight is None:
        return X, y, None
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(len(y), sample_weight)
    return X, y, check_array(widened(sample_weight), ensure_2d=False, input_name="sample_weight")


def add_chunk(
    summary: ridge.Summary | None, X: Any, y: np.ndarray, weight: np.ndarray | None
) -> ridge.Summary:
    single = X.dtype in (np.float16, np.float32)
    dtype = np.dtype(np.float32 if single else np.float64) if summary is None else summary.dtype
    with solving(dtype):
        chunk = ridge.summarise(
            X.astype(dtype) if single and dtype == np.float64 else X, y, sample_weight=weight
        )
        return jax.device_get(chunk if summary is None else summary.merge(chunk))


def solve_summary(summary: ridge.Summary, alphas: np.ndarray, **options: Any) -> Fit:
    """Lanes `(K, *T)` on the host."""
    with solving(summary.dtype):
        return jax.device_get(ridge.fit_summary(summary, alphas, **options))
