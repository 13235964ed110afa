"""Batches of small fits inside a larger model: forward and backward, beside qpax and autodiff."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from benchmarks.contest import Case, Contestant
from benchmarks.data import Library
from jaxlin import ridge, svm

SHAPES = (256, 50, 64), (64, 25, 1600)
Head = Callable[[Array, Array], Array]


def tasks(count: int, rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Two overlapping Gaussian classes in each task, with rows of about unit length."""
    rng = np.random.default_rng(0)
    y = np.tile(np.resize([1, -1], rows), (count, 1))
    X = rng.normal(size=(count, rows, features)) + 0.1 * y[..., None] * rng.normal(
        size=(count, 1, features)
    )
    return (X / np.sqrt(features)).astype(np.float32), y.astype(np.float32)


def svm_head(X: Array, y: Array) -> Array:
    return svm.fit(X, y, len(y)).model.w


def qpax_head(X: Array, y: Array) -> Array:
    import qpax

    signed, ones, eye = X * y[:, None], jnp.ones(len(y)), jnp.eye(len(y))
    box = jnp.concatenate([-eye, eye]), jnp.concatenate([0 * ones, ones])
    return qpax.solve_qp_primal(signed @ signed.T, -ones, y[None], jnp.zeros(1), *box) @ signed


def ridge_head(X: Array, y: Array) -> Array:
    return ridge.fit(X, y, 1.0).model.w


def cholesky_head(X: Array, y: Array) -> Array:
    X, y = X - X.mean(axis=0), y - y.mean()
    return cho_solve(cho_factor(X @ X.T + jnp.eye(len(y))), y) @ X


def _loss(head: Head, X: Array, y: Array) -> Array:
    return jnp.sum(jnp.sin(jax.vmap(head)(X, y)))


def timed(head: Head, *, backward: bool = True) -> Contestant:
    loss = partial(_loss, head)
    compiled = jax.jit(jax.value_and_grad(loss) if backward else loss)
    return lambda X, y: partial(compiled, jnp.asarray(X), jnp.asarray(y))


def _backward_alone(X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    loss, pull_back = jax.jit(lambda X, y: jax.vjp(lambda X: _loss(svm_head, X, y), X))(X, y)
    return partial(jax.jit(lambda pull_back, seed: pull_back(seed)[0]), pull_back, loss)


def _error(library: Library, head: Head, result: Any, X: np.ndarray, y: np.ndarray) -> str:
    def in_float64() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(timed(head)(X.astype(float), y.astype(float))()[1])

    if not isinstance(result, tuple):
        return ""
    exact = library.remember(f"{head.__name__} {X.shape}", in_float64)
    errors = np.divide(*(np.linalg.norm(part, axis=(1, 2)) for part in (result[1] - exact, exact)))
    # A task can lie within rounding of a kink, where the gradient jumps.
    return f"gradient within {np.quantile(errors, 0.99):.0e} of float64's in 99% of tasks"


def _passes() -> dict[str, Contestant]:
    forward = timed(svm_head, backward=False)
    return {"jaxlin, forward only": forward, "jaxlin, backward only": _backward_alone}


def gradients(library: Library) -> Iterator[Case]:
    for shape in SHAPES:
        title, load = "heads, jit, {} tasks of {}×{}".format(*shape), partial(tasks, *shape)
        contestants = {"jaxlin": timed(svm_head), **_passes(), "qpax": timed(qpax_head)}
        yield Case(f"SVM {title}", load, contestants, partial(_error, library, svm_head))
        contestants = {"jaxlin": timed(ridge_head), "autodiff of Cholesky": timed(cholesky_head)}
        yield Case(f"ridge {title}", load, contestants, partial(_error, library, ridge_head))


def cases(library: Library) -> Iterator[Case]:
    yield from gradients(library)
    yield Case("SVM heads, jit, 1 task of 50000×100", partial(tasks, 1, 50000, 100), _passes())
