"""The quick methods on the dual, and the hand-over when they fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import close, random_problem, svm_objective, svm_qp

from jaxlin import Status, svm
from jaxlin._arrays import device
from jaxlin._arrays.namespace import on_host
from jaxlin._engine.solvers.box import Box


def test_the_search_for_the_bias_does_not_bounce():
    """From 0, Newton's method jumps to 2, and from there back to 0."""
    box = Box(jnp.array([0.0, -9]), jnp.array([9.0, 0]), jnp.zeros(2), True)
    assert box.balance(jnp.array([2.0, 0]), jnp.ones(2), jnp.zeros(())) == 1


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_wide_tasks_take_few_steps_and_a_singular_one_is_handed_over(loss):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6, 20, 30)), np.where(np.arange(20) < 7, 1.0, -1)
    X[5, 10:] = X[5, :10]
    weight, grid = np.r_[0, rng.uniform(0.5, 2, 19)], np.array([0.01, 1, 1e3])
    fits = jax.vmap(lambda X: svm.fit(X, y, grid, sample_weight=weight, loss=loss))(X)
    assert fits.converged.all()
    assert fits.steps[:5].max() <= 8
    for task, lane in np.ndindex(6, 3):
        w, b, objective = svm_qp(X[task], y, grid[lane], weight, loss == "squared_hinge")
        close(fits.model.flat[task, lane], np.r_[w, b], "float32", float32=1e-3)
        assert 1 - objective / fits.objective[task, lane] <= fits.gap[task, lane] + 1e-6


def test_nearly_square_data_with_three_classes():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(400, 330)) + 5) / 18
    labels = svm.one_vs_rest(np.argmax(X[:, :3] + rng.normal(size=(400, 3)) / 18, axis=1), 3)
    fit = svm.fit(X, labels, [4e3, 4, 400])
    assert fit.converged.all()
    for lane, target in (0, 1), (1, 2):
        one, y = jax.device_get(fit[lane, target]), np.asarray(labels[:, target])
        w, _, least = svm_qp(X, y, one.strength)
        assert np.linalg.norm(one.model.w - w) <= 0.01 * np.linalg.norm(w)
        assert 1 - least / svm_objective(one.model.w, one.model.b, X, y, one.strength) <= one.gap


def test_classes_side_by_side_equal_classes_in_turn():
    X, y, weight = random_problem(3, 900, 20, decades=1)
    labels, weights = np.c_[y, -y, y[::-1]], np.c_[weight, 1 + weight, weight[::-1]]

    def solve(X):
        return svm.fit(X, labels, [1.0, 90], sample_weight=weights)

    threaded, in_turn = solve(X), jax.jit(solve)(X)
    assert threaded.dual.shape == in_turn.dual.shape == (2, 3, 900)
    close(threaded.objective, in_turn.objective, "float32")


def test_a_traced_lane_that_float32_cannot_prove_is_redone_on_the_host(monkeypatch):
    X, y, _ = random_problem(0, 40, 5, decades=0)
    X, grid = X * 2.0**17, np.array([1e-10, 4e5], np.float32)
    for fit in jax.jit(svm.fit)(X, y, grid), svm.fit(X, y, grid):
        assert fit.converged.all()
        assert fit.dual.dtype == fit.model.w.dtype == np.float32
        reached = svm_objective(fit.model.w[1], fit.model.b[1], X, y, grid[1])
        assert 1 - svm_qp(X, y, grid[1])[2] / reached <= fit.gap[1] <= 1e-4

    # An accelerator's program has no callback, but its concrete call still ends on the host.
    monkeypatch.setattr(device, "on_cpu", lambda: on_host())
    X, y = X[:-1], y[:-1]
    assert jax.jit(svm.fit)(X, y, grid).status.tolist() == [Status.CONVERGED, Status.PRECISION]
    assert svm.fit(X, y, grid).converged.all()
