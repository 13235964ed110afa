"""From a user's cluster labels to codes."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin._arrays.checks import is_hidden
from jaxlin._engine.ridge.sandwich import Clusters


def check_clusters(labels: Any, rows: int, weight: Any) -> Clusters:
    """Any hashable labels, or traced integers. Only a row without weight may lack its label."""
    if np.ma.isMaskedArray(labels):
        labels = labels.tolist()
    if isinstance(labels, list | tuple):
        # NumPy would make a matrix of tuples, and one label of 1 and "1".
        labels = np.fromiter(labels, object, len(labels))
    labels = labels if is_hidden(labels) else np.asarray(labels)
    if labels.shape != (rows,):
        raise ValueError(
            f"clusters has shape {labels.shape}; pass one label a row, {(rows,)}. "
            "A tuple as a label combines several columns."
        )
    if is_hidden(labels):
        if labels.dtype.kind not in "iub":
            raise TypeError(f"clusters is a traced array of {labels.dtype}; pass integers.")
        return Clusters(jnp.unique(labels, return_inverse=True, size=rows)[1], rows)
    codes, missing = _encode(labels)
    if weight is not None and not is_hidden(weight):
        missing &= np.asarray(weight).reshape(rows, -1).any(axis=1)
    for row in np.flatnonzero(missing)[:1]:
        raise ValueError(
            f"clusters[{row}] is {labels[row]}, a missing label. Give the row a cluster, "
            "or drop it."
        )
    return Clusters(codes.astype(np.int32), int(codes.max()) + 1)


def _encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes, and which rows have no label."""
    if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < len(labels):
        # Counting spares a sort.
        used = np.bincount(labels.astype(np.intp, copy=False)) > 0
        return (np.cumsum(used) - 1)[labels], np.zeros(len(labels), bool)
    if labels.dtype.kind in "iubfmM":
        return np.unique(labels, return_inverse=True)[1], labels != labels
    seen: dict[Any, int] = {}
    try:
        codes = np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()])
    except TypeError as error:
        raise TypeError(
            f"clusters must hold hashable labels, such as numbers, strings or tuples: {error}."
        ) from error
    return codes, np.array([_is_missing(label) for label in seen])[codes]


def _is_missing(label: Any) -> bool:
    if isinstance(label, tuple):
        return any(map(_is_missing, label))
    try:
        return label is None or bool(label != label)
    except TypeError:
        # pandas' NA is neither equal nor unequal.
        return True
