"""Mergeable summaries of rows, for ridge on data that is never in memory at once."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxlin._arrays import checks, sparse
from jaxlin._arrays.checks import is_traced
from jaxlin._arrays.matrix import require_dense
from jaxlin._arrays.progress import Progress
from jaxlin._arrays.running import compiled, is_concrete, rearrange, run_on_host, solver
from jaxlin._core import slabs
from jaxlin._core.data import check_weight
from jaxlin._engine.derivatives import refuse_derivative
from jaxlin._engine.ridge import moments
from jaxlin._engine.ridge.moments import Moments

# A summary is dense. Past this many columns it would dwarf the sparse matrix that it stands for.
MAX_SPARSE_COLUMNS = 2**13
NO_DERIVATIVE = "Use `ridge.fit` on the rows, whose derivative is the optimum's."


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """All that ridge needs to know of some rows, in `O(d (d + T))` numbers. A pytree."""

    moments: Moments
    targets: tuple[int, ...] = field(metadata={"static": True})
    """The shape of one row of `y`."""

    @property
    def features(self) -> int:
        return self.moments.factor.high.shape[-2]

    @property
    def dtype(self) -> np.dtype:
        return self.moments.noise.dtype

    @property
    def weight(self) -> Float[Array, ""]:
        """The total weight: without weights, the number of rows."""
        return rearrange(lambda weight: weight.value, self.moments.weight)

    def merge(self, other: "Summary") -> "Summary":
        """The summary of the rows of both. The order matters only to rounding."""
        if repr(check_summary("other", other)) != repr(check_summary("summary", self)):
            raise ValueError(
                f"{self} cannot merge with {other}; "
                "give every chunk the same columns, targets and float type."
            )
        return Summary(_merge(self.moments, other.moments), self.targets)

    def __repr__(self) -> str:
        if not hasattr(self.moments.noise, "dtype"):
            return f"Summary({self.moments}, targets={self.targets})"
        return f"Summary(features={self.features}, targets={self.targets}, dtype={self.dtype})"


def check_summary(name: str, summary: Any) -> Summary:
    if not isinstance(summary, Summary):
        raise TypeError(f"{name} is a {type(summary).__name__}; pass `ridge.summarise(X, y)`.")
    if summary.moments.noise.ndim != 1:
        raise ValueError(f"{name} is a batch of summaries; use `jax.vmap`, or merge them first.")
    if summary.dtype != jax.dtypes.canonicalize_dtype(summary.dtype):
        raise ValueError(f"{name} is in float64; use it inside `with jax.enable_x64(True):`.")
    return summary


def summarise(
    X: Float[ArrayLike, "n d"],
    y: Float[ArrayLike, "n *T"],
    *,
    sample_weight: Float[ArrayLike, " n"] | None = None,
) -> Summary:
    """Summarise rows for `ridge.fit_summary`, in one pass. `Summary.merge` joins chunks.

    A host array is read a slab at a time, so `X` may be an `np.memmap` larger than memory; open it
    read-only, and its pages are released too. A chunk's weights may all be zero.
    """
    X, y = _rows(X), checks.numeric("y", y)
    slabs.check_shapes(X, y)
    weight = None if sample_weight is None else checks.numeric("sample_weight", sample_weight)
    if weight is not None and weight.shape != y.shape[:1]:
        raise ValueError(
            f"sample_weight has shape {weight.shape}; pass one weight a row, {y.shape[:1]}. "
            "Targets with their own weights each need their own summary."
        )
    dtype, columns = checks.float_type(X), X.shape[1] + y.size // len(y)
    size = max(slabs.slab_rows(columns), moments.qr_rows(columns))
    on_device = not all(map(checks.is_in_host_memory, (X, y, weight)))
    if on_device or not is_concrete():
        return Summary(_in_place(X, y, weight, dtype), y.shape[1:])
    arrays = [np.asarray(part) if isinstance(part, Array) else part for part in (X, y, weight)]
    total = None
    with Progress("ridge.summarise", -(-len(y) // size)) as progress:
        for rows in slabs.slices(len(y), size):
            with slabs.numbered_from(rows.start):
                part = run_on_host(moments.of_rows, *_slab(rows, dtype, *arrays))
            total = part if total is None else run_on_host(moments.merge, total, part)
            progress.advance()
    return Summary(jax.device_put(total), y.shape[1:])


def _rows(X: Any) -> Any:
    """`X` as an array, or as CSR. Neither is copied."""
    if isinstance(X, sparse.SparseMatrix) or any(map(is_traced, jax.tree.leaves(X))):
        require_dense(X, "ridge.summarise", "Pass the SciPy matrix itself, outside `jit`.")
    elif sparse.is_sparse(X) and X.ndim == 2:
        if X.shape[1] > MAX_SPARSE_COLUMNS:
            raise ValueError(
                f"X has {X.shape[1]} columns, too many for a summary, which holds a dense "
                "d × d matrix. Fit the sparse rows all at once."
            )
        matrix = sparse.to_csr(X)
        checks.numeric("X", matrix.data)
        return matrix
    return checks.numeric("X", X)


def _check_values(X: Any, y: Any, weight: Any, dtype: np.dtype) -> tuple[Any, np.ndarray]:
    """The weights in `dtype`, and the rows that are known to count."""
    if weight is None:
        weight = np.ones(len(y), dtype)
    elif is_traced(weight) or checks.cast(np.asarray(weight), dtype).any():
        weight = check_weight(weight, y.shape, dtype)
    else:
        weight = np.zeros(len(y), dtype)
    live = np.zeros(len(y), bool) if is_traced(weight) else np.asarray(weight) > 0
    checks.require_finite("X", X, dtype, live)
    checks.require_finite("y", y, dtype, live)
    return weight, live


def _in_place(X: Any, y: Any, weight: Any, dtype: np.dtype) -> Moments:
    X = X.toarray() if sparse.is_sparse(X) else X
    weight, live = _check_values(X, y, weight, dtype)
    for name, values in ("X", X), ("y", y):
        checks.require_faithful_cast(name, values, dtype, live if live.any() else None)
    return _of_rows(weight, checks.cast(X, dtype), checks.cast(y, dtype))


def _slab(rows: slice, dtype: np.dtype, X: Any, y: Any, weight: Any) -> tuple[Any, Any, Any]:
    """Values of a wider type are not cast, as no one chunk shows what that would round away."""
    X, y = slabs.read(X, rows), slabs.read(y, rows)
    weight = _check_values(X, y, None if weight is None else slabs.read(weight, rows), dtype)[0]
    return weight, X.astype(np.float64, copy=False), y.reshape(len(y), -1).astype(np.float64)


@compiled()
def _of_rows(weight: Array, X: Array, y: Array) -> Moments:
    return refuse_derivative(moments.of_rows, NO_DERIVATIVE, weight, X, y.reshape(len(y), -1))


@solver()
def _merge(first: Moments, second: Moments) -> Moments:
    return refuse_derivative(moments.merge, NO_DERIVATIVE, first, second)
