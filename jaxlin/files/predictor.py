"""A model together with the encoding of its columns and the names of its classes."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxlin._core.model import Linear
from jaxlin.files.categories import category_codes, meaning, shared_meanings, unseen_message
from jaxlin.files.errors import InputError, listing
from jaxlin.files.frames import FrameTable
from jaxlin.files.table import Dialect, by_plain_name, plain

# pandas reads each of these as NaN.
LOST_TO_PANDAS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}


class Rows(NamedTuple):
    """Parsed columns. An empty cell is NaN among the numbers, and "" in a text."""

    numbers: Any
    """An array, or CSR from a large sparse file."""
    texts: dict[str, np.ndarray]

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.numbers[rows], {name: cells[rows] for name, cells in self.texts.items()})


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

    @property
    def keeps_zeros(self) -> bool:
        return not self.shift.any() and not self.categories

    def __call__(self, rows: Rows) -> Any:
        """The feature matrix. A category that was never seen sets none of its columns."""
        if sparse.issparse(rows.numbers):
            if self.keeps_zeros:
                X = rows.numbers
                return sparse.csr_array(
                    (X.data / self.scale[X.indices], X.indices, X.indptr), X.shape
                )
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


@dataclass(frozen=True, eq=False)
class Predictor:
    """What `jaxlin sweep` saves. It computes with NumPy, in float64."""

    model: Linear
    """Acts on the encoded features. Three classes or more have a lane each."""
    encoding: Encoding
    target: str
    classes: list[str] | None
    """None for regression. Of two classes, a positive score means the second."""
    missing: str
    """What the sweep did with empty cells: "error", "drop" or "fill"."""
    link: str | None = None
    """What turns the scores into probabilities: "logistic", "softmax" or nothing."""

    def predict(self, columns: Mapping[str, Any]) -> np.ndarray:
        """Labels or values for a DataFrame, or for a dict of columns by name."""
        return self.decide(self.scores(self._rows(columns)))

    def probabilities(self, columns: Mapping[str, Any]) -> np.ndarray:
        """A logistic model's probabilities, with a column for each of `classes`."""
        return self.to_probabilities(self.scores(self._rows(columns)))

    def _rows(self, columns: Mapping[str, Any]) -> Rows:
        numbers, texts = self.encoding.numbers, self.encoding.categories
        table = FrameTable("columns", _select(columns, [*numbers, *texts]), Dialect())
        matrix = table.numbers(numbers, self.encoding.dates)
        bad = np.isinf(matrix) if self.missing == "fill" else ~np.isfinite(matrix)
        if bad.any():
            row, place = np.argwhere(bad)[0]
            raise InputError(
                f"Column {numbers[place]!r} holds {matrix[row, place]} at index {row}; "
                "fill it or leave the row out."
            )
        cells = dict(zip(texts, map(partial(self._categories, table), texts), strict=True))
        return Rows(matrix, cells)

    def _categories(self, table: FrameTable, name: str) -> np.ndarray:
        cells, values = table.text(name), self.encoding.categories[name]
        messages = [unseen_message(name, cells, values)]
        as_text = "Read the column as text: dtype=str, keep_default_na=False in pandas."
        if table.columns[name].dtype.kind in "fiu" and (twins := shared_meanings(values)):
            for cell in (cell for cell in set(cells) if meaning(cell) in twins):
                alike = listing(value for value in values if meaning(value) == meaning(cell))
                raise InputError(f"Column {name!r} holds {cell}, which could be {alike}. {as_text}")
        if (empty := cells == "").any():
            lost = sorted(LOST_TO_PANDAS.intersection(values))
            if len(lost) == 1:
                cells[empty] = lost[0]
            elif lost:
                messages.append(
                    f"Column {name!r}: an empty cell could be {listing(lost)}. {as_text}"
                )
            elif self.missing != "fill":
                messages.append(f"Column {name!r} has empty cells, which add nothing to the score.")
        for message in filter(None, messages):
            warnings.warn(message, stacklevel=4)
        return cells

    def scores(self, rows: Rows) -> np.ndarray:
        return self.encoding(rows) @ np.asarray(self.model.w).T + np.asarray(self.model.b)

    def in_file_units(self) -> Linear:
        """The model of the numeric columns as the file has them, and of the 0/1 columns."""
        w: Any = np.array(self.model.w, float)
        count = len(self.encoding.numbers)
        w[..., :count] /= self.encoding.scale
        return Linear(w, self.model.b - w[..., :count] @ self.encoding.shift)

    def require_probabilities(self) -> None:
        if self.link is None:
            raise InputError("This model gives no probabilities; sweep with --model logistic.")

    def to_probabilities(self, scores: np.ndarray) -> np.ndarray:
        from scipy.special import softmax  # It is slow to import.

        self.require_probabilities()
        by_class = scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])
        return softmax(by_class, axis=1)

    def choose(self, scores: np.ndarray) -> np.ndarray:
        """Values, or indices into `classes`."""
        if self.classes is None:
            return scores
        return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        chosen = self.choose(scores)
        return chosen if self.classes is None else np.array(self.classes, object)[chosen]


def _select(columns: Any, names: list[str]) -> dict[str, Any]:
    """The columns by the model's names, matched as the command matches them."""
    keys = {name: name for name in names if name in columns}
    if len(keys) < len(names):
        given = getattr(columns, "columns", columns)
        alike = by_plain_name(key for key in given if isinstance(key, str) and key not in keys)
        for name in set(names).difference(keys):
            if len(others := alike.get(plain(name), [])) == 1:
                keys[name] = others[0]
    if absent := [name for name in names if name not in keys]:
        raise InputError(f"columns lacks {listing(absent)}, which the model needs.")
    return {name: columns[key] for name, key in keys.items()}
