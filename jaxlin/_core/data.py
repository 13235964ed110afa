"""Rows, targets, weights and strengths: checked together, and laid out by lane."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxlin._arrays import checks
from jaxlin._arrays.checks import Values, is_hidden
from jaxlin._arrays.control import map_groups
from jaxlin._arrays.matrix import Matrix, as_matrix, check_values, finite_rows, map_values
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import along
from jaxlin._arrays.running import solver
from jaxlin._core.model import Linear, Tree
from jaxlin._core.result import Fit
from jaxlin.penalty import Penalty, check_penalty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """`X` is `(n, d)`, `y` is `(n,)` or `(n, T)`, and `weight` is None, `(n,)` or like `y`."""

    X: Any
    y: Any
    weight: Any
    finite: bool = field(metadata={"static": True})
    """Whether `X` is known to be finite, which spares the solver a pass or a copy."""
    penalty: Penalty | None = None
    """What the columns' coefficients cost. None is `‖w‖²`."""


def check_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    labels: bool,
    dtype: DTypeLike | None = None,
    penalty: Any = None,
    zero_scale: bool = False,
) -> Data:
    """Check the data, and cast it to one float type. With `labels`, `y` becomes ±1.

    `zero_scale` allows the penalty to leave columns out, as ridge's may.
    """
    X, y = as_matrix(X), checks.numeric("y", y)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"X has shape {X.shape}; pass an (n, d) matrix with at least one row and one column. "
            "For a single feature, use X[:, None]."
        )
    if y.ndim not in (1, 2) or len(y) != len(X) or y.size == 0:
        raise ValueError(
            f"y has shape {y.shape}, but X has {len(X)} rows; "
            f"pass y as ({len(X)},), or ({len(X)}, T) for T targets."
        )
    dtype = checks.float_type(X) if dtype is None else dtype
    weight = None if sample_weight is None else check_weight(sample_weight, y.shape, dtype)
    counted: np.ndarray | None
    if is_hidden(weight):
        # Nobody knows yet which rows count, so the solver reports their bad values.
        counted = np.zeros(len(X), bool)
    else:
        counted = None if weight is None else np.asarray(weight) > 0
    live = None if counted is None else np.asarray(counted.reshape(len(X), -1).any(axis=1))
    finite = check_values(X, dtype, live)
    if labels:
        y = check_labels(y, counted)
    else:
        checks.require_finite("y", y, dtype, counted)
        checks.require_faithful_cast("y", y, dtype, None if is_hidden(weight) else live)
    penalty = check_penalty(penalty, X.shape[1], dtype, zero_allowed=zero_scale)
    return Data(checks.cast(X, dtype), checks.cast(y, dtype), weight, finite, penalty)


def check_weight(
    sample_weight: Any, y_shape: tuple[int, ...], dtype: DTypeLike, name: str = "sample_weight"
) -> Values:
    weight = checks.numeric(name, sample_weight)
    if weight.shape not in (y_shape[:1], y_shape):
        raise ValueError(
            f"{name} has shape {weight.shape}; pass one weight a row, {y_shape[:1]}, "
            f"or the shape of y, {y_shape}."
        )
    if not is_hidden(weight):
        values = checks.cast(np.asarray(weight), dtype)
        holds = np.asarray(np.isfinite(values) & (values >= 0))
        checks.require(name, weight, holds, "weights must be finite and not negative.")
        if not np.asarray(values).any(axis=0).all():
            raise ValueError(f"{name} is zero in every row; give some row a positive weight.")
        return values
    return checks.cast(weight, dtype)


def check_labels(y: Values, counted: np.ndarray | None = None) -> Values:
    """Labels as ±1. Those of rows that are not `counted` may be anything."""
    if y.dtype == bool:
        return 2 * y.astype(np.int8) - 1
    if not is_hidden(y):
        holds = np.asarray(abs(np.asarray(y)) == 1)
        if counted is not None:
            holds[~counted] = True
        remedy = (
            "labels must be -1 and +1, or booleans. For two classes pass `y == positive_label`; "
            "for more, `svm.one_vs_rest(y, num_classes)`."
        )
        checks.require("y", y, holds, remedy)
    return y


def check_strength(
    name: str, value: Any, dtype: DTypeLike, *, zero_allowed: bool, targets: tuple[int, ...] = ()
) -> Values:
    """With `targets`, the shape of a row of `y`, each target may have its own grid."""
    strength = checks.numeric(name, value)
    if strength.shape[1:] not in ((), targets) or strength.size == 0:
        own = f", or (K, {targets[0]}) to give each target its own" if targets else ""
        raise ValueError(f"{name} has shape {strength.shape}; pass a number or a 1-D grid{own}.")
    if not is_hidden(strength):
        values = checks.cast(np.asarray(strength), dtype)
        holds = np.asarray(in_range(values, zero_allowed=zero_allowed))
        sign = "zero or more" if zero_allowed else "positive"
        checks.require(name, strength, holds, f"it must be {sign}, and finite in {values.dtype}.")
        return values
    return checks.cast(strength, dtype)


def in_range(strength: Any, *, zero_allowed: bool) -> Any:
    return (strength >= 0 if zero_allowed else strength > 0) & (strength < np.inf)


def check_init(model: Any, data: Data, strength: Values) -> Linear:
    """A starting model, or a fit's, spread over the `(K, T)` lanes of a solve."""
    model = model.model if isinstance(model, Fit) else model
    if not isinstance(model, Linear):
        raise TypeError(f"init is a {type(model).__name__}; pass a Linear or an earlier fit.")
    model, lanes = model.checked(), strength.shape + data.y.shape[1:]
    if model.w.shape[-1] != data.X.shape[1] or model.lanes not in (lanes, data.y.shape[1:], ()):
        raise ValueError(
            f"init has w of shape {model.w.shape}; pass one model of {data.X.shape[1]} features, "
            f"or one for each lane: {(*lanes, data.X.shape[1])}."
        )
    checks.require_finite("init.w", model.w, data.X.dtype, None)
    checks.require_finite("init.b", model.b, data.X.dtype, None)
    return _spread_model(strength, data.y.shape[1:], model)


@solver(1)
def _spread_model(strength: Array, targets: tuple[int, ...], model: Linear) -> Linear:
    w, b = (spread(part, strength, targets) for part in (model.w, model.b[..., None]))
    return Linear(w, b[..., 0])


def spread(vectors: Array, strength: Values, targets: tuple[int, ...]) -> Array:
    """Broadcast one vector, one a target or one a lane to `(K, T, length)`."""
    full = xp.broadcast_to(vectors, strength.shape + targets + vectors.shape[-1:])
    return full.reshape(strength.size, -1, vectors.shape[-1]).astype(strength.dtype)


def shape_lanes(tree: Tree, data: Data, strength: Values) -> Tree:
    """Drop the lane axes of `(K, T, ...)` leaves that the caller's arguments did not have."""
    lanes = strength.shape[:1] + data.y.shape[1:]
    return jax.tree.map(lambda leaf: leaf.reshape(lanes + leaf.shape[2:]), tree)


class Targets(NamedTuple):
    """Data inside a solver: finite throughout, with one row of `y` for each target."""

    X: Matrix
    y: Array
    """`(T, n)`."""
    weight: Array
    """`(n,)` when the targets share it, else `(T, n)`."""
    valid: Array
    """`(T,)`: false where the target's input was bad, or where it is empty."""
    empty: Any = False
    """`(T,)`: true where all the target's weights are zero. Its `weight` here is all ones."""

    def map(self, solve: Callable[..., Tree], *by_lane: Any, at_once: int | None = None) -> Tree:
        """Call `solve(y, weight, valid, *by_lane)` for each target, which is axis 1 of lanes.

        Targets advance together, in groups of `at_once` if that is given.
        """
        shared = self.weight.ndim == 1
        arguments = (
            self.y,
            None if shared else self.weight,
            self.valid,
            jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), by_lane),
        )

        def solve_one(target: Any) -> Tree:
            y, weight, valid, rest = target
            return solve(y, self.weight if shared else weight, valid, *rest)

        results = map_groups(solve_one, arguments, at_once or len(self.y))
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), results)


def by_target(data: Data, *, labels: bool) -> Targets:
    """Find the targets with bad values, and clear whatever rows of zero weight hold.

    Without weights `X` is not copied, so it may still hold the values that made it invalid.
    """
    X, y = data.X, data.y.reshape(len(data.y), -1).T
    sound = (abs(y) == 1) if labels else xp.isfinite(y)
    whole = sound
    if not data.finite:
        whole &= finite_rows(X)[None]
    y = xp.where(sound, y, 1)
    if data.weight is None:
        # Behind a barrier, or XLA spends seconds folding constants that are this long.
        ones = xp.ones(len(X), y.dtype)
        ones = ones if on_host() else jax.lax.optimization_barrier(ones)
        return Targets(X, y, ones, whole.all(axis=1))
    weight = xp.atleast_2d(data.weight.T)
    usable = in_range(weight, zero_allowed=True).all(axis=1) & (weight > 0).any(axis=1)
    empty = xp.broadcast_to((weight == 0).all(axis=1), len(y))
    valid = usable & (whole | (weight == 0)).all(axis=1)
    # A zero weight on a row that holds NaN has no derivative.
    readable = whole if data.weight.ndim == 2 else whole.all(axis=0, keepdims=True)
    weight = xp.where(usable[:, None], xp.where(readable | (weight > 0), weight, 0), 1)
    X = X if data.finite else map_values(lambda x: xp.where(xp.isfinite(x), x, 0), X)
    return Targets(X, y, weight if data.weight.ndim == 2 else weight[0], valid, empty)


def without_overflow(residual: Array, weight: Array) -> Array:
    """Zero the residuals of unweighted rows where their square would overflow."""
    limit = float(xp.finfo(residual.dtype).max) ** 0.45
    return xp.where((along(weight, residual) > 0) | (abs(residual) < limit), residual, 0)
