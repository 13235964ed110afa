"""Call the solvers in the data's float type, and report failure as scikit-learn does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from sklearn.exceptions import ConvergenceWarning

import jaxlin
from jaxlin import Fit, Status
from jaxlin._arrays.device import computing_in
from jaxlin._arrays.matrix import as_matrix
from jaxlin._arrays.running import resident
from jaxlin._core.data import check_data
from jaxlin._core.result import quietly, warn_caller
from jaxlin._verbs.grid import default_C
from jaxlin.estimators import _options
from jaxlin.losses import Loss


@contextmanager
def solving(dtype: DTypeLike) -> Iterator[None]:
    """The solvers keep quiet here, as their warnings name arguments that estimators lack."""
    with computing_in(dtype), quietly():
        try:
            yield
        except ValueError as error:
            if str(error).startswith("X["):
                # scikit-learn's users and its checks look for these words.
                raise ValueError(f"Input X contains NaN or infinity: {error}") from None
            raise


def shared(X: Any) -> Any:
    """Convert and move `X` once, for several fits."""
    with solving(X.dtype):
        return resident(as_matrix(X))


def to_numpy(fit: Fit) -> Fit:
    return jax.tree.map(np.asarray, fit)


def total_weight(X: Any, weight: np.ndarray | None) -> float:
    """The factor between scikit-learn's strengths and jaxlin's."""
    return X.shape[0] if weight is None else float(weight.sum())


def fit_loss(
    estimator: Any, loss: Loss, X: Any, y: np.ndarray, weight: Any, C: Any, **options: Any
) -> Fit:
    """`jaxlin.fit` in NumPy arrays, for scikit-learn's C and within the estimator's limits."""
    options |= _options.limits(estimator, X.dtype)
    with solving(X.dtype):
        strength = C * total_weight(X, weight)
        return to_numpy(jaxlin.fit(loss, X, y, strength, sample_weight=weight, **options))


def default_Cs(
    estimator: Any, X: Any, y: Any, weight: Any, count: int, loss: Loss, penalty: Any = None
) -> np.ndarray:
    """The grid of `jaxlin.cross_validate`, in scikit-learn's C."""
    with solving(X.dtype):
        data = check_data(X, y, weight, labels=True, penalty=penalty)
        grid = default_C(data, estimator.fit_intercept, count, loss)
    return np.array(grid, np.float64) / total_weight(X, weight)


def warn_unless_converged(estimator: Any, status: Any, gap: Any) -> None:
    status, gap = np.asarray(status), np.asarray(gap)
    failed = status > Status.ONE_CLASS
    if not failed.any():
        return
    remedies = [Status(code).message for code in np.unique(status[failed])]
    if (status == Status.MAX_STEPS).any() and hasattr(estimator, "max_iter"):
        remedies.append("Here, max_iter limits the steps.")
    if (status == Status.PRECISION).any():
        remedies.append("Here, X in float64 is solved in float64.")
    warn_caller(
        f"{type(estimator).__name__}: {failed.sum()} of {failed.size} fits did not converge "
        f"(worst gap {gap[failed].max():.1e}). {' '.join(remedies)}",
        ConvergenceWarning,
    )
