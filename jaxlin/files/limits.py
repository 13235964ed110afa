"""The largest jobs that the command takes. Each is checked before the memory is asked for."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxlin._arrays.sparse import is_better_dense
from jaxlin.files.errors import InputError

# Parsed text takes up to ten times its size in memory.
MAX_BYTES = 2**29
# 1 GiB in float64; a solver holds a few arrays of this size.
MAX_ENTRIES = 2**27
MAX_COLUMNS = 2_000_000
MAX_STRENGTHS = 1000
MAX_CLASSES = 1000
MAX_FOLDS = 1000
# A text column with more values than this, most of them in one row only, is an id.
MAX_IDS = 1000


def require_entries(entries: int, what: str, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise InputError(
            f"{what} would take {entries * 8 / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_ENTRIES * 8 / 2**30:g} GiB. {remedy}"
        )


def too_wide(source: str, index: str) -> InputError:
    return InputError(
        f"{source} has a feature index of {index}, and the limit is {MAX_COLUMNS:,} columns. "
        "Renumber the features."
    )


def compact(matrix: Any) -> Any:
    """A float64 array, or CSR for a sparse matrix that is too large to expand."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix, np.float64)
    return matrix.toarray() if is_better_dense(matrix.shape) else sparse.csr_array(matrix)
