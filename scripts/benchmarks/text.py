"""Sparse text data beside scikit-learn, and a generated problem with a million columns."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from benchmarks.contest import Case
from benchmarks.data import Library
from benchmarks.inputs import signs
from jaxlin import Fit, ridge, svm

GRID = np.logspace(-3, 2, 16)


def generated(rows: int) -> tuple[Any, np.ndarray]:
    """Rows of unit length with 100 entries among a million columns, and noisy linear labels."""
    rng, columns = np.random.default_rng(0), 1_000_000
    entries = (
        rng.random(100 * rows, np.float32),
        rng.integers(columns, size=100 * rows, dtype=np.int32),
    )
    X = normalize(sparse.csr_matrix((*entries, 100 * np.arange(rows + 1)), (rows, columns)))
    return X, np.sign(X @ rng.normal(size=columns) + 0.5 * rng.normal(size=rows))


def _svm_note(result: Any, X: Any, y: np.ndarray) -> str:
    if isinstance(result, Fit):
        return f"gap {result.gap.max():.1e}, {result.converged.sum()}/{result.gap.size} converged"
    return ""


def _ridge_note(result: Any, X: Any, y: np.ndarray) -> str:
    w = result.model.w[0] if isinstance(result, Fit) else result[0].coef_
    exact = Ridge(GRID[0], tol=1e-10).fit(X.astype(float), y).coef_
    return f"w at the least alpha within {np.linalg.norm(w - exact) / np.linalg.norm(exact):.0e}"


def cases(library: Library) -> Iterator[Case]:
    def news(binary: bool) -> tuple[Any, np.ndarray]:
        counts, labels = load_svmlight_file(library.folder / "libsvm/news20.gz")
        X = TfidfTransformer().fit_transform(counts).astype(np.float32)
        return X, np.where(labels <= 10, 1.0, -1.0) if binary else labels.astype(int) - 1

    def ours(X: Any, y: np.ndarray) -> Any:
        return partial(svm.fit, X, signs(y), len(y) * GRID)

    def liblinear(X: Any, y: np.ndarray) -> Any:
        rows = X.astype(float)
        return lambda: [LinearSVC(C=c, loss="hinge").fit(rows, y).n_iter_ for c in GRID]

    contestants = {"jaxlin fit": ours, "LinearSVC": liblinear}
    yield Case("news20, two classes", partial(news, True), contestants, _svm_note)
    yield Case("news20, 20 classes", partial(news, False), contestants, _svm_note)
    contestants = {
        "jaxlin fit": lambda X, y: partial(ridge.fit, X, y, GRID),
        "Ridge": lambda X, y: lambda: [Ridge(alpha).fit(X, y) for alpha in GRID],
    }
    yield Case("news20, ridge", partial(news, True), contestants, _ridge_note)
    for rows in 50_000, 200_000:
        yield Case(
            f"generated, {rows} rows", partial(generated, rows), {"jaxlin fit": ours}, _svm_note
        )
