"""The linear model, and indexing by lane."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.matrix import Matrix, as_matrix, times_rows
from jaxlin._arrays.precision import along, inner
from jaxlin._arrays.sharded import entries
from jaxlin._arrays.sparse import SparseMatrix

Tree = TypeVar("Tree")


def pick_lanes(tree: Tree, lanes: tuple[int, ...], index: Any) -> Tree:
    """Index the leading `lanes` axes of every leaf, and leave the others whole."""
    index = index if isinstance(index, tuple) else (index,)
    # JAX clamps an index that is out of range, so NumPy gets to refuse it first.
    np.broadcast_to(0, lanes)[tuple(0 if checks.is_traced(part) else part for part in index)]
    index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)

    def pick(leaf: ArrayLike) -> Array:
        array = jnp.asarray(leaf)
        return array[index + (slice(None),) * (array.ndim - len(lanes))]

    return jax.tree.map(pick, tree)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Linear:
    """The model `f(x) = w·x + b`, or one such model for each lane. A pytree."""

    w: Float[Array, "*lanes d"]
    b: Float[Array, "*lanes"]

    def __call__(self, X: Float[ArrayLike, "*n d"]) -> Float[Array, "*n_and_lanes"]:
        """Scores: `(n, *lanes)` for a matrix, and `(*lanes,)` for a single row."""
        model = self.checked()
        readable = not any(map(checks.is_hidden, (model.w, model.b)))
        rows: Any = X
        if readable and scipy.sparse.issparse(X) and rows.dtype == model.common_type(rows):
            return _scores_on_host(model, rows)
        rows = entries(as_matrix(X))
        dtype = model.common_type(rows)
        if rows.ndim == 2 and not isinstance(rows, SparseMatrix):
            checks.require_faithful_cast("X", rows, dtype)
        if readable and isinstance(rows, np.ndarray) and rows.dtype == dtype:
            return _scores_on_host(model, rows)
        return _scores(model, checks.cast(rows, dtype))

    def __getitem__(self, index: Any) -> "Linear":
        return pick_lanes(self.checked(), self.lanes, index)

    @property
    def lanes(self) -> tuple[int, ...]:
        return np.shape(self.w)[:-1]

    @property
    def flat(self) -> Float[Array, "*lanes d+1"]:
        """The vector `(w; b)`."""
        model = self.checked()
        return jnp.concatenate([model.w, model.b[..., None]], axis=-1)

    @classmethod
    def from_flat(cls, flat: Float[ArrayLike, "*lanes d+1"]) -> "Linear":
        """The inverse of `flat`."""
        vector = jnp.asarray(flat)
        if vector.ndim == 0 or vector.shape[-1] < 2:
            raise ValueError(f"flat has shape {vector.shape}; pass (w; b) along its last axis.")
        return cls(vector[..., :-1], vector[..., -1])

    def checked(self) -> "Linear":
        """This model as float arrays whose shapes agree."""
        w, b = checks.numeric("model.w", self.w), checks.numeric("model.b", self.b)
        if w.ndim == 0 or b.shape != w.shape[:-1]:
            raise ValueError(
                f"model.w has shape {w.shape} and model.b has shape {b.shape}; "
                "give w the shape (*lanes, d) and b the shape (*lanes,)."
            )
        dtype = checks.float_type(w)
        return Linear(jnp.asarray(w, dtype), jnp.asarray(b, dtype))

    def common_type(self, rows: checks.Values) -> np.dtype:
        """The float type for this model on `rows`, which must have its number of features."""
        features = self.w.shape[-1]
        if rows.ndim not in (1, 2) or rows.shape[-1] != features:
            raise ValueError(
                f"X has shape {rows.shape}, but the model has {features} features; "
                f"pass an (n, {features}) matrix. For a single feature, use X[:, None]."
            )
        if jnp.issubdtype(rows.dtype, jnp.floating):
            return np.promote_types(self.w.dtype, checks.float_type(rows))
        return self.w.dtype


def _scores_on_host(model: Linear, rows: Any) -> Array:
    """One product takes less time than moving its rows to a device."""
    w, b = np.asarray(model.w), np.asarray(model.b)
    with np.errstate(all="ignore"):
        scores = rows @ w.reshape(-1, w.shape[-1]).T + b.reshape(-1)
    return jnp.asarray(scores.reshape(rows.shape[:-1] + model.lanes))


@jax.jit
def _scores(model: Linear, rows: Matrix) -> Array:
    w = model.w.astype(rows.dtype)
    if isinstance(rows, SparseMatrix):
        scores = jnp.moveaxis(times_rows(w, rows, differentiable=True), -1, 0)
    else:
        scores = inner(rows, w)
    return scores + along(model.b, scores)
