"""Standard errors beside statsmodels'."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Case, on_best_threads
from benchmarks.data import Library
from benchmarks.inputs import Generated
from jaxlin import ridge

CLUSTERS = 1000


def _labels(rows: int) -> np.ndarray:
    return np.random.default_rng(0).integers(CLUSTERS, size=rows)


def _ours(kind: str, X: np.ndarray, y: np.ndarray) -> Any:
    options = {"clusters": _labels(len(y))} if kind == "clustered" else {"errors": kind}
    return lambda: ridge.infer(X, y, **options).standard_error.flat


def _statsmodels(kind: str, method: str, X: np.ndarray, y: np.ndarray) -> Any:
    from statsmodels.regression.linear_model import OLS

    design = np.c_[X, np.ones(len(X))]
    options = {"cov_type": {"classical": "nonrobust", "clustered": "cluster"}.get(kind, kind)}
    if kind == "clustered":
        options["cov_kwds"] = {"groups": _labels(len(y))}
    return lambda: OLS(y, design, hasconst=True).fit(method, use_t=True, **options).bse


def _case(library: Library, kind: str, source: Generated) -> Case:
    title = f"ridge.infer {kind}, {source}"

    def judge(errors: Any, X: np.ndarray, y: np.ndarray) -> str:
        expected = library.remember(title, lambda: _statsmodels(kind, "pinv", X, y)())
        return f"errors within {abs(np.asarray(errors) / expected - 1).max():.0e}"

    contestants = {"jaxlin": partial(_ours, kind)} | {
        f"statsmodels {method}": on_best_threads(partial(_statsmodels, kind, method))
        for method in ("pinv", "qr")
    }
    return Case(title, source, contestants, judge)


def cases(library: Library) -> Iterator[Case]:
    for rows, columns in (20_000, 10), (1_000_000, 50):
        for kind in "classical", "HC3", "clustered":
            yield _case(library, kind, Generated(rows, columns, "float64", real_targets=1))
