"""Inputs on which an SVM could be wrong in silence."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import XB, close, data_file, svm_gap, svm_qp, yB

from jaxlin import Status, svm

pytestmark = pytest.mark.usefixtures("strict")


@jax.jit
def by_column_scales(X, y, C, rates):
    def moved(t):
        fit = svm.fit(X * (1 + t * rates[None]), y, C)
        return fit.model.w, fit

    return jax.jacfwd(moved, has_aux=True)(0.0)


def outlying(seed, factor):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(5000, 42))
    y = np.sign(X @ rng.normal(size=42) / 42**0.5 + 0.5 * rng.normal(size=5000))
    X[:5] *= factor
    return X.astype(np.float32).astype(float), y, rng.normal(size=42)


@pytest.mark.parametrize("factor", [1, 1e4])
def test_a_converged_lane_has_the_right_derivative(factor):
    (X, y, rates), C, step = outlying(0, factor), 5e5, 1e-3
    derivative, fit = by_column_scales(X, y, C, rates)
    if factor > 1 and not fit.converged:
        np.testing.assert_array_equal(derivative, 0)
        return
    assert fit.converged
    above, below = (svm_qp(X * (1 + t * rates), y, C)[0] for t in (step, -step))
    right = (above - below) / (2 * step)
    assert np.linalg.norm(derivative - right) <= 0.01 * np.linalg.norm(right)


@jax.jit
def two_tasks(X, weights, C):
    """The masked loss's gradient by a shared scale, the fits' own derivatives, and the fits."""

    def task(scale, X, weight, C):
        fit = svm.fit(scale * X, yB, C, sample_weight=weight)
        loss = jnp.where(fit.converged, jnp.mean(fit.model(scale * X) ** 2), 0)
        return loss, fit

    def run(scale, C):
        loss, fit = jax.vmap(task, (None, 0, 0, 0))(scale, X, weights, C)
        return (loss.sum(), fit.model[1], fit.objective[1]), fit

    (by_loss, *by_second), fit = jax.jacrev(run, (0, 1), has_aux=True)(1.0, C)
    return by_loss[0], by_second, fit


def beside_a_healthy_task(X, weight, C):
    def loss(scale):
        w, b, _ = svm_qp(scale * XB, yB, 3.0)
        return np.mean((scale * XB @ w + b) ** 2)

    weights = np.stack([np.ones(60), np.full(60, weight)])
    gradient, derivatives, fit = two_tasks(np.stack([XB, X]), weights, np.array([3.0, C]))
    close(gradient, (loss(1 + 1e-4) - loss(1 - 1e-4)) / 2e-4, "float32", float32=2e-3)
    chex.assert_trees_all_equal(derivatives, jax.tree.map(np.zeros_like, derivatives))
    return fit[1]


@pytest.mark.parametrize("X", [XB, np.full_like(XB, 1e30)], ids=["rows", "1e30"])
def test_a_masked_task_has_the_zero_model_and_poisons_nothing(X):
    fit = beside_a_healthy_task(X, 0.0, 3.0)
    assert fit.status == Status.NO_ROWS
    chex.assert_trees_all_equal(fit.model, jax.tree.map(np.zeros_like, fit.model))


def test_a_failed_lane_has_a_zero_derivative():
    """Float32 cannot hold a bias that puts such rows at their margins."""
    assert beside_a_healthy_task(XB + 3e6, 1.0, 6e4).status == Status.PRECISION


def covtype():
    table = np.loadtxt(data_file("tables/covtype.csv"), delimiter=",", skiprows=1, max_rows=12096)
    return table[:, 1:-1], table[:, -1] == 2


def like_covtype():
    """Dummies, and a minority that few hyperplanes favour: many rows share a margin."""
    rng, n = np.random.default_rng(0), 6000
    soil = rng.choice(20, size=n, p=np.arange(1, 21) ** 2 / 2870)
    X = np.c_[rng.normal(size=(n, 8)), np.eye(4)[rng.integers(4, size=n)], np.eye(20)[soil]]
    chance = np.where(soil == 3, 0.8, 0.25 * np.exp(-(X[:, 0] ** 2)))
    return X, rng.random(n) < chance


@pytest.mark.parametrize("data", [covtype, like_covtype])
def test_a_degenerate_hinge(data, x64):
    X, chosen = data()
    X, y = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9), np.where(chosen, 1.0, -1.0)
    grid = len(y) * np.logspace(-5, 1, 8)
    fit = jax.device_get(svm.fit(X, y, grid))
    assert fit.converged.all()
    assert fit.steps.mean() <= 150, fit
    for lane, C in enumerate(grid):
        # Only duals that balance bound the optimum, so the heavier class's are shrunk.
        dual = fit.dual[lane]
        mass = np.where(y > 0, dual[y > 0].sum(), dual[y < 0].sum())
        balanced = replace(fit[lane], dual=dual * mass.min() / mass)
        assert svm_gap(balanced, X, y, C) <= 2e-8
    assert np.sum(abs(y * (X @ fit.model.w[-1] + fit.model.b[-1]) - 1) < 1e-6) > 10 * X.shape[1]
