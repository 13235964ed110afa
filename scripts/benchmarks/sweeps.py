"""SVM sweeps over C, beside LinearSVC, ReHLine, Snap ML and plain Adam."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from benchmarks.contest import Case, Contestant
from benchmarks.data import Library
from jaxlin import Fit, Linear, Status, svm

SMALL = "heart_scale", "german.numer", "australian", "svmguide1"
LARGE = "phishing", "mushrooms", "a9a", "ijcnn1.t", "w8a", "fashion"
# In scikit-learn's units, C / n.
GRID = np.logspace(-4, 1, 16)
ADAM_STEPS = 300


def ours(verb: Callable[..., Fit], grid: np.ndarray, loss: str = "hinge") -> Contestant:
    return lambda X, y: lambda: verb(X, y, len(y) * grid, loss=loss)


def _peer(
    fit_one: Callable[..., Any], variants: Callable[[np.ndarray], list[Any]], grid: np.ndarray
) -> Contestant:
    """A loop over the grid, on whichever input format and thread count is quickest in a trial."""

    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], Linear]:
        def seconds(variant: tuple[Any, ...]) -> float:
            start = time.perf_counter()
            fit_one(np.median(grid), y, *variant)
            return time.perf_counter() - start

        best = min(variants(X), key=seconds)

        def sweep() -> Linear:
            fits = [fit_one(c, y, *best) for c in grid]
            return Linear(
                np.array([np.ravel(f.coef_) for f in fits]), np.ravel([f.intercept_ for f in fits])
            )

        return sweep

    return prepare


def peers(grid: np.ndarray, loss: str) -> dict[str, Contestant]:
    def liblinear(c: float, y: np.ndarray, X: Any) -> Any:
        return LinearSVC(C=c, loss=loss).fit(X, y)

    def rehline(c: float, y: np.ndarray, X: Any) -> Any:
        from rehline import plq_Ridge_Classifier

        return plq_Ridge_Classifier({"name": "svm" if loss == "hinge" else "squared svm"}, C=c).fit(
            X, y
        )

    def snap(c: float, y: np.ndarray, X: Any, jobs: int) -> Any:
        from snapml import SupportVectorMachine

        return SupportVectorMachine(
            loss=loss, regularizer=1 / c, fit_intercept=True, n_jobs=jobs
        ).fit(X, y)

    def threads(X: np.ndarray) -> list[Any]:
        return [(form, jobs) for form in (X, sparse.csr_matrix(X)) for jobs in (1, os.cpu_count())]

    return {
        "LinearSVC": _peer(liblinear, lambda X: [(sparse.csr_matrix(X, dtype=float),)], grid),
        "ReHLine": _peer(rehline, lambda X: [(X.astype(float),)], grid),
        "Snap ML": _peer(snap, threads, grid),
    }


@jax.jit
def plain_adam(X: jax.Array, y: jax.Array, grid: jax.Array) -> Linear:
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, ADAM_STEPS))

    def lane(C: jax.Array) -> Linear:
        def objective(model: Linear) -> jax.Array:
            return model.w @ model.w / 2 + C * jnp.mean(
                jax.nn.relu(1 - y * (X @ model.w + model.b))
            )

        def step(_: int, carry: Any) -> Any:
            updates, state = optimizer.update(jax.grad(objective)(carry[0]), carry[1])
            return optax.apply_updates(carry[0], updates), state

        zero = Linear(jnp.zeros(X.shape[1]), jnp.zeros(()))
        return jax.lax.fori_loop(0, ADAM_STEPS, step, (zero, optimizer.init(zero)))[0]

    return jax.vmap(lane)(grid)


def _objectives(
    model: Linear, X: np.ndarray, y: np.ndarray, grid: np.ndarray, loss: str
) -> np.ndarray:
    w, b = np.asarray(model.w, float), np.asarray(model.b, float)
    slack = np.maximum(0, 1 - y[:, None] * (X @ w.T + b)) ** (1 if loss == "hinge" else 2)
    return (w**2).sum(axis=1) / 2 + grid * slack.sum(axis=0)


def _dual_values(fit: Fit, X: np.ndarray, y: np.ndarray, grid: np.ndarray, loss: str) -> np.ndarray:
    alpha = np.asarray(fit.dual, float)
    conjugate = 0 if loss == "hinge" else (alpha**2).sum(axis=1) / (4 * grid)
    return alpha.sum(axis=1) - (((alpha * y) @ X) ** 2).sum(axis=1) / 2 - conjugate


def _distance(
    optima: Callable[[], np.ndarray] | None,
    grid: np.ndarray,
    loss: str,
    result: Any,
    X: np.ndarray,
    y: np.ndarray,
) -> str:
    """The worst lane's distance from known optima, or else from a dual bound checked in NumPy."""
    lower = (
        optima()
        if optima
        else _dual_values(svm.fit(X, y, len(y) * grid, loss=loss), X, y, grid, loss)
    )
    is_fit = isinstance(result, Fit)
    excess = 1 - lower / _objectives(result.model if is_fit else result, X, y, grid, loss)
    note = f"{excess.max():.1e} above the optimum"
    if is_fit:
        note += f", gap {result.gap.max():.1e}, {result.converged.sum()}/{len(grid)} converged"
        note += "" if (excess <= result.gap + 1e-7).all() or not optima else ", A GAP IS TOO SMALL"
    return note


def _case(library: Library, name: str, title: str, grid: np.ndarray, loss: str) -> Case:
    contestants = {"jaxlin fit": ours(svm.fit, grid, loss), **peers(grid, loss)}
    known = partial(library.optima, name) if grid is GRID and loss == "hinge" else None
    if known:
        contestants["jaxlin train"] = ours(svm.train, grid)
        contestants["vmapped Adam"] = lambda X, y: lambda: plain_adam(X, y, len(y) * grid)
    return Case(
        f"{name}, {title}",
        partial(library.binary, name),
        contestants,
        partial(_distance, known, grid, loss),
    )


def hinge(library: Library) -> Iterator[Case]:
    return (_case(library, name, "hinge sweep", GRID, "hinge") for name in SMALL + LARGE)


def squared_hinge(library: Library) -> Iterator[Case]:
    return (_case(library, name, "squared sweep", GRID, "squared_hinge") for name in LARGE)


def single_fits(library: Library) -> Iterator[Case]:
    for name in "heart_scale", "a9a", "ijcnn1.t", "fashion":
        for loss in "hinge", "squared_hinge":
            yield _case(library, name, f"one {loss}", np.ones(1), loss)


def grid_search(loss: str) -> Contestant:
    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
        rows, search = (
            sparse.csr_matrix(X, dtype=float),
            GridSearchCV(LinearSVC(loss=loss), {"C": GRID}, n_jobs=2),
        )
        return lambda: search.fit(rows, y).best_score_

    return prepare


def cross_validation(library: Library) -> Iterator[Case]:
    for loss in "hinge", "squared_hinge":

        def validate(X: np.ndarray, y: np.ndarray, loss: str = loss) -> Callable[[], Any]:
            def call() -> Any:
                cv = jax.block_until_ready(svm.cross_validate(X, y, len(y) * GRID, loss=loss))
                return np.max(cv.scores)

            return call

        contestants = {"jaxlin cross_validate": validate, "GridSearchCV": grid_search(loss)}
        yield Case(
            f"a9a, 5 folds, {loss}",
            partial(library.binary, "a9a"),
            contestants,
            lambda best, *_: f"accuracy {best:.4f}",
        )


def certificates(library: Library) -> Iterator[Case]:
    """Seven decades of C in both float types, with the gap recomputed in NumPy float64."""
    grid = np.logspace(-4, 3, 8)

    def solve(dtype: str, X: np.ndarray, y: np.ndarray) -> Fit:
        with jax.enable_x64(dtype == "float64"):
            return jax.device_get(svm.fit(X.astype(dtype, copy=False), y, len(y) * grid))

    def judge(fit: Fit, X: np.ndarray, y: np.ndarray) -> str:
        gap = 1 - _dual_values(fit, X, y, grid, "hinge") / _objectives(
            fit.model, X, y, grid, "hinge"
        )
        w = solve("float64", X, y).model.w
        error = np.linalg.norm(fit.model.w - w, axis=1) / np.linalg.norm(w, axis=1)
        failures = [
            f"{Status(s).name} at {c:g}" for s, c in zip(fit.status, grid, strict=True) if s
        ]
        note = f"NumPy gap {gap[fit.converged].max():.0e}, w within {error.max():.2%} of float64's"
        return ", ".join([note, *failures])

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
