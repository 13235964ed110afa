"""A model together with the encoding of its columns and the names of its classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxlin._core.model import Linear
from jaxlin.files.errors import InputError, listing


class Rows(NamedTuple):
    """Parsed columns. An empty cell is NaN among the numbers, and "" in a text."""

    numbers: Any
    """An array, or CSR from a large sparse file."""
    texts: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Encoding:
    """Columns to features: each number becomes `(x - shift) / scale`, then each text one-hot."""

    numbers: list[str]
    dates: list[str]
    """Those of `numbers` that a file holds as dates. Their value is the Unix time in seconds."""
    categories: dict[str, list[str]]
    shift: np.ndarray
    scale: np.ndarray
    fill: np.ndarray
    """What stands in for an empty cell in each of `numbers`."""

    @property
    def feature_names(self) -> list[str]:
        pairs = ((name, value) for name, values in self.categories.items() for value in values)
        return [*self.numbers, *(f"{name}={value}" for name, value in pairs)]

    def __call__(self, rows: Rows) -> Any:
        """The feature matrix. A category that was never seen sets none of its columns."""
        if sparse.issparse(rows.numbers):
            if not self.shift.any() and not self.categories:
                return rows.numbers @ sparse.diags_array(1 / self.scale)
            rows = rows._replace(numbers=rows.numbers.toarray())
        start = len(self.numbers)
        X = np.zeros((len(rows.numbers), start + sum(map(len, self.categories.values()))))
        block = X[:, :start]
        block[:] = rows.numbers
        np.copyto(block, self.fill, where=np.isnan(block))
        block -= self.shift
        block /= self.scale
        for name, values in self.categories.items():
            codes = category_codes(rows.texts[name], values)
            X[codes >= 0, start + codes[codes >= 0]] = 1
            start += len(values)
        return X


def category_codes(cells: np.ndarray, values: list[str]) -> np.ndarray:
    """Each cell's index in `values`, or -1. Case counts only where it tells two values apart."""
    index = {value.casefold(): code for code, value in enumerate(values)}
    index |= {value: code for code, value in enumerate(values)}
    return np.array([index.get(cell, index.get(cell.casefold(), -1)) for cell in cells], int)


@dataclass(frozen=True, eq=False)
class Predictor:
    """What `jaxlin sweep` saves. It computes with NumPy, in float64."""

    model: Linear
    """Acts on the encoded features. One lane a class, or none for two classes and for ridge."""
    encoding: Encoding
    target: str
    classes: list[str] | None
    """None for ridge. Of two classes, a positive score means the second."""
    missing: str
    """What the sweep did with empty cells: "error", "drop" or "fill"."""

    def predict(self, columns: Mapping[str, Any]) -> np.ndarray:
        """Labels or values for a DataFrame, or for a dict of columns by name."""
        numbers, texts = self.encoding.numbers, self.encoding.categories
        if absent := [name for name in (*numbers, *texts) if name not in columns]:
            raise InputError(f"columns lacks {listing(absent)}, which the model needs.")
        size = len(columns[next(iter((*numbers, *texts)))])
        matrix = np.empty((size, len(numbers)))
        for place, name in enumerate(numbers):
            values = np.asarray(columns[name])
            if values.dtype.kind == "M":
                values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            matrix[:, place] = values
        bad = np.isinf(matrix) if self.missing == "fill" else ~np.isfinite(matrix)
        if bad.any():
            row, place = np.argwhere(bad)[0]
            raise InputError(
                f"Column {numbers[place]!r} holds {matrix[row, place]} at index {row}; "
                "fill it or leave the row out."
            )
        cells = {name: np.array([_text(cell) for cell in columns[name]], object) for name in texts}
        return self.decide(self.scores(Rows(matrix, cells)))

    def scores(self, rows: Rows) -> np.ndarray:
        return self.encoding(rows) @ np.asarray(self.model.w).T + np.asarray(self.model.b)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return scores
        index = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.array(self.classes, object)[index]


def _text(cell: Any) -> str:
    empty = cell is None or (isinstance(cell, float) and np.isnan(cell))
    return "" if empty else str(cell).strip()
