"""Checks on constructor parameters, which scikit-learn defers until `fit`."""

import numbers
from typing import Any

import numpy as np

# A tighter gap than this is mostly rounding, so asking for it would only bring false warnings.
TIGHTEST_GAP = {"float32": 1e-4, "float64": 1e-10}


def one_of(name: str, value: Any, *allowed: Any) -> None:
    if np.ndim(value) or value not in allowed:
        raise ValueError(f"{name} is {value!r}; pass one of {', '.join(map(repr, allowed))}.")


def unsupported(option: str, remedy: str) -> ValueError:
    return ValueError(f"jaxlin does not support {option}. {remedy}")


def number(name: str, value: Any, *, zero_allowed: bool = False) -> float:
    if not isinstance(value, numbers.Real):
        raise ValueError(f"{name} is {value!r}; pass one number.")
    return float(grid(name, value, zero_allowed=zero_allowed)[0])


def grid(
    name: str, values: Any, *, zero_allowed: bool, infinity_allowed: bool = False
) -> np.ndarray:
    """One strength or several, as a 1-D array."""
    array = np.atleast_1d(values)
    if array.ndim != 1 or array.size == 0 or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} is {values!r}; pass a number or a 1-D array of numbers.")
    if not np.all(array >= 0 if zero_allowed else array > 0):
        sign = "zero or more" if zero_allowed else "positive"
        raise ValueError(f"{name} is {values!r}; it must be {sign}.")
    if np.isinf(array).any() and not infinity_allowed:
        raise ValueError(f"{name} is {values!r}; it must be finite.")
    return array.astype(np.float64)


def ratios(name: str, values: Any) -> np.ndarray:
    """One L1 ratio or several, as a 1-D array."""
    array = grid(name, values, zero_allowed=True)
    if array.max() > 1:
        raise ValueError(f"{name} is {values!r}; it must lie from 0 to 1.")
    return array


def ratio(name: str, value: Any) -> float:
    number(name, value, zero_allowed=True)
    return float(ratios(name, value)[0])


def count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} is {value!r}; pass an integer of at least 1.")
    return min(int(value), np.iinfo(np.int32).max)


def gap_tolerance(tol: float, dtype: np.dtype) -> float:
    """The gap to ask for. scikit-learn's default of 1e-4 gives jaxlin's default in either type.

    scikit-learn's `tol` bounds a gradient, and near the optimum the gap goes as its square.
    """
    return max(tol**2 if dtype == np.float64 else tol, TIGHTEST_GAP[dtype.name])


def limits(estimator: Any, dtype: np.dtype) -> dict[str, Any]:
    """A solver's keywords, from the estimator's `fit_intercept`, `tol` and `max_iter`."""
    tol = gap_tolerance(number("tol", estimator.tol, zero_allowed=True), dtype)
    steps = (
        {} if estimator.max_iter is None else {"max_steps": count("max_iter", estimator.max_iter)}
    )
    return {"fit_intercept": estimator.fit_intercept, "tol": tol, **steps}
