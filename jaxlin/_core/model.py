"""The linear model, and indexing by lane."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.sparse
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks
from jaxlin._arrays.matrix import Matrix, as_matrix, times_rows
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import along, inner
from jaxlin._arrays.running import rearrange, runs_on_host, solver
from jaxlin._arrays.sharded import entries
from jaxlin._arrays.sparse import SparseMatrix

Tree = TypeVar("Tree")


def pick_lanes(tree: Tree, lanes: tuple[int, ...], index: Any) -> Tree:
    """Index the leading `lanes` axes of every leaf, and leave the others whole."""
    index = index if isinstance(index, tuple) else (index,)
    # JAX clamps an index that is out of range, so NumPy gets to refuse it first.
    np.broadcast_to(0, lanes)[tuple(0 if checks.is_traced(part) else part for part in index)]
    index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)

    def pick(leaf: Any) -> Any:
        return xp.asarray(leaf)[index + (slice(None),) * (leaf.ndim - len(lanes))]

    if any(map(checks.is_traced, index)):
        return jax.tree.map(pick, tree)
    return rearrange(lambda tree: jax.tree.map(pick, tree), tree)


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
        if not isinstance(rows, SparseMatrix) and runs_on_host(model, rows):
            return _scores_on_host(model, np.asarray(checks.cast(rows, dtype)))
        return _scores(checks.cast(rows, dtype), model)

    def __getitem__(self, index: Any) -> "Linear":
        return pick_lanes(self.checked(), self.lanes, index)

    @property
    def lanes(self) -> tuple[int, ...]:
        return np.shape(self.w)[:-1]

    @property
    def flat(self) -> Float[Array, "*lanes d+1"]:
        """The vector `(w; b)`."""
        model = self.checked()
        return rearrange(lambda w, b: xp.concatenate([w, b[..., None]], axis=-1), model.w, model.b)

    @classmethod
    def from_flat(cls, flat: Float[ArrayLike, "*lanes d+1"]) -> "Linear":
        """The inverse of `flat`."""
        vector = checks.numeric("flat", flat)
        if vector.ndim == 0 or vector.shape[-1] < 2:
            raise ValueError(f"flat has shape {vector.shape}; pass (w; b) along its last axis.")
        return cls(*rearrange(lambda flat: (flat[..., :-1], flat[..., -1]), vector))

    def checked(self) -> "Linear":
        """This model as float arrays whose shapes agree."""
        w, b = checks.numeric("model.w", self.w), checks.numeric("model.b", self.b)
        if w.ndim == 0 or b.shape != w.shape[:-1]:
            raise ValueError(
                f"model.w has shape {w.shape} and model.b has shape {b.shape}; "
                "give w the shape (*lanes, d) and b the shape (*lanes,)."
            )
        dtype = checks.float_type(w)
        parts: Any = checks.cast(w, dtype), checks.cast(b, dtype)
        if all(isinstance(part, Array) for part in parts):
            return Linear(*parts)
        return Linear(*rearrange(lambda *same: same, *parts))

    def common_type(self, rows: checks.Values) -> np.dtype:
        """The float type for this model on `rows`, which must have its number of features."""
        features = self.w.shape[-1]
        if rows.ndim not in (1, 2) or rows.shape[-1] != features:
            raise ValueError(
                f"X has shape {rows.shape}, but the model has {features} features; "
                f"pass an (n, {features}) matrix. For a single feature, use X[:, None]."
            )
        if xp.issubdtype(rows.dtype, xp.floating):
            return np.promote_types(self.w.dtype, checks.float_type(rows))
        return self.w.dtype


def _scores_on_host(model: Linear, rows: Any) -> Array:
    """In the rows' own type: nothing here needs a solver's float64."""
    w, b = np.asarray(model.w), np.asarray(model.b)
    with np.errstate(all="ignore"):
        scores = rows @ w.reshape(-1, w.shape[-1]).T + b.reshape(-1)
    return rearrange(lambda values: values.reshape(rows.shape[:-1] + model.lanes), scores)


@solver()
def _scores(rows: Matrix, model: Linear) -> Array:
    w = model.w.astype(rows.dtype)
    if isinstance(rows, SparseMatrix):
        scores = xp.moveaxis(times_rows(w, rows, differentiable=True), -1, 0)
    else:
        scores = inner(rows, w)
    return scores + along(model.b, scores)
