"""Data that is a matrix already: npz files and scikit-learn's digits."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlin.files import cells, limits
from jaxlin.files.errors import InputError, decoded, listing, optional
from jaxlin.files.models import DAMAGE
from jaxlin.files.table import Kind, Table


class MatrixTable(Table):
    """Numbered columns, and the labels, if there are any, as the column "y"."""

    scaled = True

    def __init__(self, source: str, X: Any, y: np.ndarray | None, names: list[str]) -> None:
        self.source, self.X, self.y, self.size = source, X, y, X.shape[0]
        self.target = None if y is None else "y"
        self.names = names if y is None else [*names, "y"]
        if not self.size:
            raise InputError(f"{source} has no rows.")

    def kind(self, name: str) -> Kind:
        return "text" if name == "y" and np.asarray(self.y).dtype.kind in "USb" else "number"

    def numbers(self, names: Sequence[str], dates: Sequence[str] = ()) -> np.ndarray:
        if "y" in names:
            if len(names) > 1:
                raise InputError(f"The labels of {self.source} are not a feature; pass --drop y.")
            return np.asarray(self.y, float)[:, None]
        places = [self.places[self.find(name)] for name in names]
        return limits.compact(self.X[:, places])

    def text(self, name: str) -> np.ndarray:
        values = np.asarray(self.y) if name == "y" else self.numbers([name])[:, 0]
        return np.array(list(map(cells.spelt, values)), object)


def read_npz(path: Path, encoding: str) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.require_entries(size // 8, f"The arrays of {path}", "Use fewer rows or features.")
        with np.load(path, allow_pickle=False) as arrays:
            if "X" not in arrays:
                raise InputError(f"{path} holds {listing(arrays)}; name the arrays X and y.")
            X, y = arrays["X"], arrays.get("y")
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{path} is not an npz archive of plain arrays: {error}") from error
    if X.ndim != 2 or X.dtype.kind not in "fiub":
        raise InputError(f"{path}: X is {X.dtype} of shape {X.shape}; save an (n, d) matrix.")
    if y is not None and (y.shape not in ((len(X),), (len(X), 1)) or y.dtype.kind not in "fiubUS"):
        raise InputError(f"{path}: y is {y.dtype} of shape {y.shape}; save one label a row of X.")
    if X.shape[1] > limits.MAX_COLUMNS:
        raise limits.too_wide(str(path), f"{X.shape[1] - 1:,}")
    if y is not None and y.dtype.kind == "S":
        y = np.array([decoded(label, encoding, f"{path}: y") for label in y.ravel()], str)
    names = [f"x{place}" for place in range(X.shape[1])]
    return MatrixTable(str(path), X, None if y is None else y.ravel(), names)


def read_digits() -> Table:
    digits = optional("sklearn.datasets", "sklearn", "The digits data").load_digits()
    return MatrixTable("digits", digits.data, digits.target, list(digits.feature_names))
