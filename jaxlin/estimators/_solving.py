"""Call the solvers in the data's float type, and report failure as scikit-learn does."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

import jaxlin
from jaxlin import Fit, Linear, Status
from jaxlin._arrays.running import resident
from jaxlin._core.result import warn_caller
from jaxlin.estimators._padding import Padded


@contextmanager
def solving(dtype: np.dtype) -> Iterator[None]:
    """The solvers' own warnings are muted here: they name arguments that estimators lack."""
    with jax.enable_x64(bool(dtype == np.float64)), warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxlin.ConvergenceWarning)
        warnings.simplefilter("ignore", jaxlin.GridEdgeWarning)
        try:
            yield
        except ValueError as error:
            if str(error).startswith("X["):
                # scikit-learn's users and its checks look for these words.
                raise ValueError(f"Input X contains NaN or infinity: {error}") from None
            raise


def on_device(data: Padded) -> Padded:
    """Move `X` once, for several fits to share."""
    with solving(data.X.dtype):
        return data._replace(X=resident(data.X))


def to_host(fit: Fit, data: Padded) -> Fit:
    """`fit` in NumPy arrays, without the padding."""
    fit = jax.tree.map(np.asarray, fit)
    model = Linear(fit.model.w[..., : data.columns], fit.model.b)
    return replace(fit, model=model, dual=None if fit.dual is None else fit.dual[..., : data.rows])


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
