"""A given model on given data, with every array lined up by lane and the rows last."""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._arrays import checks
from jaxlin._arrays.checks import Values
from jaxlin._arrays.control import map_groups
from jaxlin._arrays.matrix import (
    Matrix,
    as_matrix,
    check_values,
    combine_rows,
    require_dense,
    times_rows,
)
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along, matmul
from jaxlin._arrays.sharded import entries
from jaxlin._core.data import Data, by_target, check_data, check_strength, in_range
from jaxlin._core.model import Linear
from jaxlin.penalty import ElasticNet


def check_model(model: Any) -> Linear:
    if not isinstance(model, Linear):
        raise TypeError(f"model is a {type(model).__name__}; pass a Linear, such as `fit.model`.")
    model = model.checked()
    checks.require_finite("model.w", model.w, model.w.dtype, None)
    checks.require_finite("model.b", model.b, model.b.dtype, None)
    return model


def checked_scores(model: Any, X: Any) -> Array:
    model, rows = check_model(model), as_matrix(X)
    check_values(rows, model.common_type(rows), None)
    return model(rows)


def check_call(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    strength: Any,
    *,
    labels: bool,
    penalty: Any = None,
) -> tuple[Linear, Data, Values]:
    """Check the arguments of an objective: a classifier's with `labels`, else ridge's."""
    name = "C" if labels else "alpha"
    model, X = check_model(model), as_matrix(X)
    data = check_data(
        X,
        y,
        sample_weight,
        labels=labels,
        dtype=model.common_type(X),
        penalty=penalty,
        zero_scale=not labels,
    )
    targets, lanes = data.y.shape[1:], model.lanes
    own = () if labels else targets
    strength = check_strength(name, strength, data.X.dtype, zero_allowed=not labels, targets=own)
    wanted = strength.shape[:1] + targets
    if lanes != targets and lanes[max(len(lanes) - len(wanted), 0) :] != wanted:
        raise ValueError(
            f"model has lanes {lanes}, y has shape {data.y.shape} and {name} has shape "
            f"{strength.shape}; the model's last lane axes must be {wanted}."
        )
    return model, data, strength


class Evaluation(NamedTuple):
    model: Linear
    X: Matrix
    y: Array
    weight: Array
    strength: Array
    poison: Array
    """By lane, 1, or NaN where a traced input is bad."""
    penalty: ElasticNet

    @property
    def scores(self) -> Array:
        scores = times_rows(self.model.w, self.X, differentiable=True)
        scores += self.model.b[..., None]
        return scores

    def gradient(self, by_score: Array, factor: Array | float) -> Linear:
        """From the derivative by each score, and the factor of `½ R(w)` in the objective."""
        w = combine_rows(by_score, self.X, differentiable=True) + xp.expand_dims(
            factor * self.poison, -1
        ) * self.penalty.gradient(self.model.w)
        return Linear(w, by_score.sum(axis=-1) * self.poison)

    def hessian(self, by_score: Array | None, factor: Array | float) -> Array:
        """From the second derivative by each score. Lanes that share it share one product."""
        require_dense(self.X, "The Hessian", "Use `jax.jvp` of the gradient for its products.")
        rows = xp.pad(entries(self.X), ((0, 0), (0, 1)), constant_values=1)
        identity = xp.diag(xp.pad(self.penalty.square, (0, 1)))
        scale = (factor * self.poison)[..., None, None]
        result = scale * along(identity, scale)
        if by_score is None:
            return result
        grams = map_groups(
            lambda part: matmul(rows.T * part[None], rows), by_score.reshape(-1, len(rows)), 1
        )
        return result + grams.reshape(by_score.shape[:-1] + identity.shape)


def line_up(model: Linear, data: Data, strength: Array, *, labels: bool) -> Evaluation:
    targets, dtype = data.y.shape[1:], data.y.dtype
    lanes = strength.shape[:1] + targets if model.lanes == targets else model.lanes
    w = xp.broadcast_to(model.w.astype(dtype), lanes + model.w.shape[-1:])
    model = Linear(w, xp.broadcast_to(model.b.astype(dtype), lanes))
    clean = by_target(data, labels=labels)
    strength = along(strength.reshape(strength.shape[:1] + (-1,) * len(targets)), model.b)
    valid = along(clean.valid.reshape(targets), model.b) & in_range(
        strength, zero_allowed=not labels
    )
    penalty = ElasticNet.of(data.penalty, w.shape[-1], dtype)
    poison = xp.broadcast_to(xp.where(valid & penalty.in_range, 1, xp.nan).astype(dtype), lanes)
    y, weight = along(clean.y.reshape(*targets, -1), w), along(clean.weight, w)
    return Evaluation(model, clean.X, y, weight, strength, poison, penalty)
