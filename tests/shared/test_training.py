import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from references import (
    X4,
    XB,
    close,
    data_file,
    random_problem,
    ridge_objective,
    ridge_solution,
    svm_gap,
    svm_objective,
    svm_qp,
    y4,
    yB,
)
from sklearn.datasets import load_svmlight_file

import jaxlin
from jaxlin import ConvergenceWarning, Linear, Status, ridge, svm

GRID = np.array([600.0, 0.6, 60.0])
OPTIMA = np.array([svm_qp(XB, yB, C)[2] for C in GRID])


def excess(fit):
    values = [svm_objective(m.w, m.b, XB, yB, C) for m, C in zip(fit.model, GRID, strict=True)]
    return 1 - OPTIMA / values


@pytest.mark.parametrize("shape", [(80, 6), (20, 50)])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_default_recipe_converges_with_a_true_gap(shape, loss):
    squared = loss == "squared_hinge"
    for seed in range(8):
        X, y, weight = random_problem(seed, *shape, decades=2)
        grid = len(y) * np.array([1e-3, 1e-1, 1])
        fit = jax.device_get(svm.train(X, y, grid, sample_weight=weight, loss=loss))
        for lane, C in zip(fit, grid, strict=True):
            value = svm_objective(lane.model.w, lane.model.b, X, y, C, weight, squared)
            assert lane.objective == pytest.approx(value, rel=1e-4)
            assert 1 - svm_qp(X, y, C, weight, squared)[2] / value <= lane.gap <= 1e-3
            assert svm_gap(lane, X, y, C, weight, squared) <= 1.1e-3


def test_scale_and_shift_need_no_care(dtype):
    assert svm.train(XB * [1, 1000], yB, 60).objective == pytest.approx(25.46332, rel=1e-3)
    shifted = svm.train(X4 + 100, y4, 4).model
    np.testing.assert_allclose(shifted.flat, [1, -100], rtol=2e-3)
    x = np.linspace(100, 200, 50)
    np.testing.assert_allclose(ridge.train(x[:, None], 2 * x + 1, 0).model.flat, [2, 1], atol=1e-3)


def test_separable_data_at_a_large_C():
    X, y = load_svmlight_file(data_file("libsvm/mushrooms"))
    fit = svm.train(X.toarray(), y == 2, 10.0 * len(y))
    assert fit.objective == pytest.approx(7.572609, rel=1e-3)


@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
@pytest.mark.parametrize(
    ("options", "within"),
    [
        ({"optimizer": optax.adam(optax.cosine_decay_schedule(0.1, 1000))}, 1e-3),
        ({"optimizer": optax.lbfgs(), "steps": 60}, 1e-3),
        (
            {"optimizer": optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15))},
            2e-2,
        ),
        ({"batch_size": 16, "key": jax.random.key(1)}, 1e-2),
        ({"steps": 3}, 0.5),
    ],
)
def test_any_optimizer_gets_a_true_and_tight_gap(options, within):
    fit = svm.train(XB, yB, GRID, **options)
    assert (excess(fit) <= np.minimum(fit.gap, within)).all()
    assert fit.history.shape == (3, options.get("steps", 1000))
    assert options == {"steps": 3} or (fit.gap <= excess(fit) + 5e-4).all()
    np.testing.assert_array_equal(fit.converged, fit.gap <= 1e-3)


def test_without_preconditioning_it_is_a_plain_optax_loop():
    model, optimizer = Linear(jnp.zeros(2), jnp.zeros(())), optax.sgd(0.02, momentum=0.9)
    with pytest.warns(ConvergenceWarning, match="steps ran out"):
        fit = svm.train(XB + 1, yB, 6.0, optimizer=optimizer, steps=4, precondition=False)
    state = optimizer.init(model)
    for recorded in fit.history:
        updates, state = optimizer.update(svm.gradient(model, XB + 1, yB, 6.0), state)
        model = optax.apply_updates(model, updates)
        assert recorded == pytest.approx(float(svm.objective(model, XB + 1, yB, 6.0)), rel=1e-5)


@pytest.mark.parametrize("family", [svm, ridge])
def test_a_ruinous_step_size_fails_and_keeps_the_best_iterate(family):
    with pytest.warns(ConvergenceWarning, match="learning rate"):
        fit = family.train(XB, yB, 1.0, optimizer=optax.sgd(1e3), steps=50)
    assert fit.status == Status.DIVERGED
    assert np.isfinite(fit.model.flat).all()


@pytest.mark.parametrize("shape", [(50, 4), (10, 30)])
def test_ridge_lanes_with_their_own_weights(shape, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=shape) * np.geomspace(1, 100, shape[1])).astype(np.float32).astype(float)
    y, weight, grid = (
        rng.normal(size=(shape[0], 2)),
        rng.integers(3, size=(shape[0], 2)),
        [10.0, 0.1],
    )
    fit = ridge.train(X, y, grid, sample_weight=weight)
    for k, t in np.ndindex(2, 2):
        problem = X, y[:, t], grid[k], weight[:, t]
        optimum = ridge_objective(*ridge_solution(*problem), *problem)
        lane = fit[k, t]
        assert 1 - optimum / ridge_objective(lane.model.w, lane.model.b, *problem) <= lane.gap
        assert lane.steps < 10


def test_ridge_on_minibatches_approaches_the_optimum():
    fit = ridge.train(XB * 100, 1e3 * yB, 1.0, batch_size=8, tol=1e-2)
    close(fit.model.w, ridge_solution(XB * 100, 1e3 * yB, 1.0)[0], "float32", float32=0.1)


def test_one_vs_rest_with_an_absent_class_and_a_warm_start():
    y = svm.one_vs_rest((XB[:, 0] > 0).astype(int), 3)
    fit = svm.train(XB, y, GRID)
    assert fit.model.w.shape == (3, 3, 2)
    np.testing.assert_array_equal(fit.status[:, 2], Status.ONE_CLASS)
    np.testing.assert_array_equal(fit.model[0, 2].flat, [0, 0, -1])
    np.testing.assert_allclose(svm.train(XB, y, GRID, init=fit).objective, fit.objective, rtol=1e-3)


def test_vmap_over_C_agrees_with_the_grid():
    assert (excess(jax.vmap(lambda C: svm.train(XB, yB, C))(GRID)) <= 1e-3).all()


@pytest.mark.parametrize("family", [svm, ridge])
def test_training_refuses_to_be_differentiated(family):
    with pytest.raises(TypeError, match=rf"{family.__name__.split('.')[1]}\.fit"):
        jax.grad(lambda X: family.train(X, y4, 4.0).model.w[0])(X4)


def mean_ridge(params, X, y, strength, sample_weight=None):
    errors = (X @ params["w"] + params["b"] - y) ** 2
    return jnp.average(errors, weights=sample_weight) + strength * params["w"] @ params["w"]


@pytest.mark.parametrize(("options", "within"), [({"steps": 30}, 1e-3), ({"batch_size": 20}, 3e-2)])
def test_a_users_own_objective(options, within):
    weight, init = np.arange(60.0), {"w": np.zeros(2), "b": 0.0}
    fit = jaxlin.train(mean_ridge, init, XB, yB, [0.1, 1.0], sample_weight=weight, **options)
    for lane in fit:
        expected = ridge_solution(XB, yB, float(lane.strength) * weight.sum(), weight)[0]
        np.testing.assert_allclose(lane.model["w"], expected, atol=within)
        assert (lane.status, lane.gap, lane.converged) == (Status.NO_BOUND, np.inf, False)


@pytest.mark.parametrize("shape", [(40, 3), (5, 12)])
def test_the_preconditioner_turns_a_ridge_gradient_into_newtons_step(shape, x64):
    rng = np.random.default_rng(0)
    X, y, grid = rng.normal(size=shape) * 10 + 50, rng.normal(size=shape[0]), np.array([1.0, 300])
    model = Linear(jnp.asarray(rng.normal(size=(2, shape[1]))), jnp.zeros(2))
    optimizer = optax.chain(jaxlin.preconditioner(X, grid / len(y)), optax.sgd(0.5 / len(y)))
    updates, _ = optimizer.update(ridge.gradient(model, X, y, grid), optimizer.init(model))
    for lane, alpha in zip(optax.apply_updates(model, updates), grid, strict=True):
        close(lane.flat, np.r_[ridge_solution(X, y, alpha)], "float64")
