"""What `ridge.infer` returns, and the intervals for new rows."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.control import put_slice, take_slice
from jaxlin._arrays.matrix import as_matrix, require_dense
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import along, matmul, sum_squares
from jaxlin._arrays.rows import fold_blocks
from jaxlin._arrays.running import is_concrete, solver
from jaxlin._core.design import block_rows
from jaxlin._core.model import Linear
from jaxlin._core.names import Names, by_name
from jaxlin._core.printing import Printed, Table
from jaxlin._core.result import Fit, warn_caller
from jaxlin._engine.ridge import student
from jaxlin._engine.ridge.variances import Extra
from jaxlin.ridge._regression_table import regression_table


class Details(NamedTuple):
    """By target."""

    extra: Extra
    scale: Array
    """What turns the lengths that `extra` gives into standard errors."""
    level: Array
    quantile: Array
    intercept: Array
    """1 or 0."""


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Printed):
    """A pytree, by target. A coefficient that the data cannot identify has NaN in its place."""

    fit: Fit
    standard_error: Linear
    lower: Linear
    upper: Linear
    residual_std: Float[Array, "*T"]
    """That of a row whose precision is 1."""
    degrees_of_freedom: Float[Array, "*T"]
    """Those of `t`: the observations less the rank, or the clusters less one."""
    t: Linear
    p_value: Linear
    """Two-sided, for a coefficient of 0."""
    r_squared: Float[Array, "*T"]
    """Without an intercept, it compares with predicting 0."""
    observations: Float[Array, "*T"]
    errors: str
    """One of "classical", "HC0" to "HC3", or for clusters "CR0" or "CR1"."""
    _details: Details
    feature_names: Names | None = None
    target_names: Names | None = None

    @property
    def covariance(self) -> Float[Array, "*T d+1 d+1"]:
        """Of `(w; b)`. It is formed when it is asked for, as many targets make it large."""
        with self._keeping_type():
            return _covariance(self._details)

    def interval(
        self,
        X_new: Float[ArrayLike, "*n d"],
        observation: bool = False,
        *,
        level: float | None = None,
        precision: ArrayLike | None = None,
    ) -> tuple[Float[Array, "*n_and_T"], Float[Array, "*n_and_T"]]:
        """Bounds on the mean of `y` at each row, or with `observation` on one new value of it.

        `level` defaults to that of `infer`, and a new observation's `precision` to 1. If both are
        frames, columns are matched by name. A row whose mean the data cannot identify gets NaN.
        """
        observation = checks.flag("observation", observation)
        level = None if level is None else check_level(level)
        if precision is not None and not observation:
            raise ValueError("precision is that of a new observation; pass observation=True too.")
        rows = as_matrix(by_name("X_new", X_new, self.feature_names))
        require_dense(rows, "interval")
        with self._keeping_type(rows, precision):
            model = self.fit.model.checked()
            model.common_type(rows)  # Checks the shape.
            dtype = model.w.dtype
            if rows.ndim == 2:
                checks.require_faithful_cast("X_new", rows, dtype)
            noise = (self.residual_std, _check_precision(precision, rows.shape[:-1], dtype))
            arguments = self._details, self.degrees_of_freedom, noise if observation else None
            lower, upper = _interval(level, checks.cast(rows, dtype), *arguments)
        if not checks.is_hidden(lower) and (lost := np.isnan(np.asarray(lower))).any():
            warn_caller(
                f"interval: {lost.sum()} of {lost.size} intervals are NaN. Their rows are not "
                "finite, or depend on coefficients whose standard errors are NaN.",
                UserWarning,
            )
        return lower, upper

    def _keeping_type(self, *others: Any) -> AbstractContextManager[Any]:
        """A float64 result stays so after the `enable_x64` block that made it."""
        wide = self.residual_std.dtype == np.float64 and is_concrete(self, others)
        return jax.enable_x64(True) if wide else nullcontext()

    def _tables(self) -> tuple[tuple[int, ...], Callable[[Any], Table]]:
        return self.residual_std.shape, partial(regression_table, self)


# The names are no part of the tree. In its structure they would make `jit` compile again for each
# frame, and keep the results of a frame and of an array from being stacked.
_NAMES = ["feature_names", "target_names"]
_LEAVES = [part.name for part in fields(Inference) if part.name not in ("errors", *_NAMES)]
jax.tree_util.register_dataclass(Inference, _LEAVES, ["errors"], drop_fields=_NAMES)


def check_level(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level is {level}; pass a probability between 0 and 1, such as 0.95.")
    return float(level)


def _check_precision(precision: Any, shape: tuple[int, ...], dtype: np.dtype) -> checks.Values:
    values = checks.cast(checks.numeric("precision", 1 if precision is None else precision), dtype)
    if values.shape not in ((), shape):
        raise ValueError(f"precision has shape {values.shape}; pass a number, or one a row.")
    if not checks.is_hidden(values):
        checks.require(
            "precision", values, np.asarray(np.asarray(values) > 0), "it must be positive."
        )
    return values


@solver()
def _covariance(details: Details) -> Array:
    found, known = details.extra.uncertainty, ~xp.isnan(details.extra.deviation)
    root = xp.concatenate([found.root[..., :-1], found.bias_root[..., None]], axis=-1)
    covariance = details.scale[..., None, None] ** 2 * matmul(root.swapaxes(-1, -2), root)
    return xp.where(known[..., None] & known[..., None, :], covariance, xp.nan)


@solver(0)
def _interval(
    level: float | None, X: Array, details: Details, freedom: Array, noise: Any
) -> tuple[Array, Array]:
    found, lanes, table = details.extra.uncertainty, freedom.shape, X.reshape(-1, X.shape[-1])

    def mean_and_error(rows: Array) -> Array:
        origin = found.origin[..., None, :]
        rows = along(rows, origin) - origin
        rows = xp.concatenate([rows, xp.ones_like(rows[..., :1])], axis=-1)
        length = xp.sqrt(sum_squares(matmul(rows, found.root.swapaxes(-1, -2))))
        error = details.scale[..., None] * xp.where(found.is_unknown(rows), xp.nan, length)
        return xp.stack([matmul(rows, details.extra.model[..., None])[..., 0], error])

    def add_block(results: Array, start: Array, fresh: Array) -> Array:
        return put_slice(results, start, mean_and_error(take_slice(table, start, len(fresh))), -1)

    size = block_rows(max(found.origin.size, math.prod(lanes)))
    # To slice rows on a mesh would gather them.
    spread = not on_host() and not all(jax.typeof(a).sharding.mesh.empty for a in (X, freedom))
    if spread or len(table) <= size:
        mean, error = mean_and_error(table)
    else:
        blank = xp.zeros((2, *lanes, len(table)), freedom.dtype)
        mean, error = fold_blocks(add_block, blank, len(table), size)
    if noise is not None:
        deviation, precision = noise
        error = xp.hypot(error, deviation[..., None] / along(xp.sqrt(precision), error))
    quantile = details.quantile if level is None else student.quantile(level, freedom)
    reach = quantile[..., None] * error
    lower, upper = (
        xp.moveaxis(bound, -1, 0).reshape(X.shape[:-1] + lanes)
        for bound in (mean - reach, mean + reach)
    )
    return lower, upper
