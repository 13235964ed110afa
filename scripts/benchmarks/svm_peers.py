"""LinearSVC, ReHLine, Snap ML and plain Adam, each looping over a grid in scikit-learn's units."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.contest import THREADS, Contestant, Variants
from jaxlin import Linear

ADAM_STEPS = 300
FORMATS = {
    "CSR": sparse.csr_matrix,
    "dense": lambda X: X,
    "float64 CSR": partial(sparse.csr_matrix, dtype=float),
    "float64": lambda X: X.astype(float),
}
# From a loss and a thread count to a function from C to an estimator. Imports are not timed.
Maker = Callable[[str, int], Callable[[float], Any]]


def _snap(loss: str, threads: int) -> Callable[[float], Any]:
    from snapml import SupportVectorMachine

    options = {"loss": loss, "fit_intercept": True, "n_jobs": threads}
    return lambda C: SupportVectorMachine(regularizer=1 / C, **options)


def _liblinear(loss: str, _: int) -> Callable[[float], Any]:
    return lambda C: LinearSVC(C=C, loss=loss)


def _rehline(loss: str, _: int) -> Callable[[float], Any]:
    from rehline import plq_Ridge_Classifier

    return lambda C: plq_Ridge_Classifier(
        {"name": "svm" if loss == "hinge" else "squared svm"}, C=C
    )


def _looping(make: Maker, loss: str, form: str, threads: int, grid: np.ndarray) -> Contestant:
    def prepare(X: Any, y: np.ndarray) -> Callable[[], Linear]:
        estimator, rows = make(loss, threads), FORMATS[form](X)
        threadpool_limits(threads)

        def sweep() -> Linear:
            fits = [estimator(C).fit(rows, y) for C in grid]
            w = np.reshape([fit.coef_ for fit in fits], (-1, X.shape[1]))
            return Linear(w, np.ravel([fit.intercept_ for fit in fits]))

        return sweep

    return prepare


def variants_of(
    make: Maker, loss: str, grid: np.ndarray, forms: tuple[str, ...], threads: list[int]
) -> Variants:
    calls, trials = (
        {
            f"{form}, {count} threads": _looping(make, loss, form, count, strengths)
            for form in forms
            for count in threads
        }
        for strengths in (grid, np.median(grid, keepdims=True))
    )
    return Variants(calls, trials)


def peers(grid: np.ndarray, loss: str) -> dict[str, Variants]:
    """The usually quickest comes first, so that the others can be stopped early."""
    return {
        "Snap ML": variants_of(_snap, loss, grid, ("dense", "CSR"), THREADS),
        "LinearSVC": variants_of(_liblinear, loss, grid, ("float64 CSR", "float64"), [1]),
        "ReHLine": variants_of(_rehline, loss, grid, ("float64",), [1]),
    }


def grid_search(grid: np.ndarray, loss: str) -> Variants:
    def prepare(jobs: int, X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
        search = GridSearchCV(LinearSVC(loss=loss), {"C": grid}, n_jobs=jobs)
        return partial(search.fit, FORMATS["float64 CSR"](X), y)

    return Variants({f"{jobs} jobs": partial(prepare, jobs) for jobs in THREADS})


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
