"""Where rows lie relative to a model's boundary `f(x) = 0` and its margins `f(x) = ±1`."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin import losses
from jaxlin._arrays import checks
from jaxlin._arrays.matrix import as_matrix, require_dense
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along
from jaxlin._arrays.running import rearrange
from jaxlin._core.model import Linear
from jaxlin._verbs.evaluation import check_model, checked_scores


def slack(model: Linear, X: Float[ArrayLike, "*n d"], y: ArrayLike) -> Float[Array, "*n_and_lanes"]:
    """How far each row falls short of its margin, in units of the score: the hinge."""
    scores = checked_scores(model, X)
    if scores.ndim == len(model.lanes):
        return losses.hinge(scores[None], checks.numeric("y", y)[None])[0]
    return losses.hinge(scores, y)


def margin(model: Linear) -> Float[Array, "*lanes"]:
    """`1 / ‖w‖`, the distance from the boundary to either margin. Infinite at `w = 0`."""
    return rearrange(_inverse_norm, check_model(model).w)


def _inverse_norm(w: Array) -> Array:
    squared = xp.sum(w**2, axis=-1)
    return xp.where(squared == 0, xp.inf, xp.where(squared == 0, 1, squared) ** -0.5)


def distance(model: Linear, X: Float[ArrayLike, "*n d"]) -> Float[Array, "*n_and_lanes"]:
    """The signed distance `f(x) / ‖w‖` from the boundary."""
    scores = checked_scores(model, X)
    return scores * along(margin(model), scores)


def project(model: Linear, X: Float[ArrayLike, "*n d"]) -> Float[Array, "*n_and_lanes d"]:
    """The nearest point of the boundary to each row. At `w = 0` there is none: NaN."""
    rows = as_matrix(X)
    require_dense(rows, "svm.project")
    away = distance(model, X)[..., None]
    normal = check_model(model).w * margin(model)[..., None]
    rows = jnp.asarray(rows, away.dtype)
    return jnp.expand_dims(rows, range(rows.ndim - 1, away.ndim - 1)) - away * along(normal, away)
