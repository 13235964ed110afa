"""Batches of Crammer–Singer heads, as MetaOptNet trains through: forward and backward."""

from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.contest import Case
from benchmarks.data import Library
from benchmarks.heads import _error, timed
from jaxlin import svm

WAYS, SHOTS, EPISODES = 5, 5, 64
# MetaOptNet's weight on each row's loss.
COST = 0.1


def episodes(features: int) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping Gaussian classes, with rows of about length 3."""
    rng, labels = np.random.default_rng(0), np.arange(WAYS * SHOTS) % WAYS
    X = rng.normal(size=(EPISODES, len(labels), features))
    X += 0.5 * rng.normal(size=(EPISODES, WAYS, features))[:, labels]
    Y = np.tile(2 * np.eye(WAYS)[labels] - 1, (EPISODES, 1, 1))
    return (3 * X / np.sqrt(features)).astype(np.float32), Y.astype(np.float32)


def joint_head(X: Array, Y: Array) -> Array:
    """The first class's `w`, as all of them add up to zero."""
    return svm.fit(X, Y, COST * len(Y), loss="crammer_singer", fit_intercept=False).model.w[0]


def qpax_head(X: Array, Y: Array) -> Array:
    """The dual, which has one unknown for each row and class."""
    import qpax

    own, rows = (Y.ravel() + 1) / 2, jnp.eye(len(Y))
    sums = jnp.kron(rows, jnp.ones((1, WAYS))), jnp.zeros(len(Y))
    kernel = jnp.kron(X @ X.T, jnp.eye(WAYS))
    dual = qpax.solve_qp_primal(kernel, -own, *sums, jnp.eye(Y.size), COST * own)
    return dual.reshape(Y.shape)[:, 0] @ X


def cases(library: Library) -> Iterator[Case]:
    for features in 64, 1600:
        yield Case(
            f"Crammer–Singer heads, jit, {EPISODES} episodes of {WAYS * SHOTS}×{features}",
            partial(episodes, features),
            {"jaxlin": timed(joint_head), "qpax": timed(qpax_head)},
            partial(_error, library, joint_head),
        )
