"""SVM fits, sweeps over C and searches. Grids are in scikit-learn's units, C / n."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.contest import Case, Contestant
from benchmarks.data import Library
from benchmarks.inputs import ONE, SEARCH_GRID, Generated, Public, Source, signs
from benchmarks.svm_peers import grid_search, peers, plain_adam
from benchmarks.verbs import best_score, failures, group_of, lanes, through, title_of
from jaxlin import Fit, Status, estimators, svm

SMALL = "heart_scale", "german.numer", "australian", "svmguide1"
LARGE = "phishing", "mushrooms", "a9a", "ijcnn1.t", "w8a", "fashion"
GRID = np.logspace(-4, 1, 16)
SQUARED = "squared_hinge"


def ours(
    verb: Callable[..., Any], grid: np.ndarray, loss: str = "hinge", interface: str = "eager"
) -> Contestant:
    return lambda X, y: through(interface, partial(verb, loss=loss), X, signs(y), len(y) * grid)


def objectives(result: Any, X: Any, y: np.ndarray, grid: np.ndarray, loss: str) -> np.ndarray:
    w, b = lanes(result, grid, X.shape[1])
    scores = (X @ w.reshape(b.size, -1).T).reshape(-1, *b.shape) + b
    slack = np.maximum(0, 1 - signs(y).reshape(len(y), 1, -1) * scores)
    total = (slack if loss == "hinge" else slack**2).sum(axis=0)
    return (w**2).sum(axis=-1) / 2 + grid[:, None] * total


def dual_values(fit: Fit, X: Any, y: np.ndarray, grid: np.ndarray, loss: str) -> np.ndarray:
    alpha = np.asarray(fit.dual, float).reshape(len(grid), -1, len(y))
    pull = (alpha * signs(y).T).reshape(-1, len(y)) @ X
    conjugate = 0 if loss == "hinge" else (alpha**2).sum(axis=-1) / (4 * grid[:, None])
    return alpha.sum(axis=-1) - (pull**2).sum(axis=-1).reshape(len(grid), -1) / 2 - conjugate


def distance(
    library: Library, key: str, grid: np.ndarray, loss: str, result: Any, X: Any, y: np.ndarray
) -> str:
    """The worst lane's distance from known optima, or else from a dual bound checked in NumPy."""

    def bound() -> np.ndarray:
        fit = result if isinstance(result, Fit) else svm.fit(X, signs(y), len(y) * grid, loss=loss)
        return dual_values(fit, X, y, grid, loss)

    known = key in SMALL + LARGE
    lower = library.optima(key)[:, None] if known else library.remember(key, bound)
    excess = 1 - lower / objectives(result, X, y, grid, loss)
    note = f"within {excess.max():.0e} of the optimum{failures(result)}"
    if known and isinstance(result, Fit) and (excess[:, 0] > np.asarray(result.gap) + 1e-7).any():
        note += ", A GAP IS TOO SMALL"
    return note


def svm_case(
    library: Library,
    source: Source,
    grid: np.ndarray = GRID,
    loss: str = "hinge",
    *,
    verb: str = "fit",
    interface: str = "eager",
) -> Case:
    title = title_of(f"svm.{verb}{'' if loss == 'hinge' else ' squared'}", grid, interface, source)
    name = getattr(source, "name", "")
    contestants = {
        "jaxlin": (lambda X, y: partial(estimators.LinearSVC(C=grid[0], loss=loss).fit, X, y))
        if interface == "estimator"
        else ours(getattr(svm, verb), grid, loss, interface),
        **peers(grid, loss),
    }
    # ReHLine takes only dense rows in two classes. On fashion, hinge fits take these two minutes.
    if getattr(source, "entries_a_row", 0) or getattr(source, "classes", 2) > 2:
        del contestants["ReHLine"]
    if name == "fashion" and loss == "hinge":
        del contestants["LinearSVC"], contestants["ReHLine"]
    known = name in SMALL + LARGE and grid is GRID and loss == "hinge"
    judge = partial(distance, library, name if known else title, grid, loss)
    group = group_of("SVM", grid, interface, source) if verb == "fit" else ""
    return Case(title, source, contestants, judge, group, race=True)


def svm_search(
    interface: str, source: Source, loss: str = "hinge", grid: np.ndarray = SEARCH_GRID
) -> Case:
    contestants = {
        "jaxlin": (lambda X, y: partial(estimators.LinearSVCCV(grid, loss=loss).fit, X, y))
        if interface == "estimator"
        else ours(svm.cross_validate, grid, loss, interface),
        "GridSearchCV": grid_search(grid, loss),
    }
    title = f"svm.cross_validate{'' if loss == 'hinge' else ' squared'}, {interface}, {source}"
    return Case(title, source, contestants, best_score)


def hinge(library: Library, *, with_training: bool = True) -> Iterator[Case]:
    for name in SMALL + LARGE:
        case = svm_case(library, Public(library, name))
        if with_training:
            case.contestants["jaxlin train"] = ours(svm.train, GRID)
            case.contestants["vmapped Adam"] = lambda X, y: partial(plain_adam, X, y, len(y) * GRID)
        yield case


def squared_hinge(library: Library) -> Iterator[Case]:
    return (svm_case(library, Public(library, name), GRID, SQUARED) for name in LARGE)


def single_fits(library: Library) -> Iterator[Case]:
    public = partial(Public, library)
    for source in public("heart_scale"), public("a9a"), public("ijcnn1.t"), public("w8a"):
        for loss in "hinge", SQUARED:
            yield svm_case(library, source, ONE, loss)
    yield svm_case(library, Generated(100000, 50), ONE)
    yield svm_case(library, public("fashion"), ONE)


def cross_validation(library: Library) -> Iterator[Case]:
    return (svm_search("eager", Public(library, "a9a"), loss, GRID) for loss in ("hinge", SQUARED))


def certificates(library: Library) -> Iterator[Case]:
    """Seven decades of C in both float types, with the gap recomputed in NumPy float64."""
    grid = np.logspace(-4, 3, 8)

    def solve(dtype: str, X: np.ndarray, y: np.ndarray) -> Fit:
        with jax.enable_x64(dtype == "float64"):
            return jax.device_get(svm.fit(X.astype(dtype, copy=False), y, len(y) * grid))

    def judge(fit: Fit, X: np.ndarray, y: np.ndarray) -> str:
        lower = dual_values(fit, X, y, grid, "hinge")
        gap = 1 - lower / objectives(fit, X, y, grid, "hinge")
        w = solve("float64", X, y).model.w
        error = np.linalg.norm(fit.model.w - w, axis=1) / np.linalg.norm(w, axis=1)
        failed = [f"{Status(s).name} at {c:g}" for s, c in zip(fit.status, grid, strict=True) if s]
        note = f"NumPy gap {gap[fit.converged].max():.0e}, w within {error.max():.2%} of float64's"
        return ", ".join([note, *failed])

    contestants = {
        f"jaxlin {dtype}": lambda X, y, dtype=dtype: partial(solve, dtype, X, y)
        for dtype in ("float32", "float64")
    }
    for name in *SMALL, "breast-cancer", "colon", "dna.scale", "letter.scale", *LARGE[:-1]:
        yield Case(f"{name}, C/n to 1e3", partial(library.binary, name), contestants, judge)


def scaling(library: Library) -> Iterator[Case]:
    def judge(fit: Fit, *_: np.ndarray) -> str:
        return f"{fit.converged.sum()}/{fit.gap.size} converged"

    many = {"jaxlin fit": ours(svm.fit, np.logspace(-4, 1, 160))}
    yield Case("fashion, 160 values of C", partial(library.binary, "fashion"), many, judge)
    for name, rows in ("fashion", 6000), ("ijcnn1.t", 9170):
        for count in rows, 10 * rows:

            def load(name: str = name, count: int = count) -> tuple[np.ndarray, ...]:
                return tuple(part[:count] for part in library.binary(name))

            yield Case(f"{name}, {count} rows", load, {"jaxlin fit": ours(svm.fit, GRID)}, judge)
