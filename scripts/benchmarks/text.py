"""Sparse text and badly scaled sparse data beside LIBLINEAR and Ridge, and how time grows."""

import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import jaxlin
from benchmarks.contest import Case
from benchmarks.data import Library
from benchmarks.inputs import signs
from benchmarks.verbs import failures, lanes
from jaxlin import Linear, losses, ridge

GRID = np.logspace(-3, 2, 16)
Rows = tuple[Any, np.ndarray]
# jaxlin's loss, LIBLINEAR's estimator, and the loss of a margin.
LOSSES = {
    "hinge": (losses.hinge, partial(LinearSVC, loss="hinge"), lambda m: np.maximum(1 - m, 0)),
    "squared hinge": (losses.squared_hinge, LinearSVC, lambda m: np.maximum(1 - m, 0) ** 2),
    "logistic": (
        losses.logistic,
        partial(LogisticRegression, solver="liblinear"),
        lambda m: np.logaddexp(0, -m),
    ),
}


def _labelled(X: Any, features: Any, rng: np.random.Generator) -> Rows:
    """With noisy labels that are linear in `features`."""
    scores = features @ rng.normal(size=features.shape[1])
    noisy = scores - np.median(scores) + 0.5 * scores.std() * rng.normal(size=len(scores))
    return sparse.csr_matrix(X, dtype=np.float32), np.sign(noisy)


def _zipf_counts(rows: int, columns: int, counts: np.ndarray, rng: np.random.Generator) -> Any:
    chance = 1 / np.arange(1, columns + 1)
    places = rng.choice(columns, len(counts), p=chance / chance.sum())
    X = sparse.csr_matrix((counts, places, np.arange(rows + 1) * (len(counts) // rows)))
    X.sum_duplicates()
    X.resize(rows, columns)
    return X


def zipf(rows: int) -> Rows:
    rng = np.random.default_rng(0)
    X = normalize(_zipf_counts(rows, 200_000, np.ones(60 * rows), rng))
    return _labelled(X, X, rng)


def pareto() -> Rows:
    rng = np.random.default_rng(0)
    X = _zipf_counts(20_000, 3000, np.ceil(rng.pareto(1.2, 600_000)), rng)
    return _labelled(X, X.sign(), rng)


def one_hot() -> Rows:
    """Twenty fields of 150 levels, a year and an income."""
    rng, rows = np.random.default_rng(0), 20_000
    places = (rng.integers(150, size=(rows, 20)) + 150 * np.arange(20)).ravel()
    fields = sparse.csr_matrix((np.ones(len(places)), places, 20 * np.arange(rows + 1)))
    numbers = np.c_[rng.integers(1990, 2025, rows), np.round(rng.lognormal(10.5, 0.7, rows))]
    features = sparse.hstack([fields, 2 * numbers / numbers.std(axis=0)])
    return _labelled(sparse.hstack([fields, numbers]), features, rng)


def reuters(library: Library) -> Rows:
    X, labels = load_svmlight_file(library.folder / "libsvm/reuters.trn.bz2", dtype=np.float32)
    return X, np.where(labels == labels.max(), 1.0, -1.0)


def reviews(library: Library, words: int) -> Rows:
    with tarfile.open(library.folder / "text/review_polarity.tar.gz") as archive:
        files = [file for file in archive if file.name.split("/")[-2:-1] in (["pos"], ["neg"])]
        texts = [archive.extractfile(file).read().decode("latin-1") for file in files]
    X = TfidfVectorizer(ngram_range=(1, words), dtype=np.float32).fit_transform(texts)
    X.sort_indices()
    return X, np.array([1.0 if "pos/" in file.name else -1.0 for file in files])


def news(library: Library, *, counts: bool = False, binary: bool = True) -> Rows:
    X, labels = load_svmlight_file(library.folder / "libsvm/news20.gz", dtype=np.float32)
    X = X if counts else TfidfTransformer().fit_transform(X)
    return X, np.where(labels <= 10, 1.0, -1.0) if binary else labels.astype(int) - 1


def _looping(make: Callable[[float], Any], grid: np.ndarray, X: Any, y: np.ndarray) -> Any:
    rows = X.astype(float)
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)

    def sweep() -> Linear:
        fits = [make(strength).fit(rows, y) for strength in grid]
        return Linear(*(np.array([getattr(f, a) for f in fits]) for a in ("coef_", "intercept_")))

    return sweep


def classifier_case(
    library: Library, name: str, load: Callable[[], Rows], loss: str, grid: np.ndarray, group: str
) -> Case:
    ours, theirs, formula = LOSSES[loss]
    title = f"{name}, {loss}"

    def objectives(result: Any, X: Any, y: np.ndarray) -> np.ndarray:
        w, b = lanes(result, grid, X.shape[1])
        scores = (X @ w.reshape(b.size, -1).T).reshape(-1, *b.shape) + b
        total = formula(signs(y).reshape(len(y), 1, -1) * scores).sum(axis=0)
        return (w**2).sum(axis=-1) / 2 + grid[:, None] * total

    def fitting(X: Any, y: np.ndarray) -> Any:
        return partial(jaxlin.fit, ours, X, signs(y), len(y) * grid)

    def judge(result: Any, X: Any, y: np.ndarray) -> str:
        """From the lower bound that jaxlin's duals give."""

        def bound() -> np.ndarray:
            fit = result if isinstance(result, jaxlin.Fit) else fitting(X, y)()
            return objectives(fit, X, y) * (1 - np.reshape(np.asarray(fit.gap), (len(grid), -1)))

        excess = 1 - library.remember(title, bound) / objectives(result, X, y)
        return f"within {excess.max():.0e} of the optimum{failures(result)}"

    peer = partial(_looping, lambda C: theirs(C=C), grid)
    data = partial(library.remember, name, load)
    return Case(title, data, {"jaxlin": fitting, "LIBLINEAR": peer}, judge, group, warm=False)


def ridge_case(library: Library, name: str, load: Callable[[], Rows]) -> Case:
    def judge(result: Any, X: Any, y: np.ndarray) -> str:
        exact = library.remember(
            f"ridge on {name}", lambda: Ridge(GRID[0], tol=1e-9).fit(X.astype(float), y).coef_
        )
        error = np.linalg.norm(lanes(result, GRID, X.shape[1])[0][0, 0] - exact)
        return f"w at the least alpha within {error / np.linalg.norm(exact):.0e}{failures(result)}"

    contestants = {
        "jaxlin": lambda X, y: partial(ridge.fit, X, y, GRID),
        "Ridge": partial(_looping, Ridge, GRID),
    }
    data = partial(library.remember, name, load)
    return Case(f"{name}, ridge", data, contestants, judge, "text, ridge", warm=False)


def cases(library: Library) -> Iterator[Case]:
    texts = {
        "reuters": partial(reuters, library),
        "reviews": partial(reviews, library, 1),
        "reviews with pairs": partial(reviews, library, 2),
        "news20": partial(news, library),
        "news20 counts": partial(news, library, counts=True),
        "Zipf 20000×200000": partial(zipf, 20_000),
    }
    for name, load in texts.items():
        for loss in LOSSES:
            yield classifier_case(library, name, load, loss, GRID, f"text, {loss}")
        # On raw counts either side's sweep takes minutes.
        if name != "news20 counts":
            yield ridge_case(library, name, load)
    others = {
        "news20, 20 classes": (partial(news, library, binary=False), GRID),
        "Zipf 200000×200000": (partial(zipf, 200_000), GRID),
        "Pareto counts, one C": (pareto, np.ones(1)),
        "one-hot with year and income, one C": (one_hot, np.ones(1)),
    }
    for name, (load, grid) in others.items():
        yield classifier_case(library, name, load, "hinge", grid, "")
