"""Turn whatever scikit-learn accepts into NumPy arrays, or CSR for a large sparse `X`."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_array, validate_data

from jaxlin._arrays.checks import CAST_TOLERANCE
from jaxlin._arrays.sparse import is_better_dense


def _compact(X: Any) -> Any:
    """Dense if that is the quicker form to solve, else CSR."""
    if not sparse.issparse(X):
        return X
    return X.toarray() if is_better_dense(X.shape) else sparse.csr_array(X)


def widened(values: Any) -> Any:
    """Half types as float32. scikit-learn takes bfloat16 and its kin for no numbers at all."""
    dtype = getattr(values, "dtype", None)
    short = (
        isinstance(dtype, np.dtype) and dtype.itemsize < 4 and jnp.issubdtype(dtype, jnp.floating)
    )
    return np.asarray(values).astype(np.float32) if short else values


def is_plain(values: Any, axes: int, kinds: str) -> bool:
    """Whether `check_array` has nothing to convert. It takes as long as a small fit."""
    if type(values) is not np.ndarray or values.ndim != axes or not values.size:
        return False
    return values.dtype.kind in kinds and values.dtype.isnative and values.itemsize <= 8


def training_data(
    estimator: Any, X: Any, y: Any, sample_weight: Any, *, regression: bool
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """`X` in float32 or float64, `y` and the weights. Records the features on `estimator`."""
    X, y = widened(X), widened(y)
    plain = is_plain(X, 2, "f") and is_plain(y, 1, "fiub") and len(y) == len(X)
    X, y = validate_data(
        estimator,
        X,
        y,
        skip_check_array=plain and np.isfinite(y).all(),
        accept_sparse=True,
        dtype=[np.float64, np.float32, np.float16],
        # The solvers scan X themselves, and excuse rows of zero weight.
        ensure_all_finite=False,
        multi_output=isinstance(estimator, MultiOutputMixin),
        y_numeric=regression,
    )
    X, y = _compact(X), y.toarray() if sparse.issparse(y) else y
    weight = None if sample_weight is None else _weights(sample_weight, X.shape[0])
    if X.dtype == np.float16:
        X = X.astype(np.float32)
    if regression:
        y = y.astype(np.float64, copy=False)
        if X.dtype == np.float32 and _needs_float64(y if weight is None else y[weight > 0]):
            X = X.astype(np.float64)
    return X, y, weight


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(rows, sample_weight)
    weight = widened(sample_weight)
    if not (is_plain(weight, 1, "fiub") and np.isfinite(weight).all()):
        weight = check_array(weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}; pass one a row, ({rows},).")
    if weight.min() < 0:
        raise ValueError(f"sample_weight[{weight.argmin()}] is negative; pass zero or more.")
    if not weight.any():
        raise ValueError("sample_weight is zero in every row; give some row a positive weight.")
    return weight.astype(np.float64, copy=False)


def _needs_float64(y: np.ndarray) -> bool:
    """Whether float32 would round away a target's variation, as it does for Unix times."""
    with np.errstate(over="ignore"):
        error = abs(y.astype(np.float32) - y).max(axis=0)
    spread = np.ptp(y, axis=0)
    return bool(np.any((error > CAST_TOLERANCE * spread) & (spread > 0)))
