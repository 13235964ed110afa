"""Standard errors, tests and confidence intervals for least squares."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.matrix import as_matrix, require_dense
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import solver
from jaxlin._core.data import Data, by_target, check_data, check_weight
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.names import column_names, listed, target_names
from jaxlin._core.result import warn_caller, warn_on_failure
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.ridge import student
from jaxlin._engine.ridge.sandwich import Clusters
from jaxlin._engine.ridge.variances import Variances
from jaxlin.ridge._clusters import check_clusters
from jaxlin.ridge._fit import MAX_STEPS, report, settled
from jaxlin.ridge._inference_result import Details, Inference, check_level

# The power of `1 - leverage` that divides a squared residual.
POWERS = {"classical": None, "HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
# What each name means with clusters.
CLUSTERED = {"classical": "CR1", "HC0": "CR0", "HC1": "CR1"}


class Options(NamedTuple):
    intercept: bool
    level: float
    errors: str


@on_mesh
def infer(
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    *,
    errors: str = "classical",
    clusters: Any = None,
    precision: ArrayLike | None = None,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
) -> Inference:
    """Least squares, with standard errors, and two-sided Student tests and intervals.

    `errors="classical"` assumes independent noise of equal variance, and "HC0" to "HC3" allow any
    variances. `clusters` labels each row, and allows any correlation within a cluster. With `G` of
    them there are `G - 1` degrees of freedom, and the covariance is multiplied by
    `G / (G - 1) · (n - 1) / (n - rank)`, unless `errors` is "HC0".

    A `sample_weight` of k counts as k copies of the row. A `precision` of k makes it one row with
    1/k of the variance, which is weighted least squares. A row with 0 for either is left out.
    A coefficient that the data cannot identify gets NaN, and a warning names it.
    """
    options = Options(
        checks.flag("fit_intercept", fit_intercept),
        check_level(level),
        _check_errors(errors, clustered=clusters is not None),
    )
    data, copies = _check_weighted(X, y, sample_weight, precision)
    require_dense(data.X, "ridge.infer")
    groups = None if clusters is None else check_clusters(clusters, len(data.X), data.weight)
    tol = checks.tolerance(None, data.X.dtype)
    result = settled(partial(_infer, options), data, copies, groups, tol)
    result = replace(result, feature_names=column_names(X), target_names=target_names(y))
    if not checks.is_hidden(result.degrees_of_freedom):
        _check_identified(result, weighted=sample_weight is not None)
    warn_on_failure(result.fit.status, result.fit.gap, "ridge.infer")
    return result


def _check_errors(errors: Any, *, clustered: bool) -> str:
    if not isinstance(errors, str) or errors not in POWERS:
        raise ValueError(
            f"errors is {errors!r}; pass one of {listed(list(map(repr, POWERS)))}. "
            "For clustered errors, pass `clusters`."
        )
    if clustered and errors not in CLUSTERED:
        raise ValueError(
            f"errors is {errors!r}, which has no clustered form here. With `clusters`, leave it "
            "out for the usual small-sample correction, or pass 'HC0' for none."
        )
    return CLUSTERED[errors] if clustered else errors


def _check_weighted(X: Any, y: Any, sample_weight: Any, precision: Any) -> tuple[Data, Any]:
    """The data with both kinds of weight in one, and the copies if they differ from that."""
    if precision is None:
        return check_data(X, y, sample_weight, labels=False), None
    X, y = as_matrix(X), checks.numeric("y", y)
    dtype, shape = checks.float_type(X), X.shape[:1] + y.shape[1:]
    precision = check_weight(precision, shape, dtype, "precision")
    if sample_weight is None:
        return check_data(X, y, precision, labels=False), np.ones((), dtype)
    copies = check_weight(sample_weight, shape, dtype)
    return check_data(X, y, _product(copies, precision), labels=False), copies


@solver()
def _product(copies: Array, precision: Array) -> Array:
    if copies.ndim != precision.ndim:
        copies, precision = (part.reshape(len(part), -1) for part in (copies, precision))
    # Two negative weights must not pass for a positive one.
    return xp.where(xp.minimum(copies, precision) < 0, xp.nan, copies * precision)


def _check_identified(result: Inference, *, weighted: bool) -> None:
    rank = np.asarray(result.fit.rank) + np.asarray(result._details.intercept)
    freedom = (np.asarray(result.observations) - rank).min()
    if freedom <= 0 and weighted:
        raise ValueError(
            f"sample_weight leaves {freedom:.3g} degrees of freedom, as a weight of k counts as k "
            "copies of its row. For weighted least squares, pass the weights as `precision`."
        )
    if freedom <= 0:
        message = "ridge.infer: the fit is exact, so no row is left to estimate the noise from."
        warn_caller(f"{message} All standard errors are NaN.", UserWarning)
        return
    if np.asarray(result.degrees_of_freedom).min() <= 0:
        raise ValueError(
            "clusters puts every weighted row in one cluster. Clustered errors need at least "
            "two, and a few dozen to be reliable."
        )
    extra, columns = result._details.extra, result.feature_names
    dependent, unknown = np.asarray(extra.unidentified), np.isnan(np.asarray(extra.deviation))
    features = unknown.shape[-1] - 1
    names = [f"w[{j}]" for j in range(features)] if columns is None else list(map(repr, columns))
    names.append("b")

    def named(lost: np.ndarray) -> str:
        return listed([names[j] for j in np.flatnonzero(lost.reshape(-1, len(names)).any(axis=0))])

    if found := named(dependent):
        warn_caller(
            f"ridge.infer: the data cannot identify {found}, whose standard errors are NaN. "
            "Drop columns that are constant, or that others determine.",
            UserWarning,
        )
    if found := named(unknown & ~dependent):
        warn_caller(
            f"ridge.infer: the {result.errors} errors of {found} are NaN, as they rest on rows of "
            "leverage 1, whose residuals are always 0. Merge or drop categories of a single row.",
            UserWarning,
        )


@solver(0)
def _infer(options: Options, *arrays: Any) -> Inference:
    advice = "Use `ridge.fit`, which is differentiable."
    return refuse_derivative(partial(_intervals, options), advice, *arrays)


def _intervals(
    options: Options, data: Data, copies: Array | None, clusters: Clusters | None, tol: Array
) -> Inference:
    targets, zero = by_target(data, labels=False), xp.zeros(1, tol.dtype)
    copies = xp.broadcast_to(targets.weight if copies is None else copies.T, targets.weight.shape)
    power = POWERS[options.errors] if clusters is None else 0

    def infer_group(y: Array, weight: Array, valid: Array, copies: Array) -> Any:
        limits = tol, xp.int32(MAX_STEPS)
        task = Variances(
            options.intercept, zero, *limits, targets.X, y, weight, copies, clusters, power
        )
        solution, rows = task.solve(valid[None]), xp.where(weight > 0, copies, 0).sum()
        groups = rows if clusters is None else clusters.count(weight)
        return solution, *(xp.full_like(solution.gap, count) for count in (rows, groups))

    def alone(y: Array, weight: Array, valid: Array, copies: Array) -> Any:
        found = infer_group(y[None], weight, valid[None], copies[0])
        return jax.tree.map(lambda leaf: leaf[:, 0], found)

    if targets.weight.ndim == 1:
        solution, rows, groups = infer_group(targets.y, targets.weight, targets.valid, copies)
    else:
        solution, rows, groups = targets.map(alone, copies[None], at_once=1)
    fit, extra = report(solution, targets, zero, tol, solution.steps >= MAX_STEPS), solution.extra
    left = rows - (solution.rank + int(options.intercept)).astype(rows.dtype)
    freedom = left if clusters is None else groups - 1
    sound = (left > 0) & (freedom > 0) & targets.valid[None]
    variance = xp.where(sound, fit.objective / left, xp.nan)
    factors = {
        "classical": variance,
        "HC1": rows / left,
        "CR1": groups / freedom * (rows - 1) / left,
    }
    scale = xp.sqrt(xp.where(sound, factors.get(options.errors, xp.ones_like(rows)), xp.nan))

    error, quantile = scale[..., None] * extra.deviation, student.quantile(options.level, freedom)
    flat = xp.concatenate([fit.model.w, fit.model.b[..., None]], axis=-1)
    reach, t = quantile[..., None] * error, flat / error
    by_coefficient = error, flat - reach, flat + reach, t, student.p_value(t, freedom[..., None])
    errors, lower, upper, t_values, p = (Linear(v[..., :-1], v[..., -1]) for v in by_coefficient)
    level, intercept = (xp.full_like(rows, value) for value in (options.level, options.intercept))
    varies = targets.valid[None] & (extra.total_squares > 0)
    result = Inference(
        fit,
        errors,
        lower,
        upper,
        xp.sqrt(variance),
        freedom,
        t_values,
        p,
        xp.where(varies, 1 - fit.objective / extra.total_squares, xp.nan),
        xp.where(targets.valid[None], rows, 0),
        options.errors,
        Details(extra, scale, level, quantile, intercept),
    )
    return jax.tree.map(lambda leaf: leaf[0] if data.y.ndim == 2 else leaf[0, 0], result)
