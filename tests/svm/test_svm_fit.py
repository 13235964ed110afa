import jax
import numpy as np
import pytest
from references import (
    X4,
    XB,
    close,
    data_file,
    random_problem,
    svm_gap,
    svm_objective,
    svm_qp,
    y4,
    yB,
)
from sklearn.datasets import load_digits, load_svmlight_file
from sklearn.metrics import roc_auc_score

from jaxlin import ConvergenceWarning, Status, svm

TOL = {"float32": 1e-4, "float64": 1e-8}


@pytest.mark.parametrize(
    ("shape", "loss", "intercept"),
    [
        ((40, 5), "hinge", True),
        ((20, 60), "hinge", True),
        ((20, 60), "squared_hinge", False),
    ],
)
def test_random_grids_and_their_duals_against_a_qp_solver(shape, loss, intercept, dtype):
    squared = loss == "squared_hinge"
    for seed in range(12):
        X, y, weight = random_problem(seed, *shape, decades=2 if dtype == "float32" else 3)
        grid = len(y) * 10 ** np.random.default_rng(seed).uniform(-5, 1, size=3)
        fit = svm.fit(X, y, grid, sample_weight=weight, loss=loss, fit_intercept=intercept)
        for lane, C in zip(fit, grid, strict=True):
            w, _, optimum = svm_qp(X, y, C, weight, squared, intercept)
            value = svm_objective(lane.model.w, lane.model.b, X, y, C, weight, squared)
            assert 1 - optimum / value <= lane.gap <= TOL[dtype]
            assert svm_gap(lane, X, y, C, weight, squared) <= TOL[dtype]
            # The QP solver's own `w` is only as good as the root of its tolerance.
            assert (
                np.linalg.norm(lane.model.w - w) <= 0.01 * np.linalg.norm(w) + 1e-5 * optimum**0.5
            )


def test_unscaled_columns_and_a_huge_C(dtype):
    assert svm.fit(XB * [1, 1000], yB, 60).objective == pytest.approx(25.46332, rel=1e-6)
    for C in 6e4, 6e7:
        np.testing.assert_allclose(
            svm.fit(XB, yB, C).model.flat, [2.15138, 0.83299, 0.13828], atol=2e-5
        )


def test_small_cases_by_hand(dtype):
    close(svm.fit(X4 + 100, y4, 4).model.flat, [1, -100], dtype)
    fit = svm.fit(X4, y4, 40)
    close(fit.dual, [0, 0.5, 0.5, 0], dtype)
    np.testing.assert_array_equal(fit.support, [False, True, True, False])


def test_a_bias_that_is_not_unique_is_the_midpoint(dtype):
    close(svm.fit([[0.0], [1.0]], [-1, 1], 0.2).model.flat, [0.1, -0.05], dtype)
    close(svm.fit(X4 + 3, y4, 0.04).model.flat, [0.06, -0.18], dtype)
    close(svm.fit(0 * X4, y4, 1).model.flat, [0, 0], dtype)


def test_a_small_C_still_gets_w_right():
    X, digit = load_digits(return_X_y=True)
    X, y = X / np.linalg.norm(X, axis=1, keepdims=True), np.where(digit == 8, 1.0, -1.0)
    w = svm_qp(X, y, 1e-4 * len(y))[0]
    model = svm.fit(X, y, 1e-4 * len(y)).model
    assert np.linalg.norm(model.w - w) <= 0.01 * np.linalg.norm(w)
    assert roc_auc_score(y, X @ np.asarray(model.w)) > 0.965


def test_an_optimum_at_zero_is_returned_to_rounding(dtype):
    y = np.where(np.arange(60) % 10 == 0, 1.0, -1.0)
    assert np.linalg.norm(svm_qp(XB, y, 60)[0]) < 1e-5
    close(svm.fit(XB, y, 60).model.flat, [0, 0, -1], dtype, float32=1e-5, float64=1e-12)


def test_weights_are_copies_and_zero_is_deletion(dtype):
    weight = np.random.default_rng(1).integers(4, size=60)
    copied = svm.fit(XB.repeat(weight, axis=0), yB.repeat(weight), 30)
    for junk in 1e30, np.nan:
        X = np.where(weight[:, None] > 0, XB, junk)
        close(svm.fit(X, yB, 30, sample_weight=weight).model.flat, copied.model.flat, dtype)


def test_lanes_equal_a_python_loop_and_vmap():
    rng = np.random.default_rng(0)
    X, weight, grid = rng.normal(size=(4, 4)), rng.random((4, 4)), np.array([3, 0.1, 70, 1])
    y = np.asarray(svm.one_vs_rest(np.arange(4), 4))
    together = svm.fit(X, y, grid, sample_weight=weight)
    mapped = jax.vmap(lambda C: svm.fit(X, y, C, sample_weight=weight))(grid)
    np.testing.assert_allclose(mapped.model.flat, together.model.flat, atol=1e-4)
    for k, t in np.ndindex(4, 4):
        alone = svm.fit(X, y[:, t], grid[k], sample_weight=weight[:, t])
        np.testing.assert_allclose(together[k, t].model.flat, alone.model.flat, atol=1e-4)


def test_one_class_beside_a_healthy_lane():
    weights = np.array([[0.0, 0, 1, 1], [1, 1, 1, 1]])
    fit = jax.vmap(lambda weight: svm.fit(X4, y4, 4.0, sample_weight=weight))(weights)
    np.testing.assert_array_equal(fit.status, [Status.ONE_CLASS, Status.CONVERGED])
    np.testing.assert_allclose(fit.model.flat, [[0, 1], [1, 0]], atol=1e-5)
    assert fit.converged.all()


def test_a_warm_start_takes_fewer_steps():
    cold = svm.fit(XB, yB, 600)
    for init in cold, svm.train(XB, yB, 600):
        warm = svm.fit(XB, yB, 600, init=init)
        close(warm.model.flat, cold.model.flat, "float32")
        assert warm.steps < cold.steps


def test_running_out_of_steps_warns_and_keeps_a_true_gap():
    with pytest.warns(ConvergenceWarning, match="steps ran out"):
        fit = svm.fit(XB, yB, 60, max_steps=2)
    assert fit.status == Status.MAX_STEPS
    assert 0 < 1 - svm_qp(XB, yB, 60)[2] / fit.objective <= fit.gap < 1


def test_what_float32_cannot_prove_names_the_remedy():
    with pytest.warns(ConvergenceWarning, match="float64"):
        assert svm.fit(XB, yB, 60, tol=1e-9).status == Status.PRECISION


def test_a_small_gap_does_not_vouch_for_a_wrong_w():
    """Twin rows of opposite labels make the objective too large to show `w`."""
    rng = np.random.default_rng(0)
    X, y = np.round(1024 * rng.normal(size=(20, 60))), np.resize([1.0, -1.0], 20)
    X[1] = X[0]
    with jax.enable_x64(True):
        exact = np.asarray(svm.fit(X, y, 2e3).model.w)
    plain, traced = svm.fit(X, y, 2e3), jax.jit(svm.fit)(X, y, 2e3)
    assert plain.converged
    for fit in plain, traced:
        error = np.linalg.norm(fit.model.w - exact) / np.linalg.norm(exact)
        assert error <= 0.01 or fit.status == Status.PRECISION


@pytest.mark.parametrize("name", ["a9a", "mushrooms", "australian"])
def test_real_data_over_seven_decades(name):
    X, y = load_svmlight_file(data_file(f"libsvm/{name}"), dtype=np.float32)
    X, y, grid = X.toarray(), np.where(y == y.max(), 1.0, -1.0), len(y) * np.logspace(-4, 3, 8)
    for lane, C in zip(svm.fit(X, y, grid), grid, strict=True):
        assert svm_gap(lane, X, y, C) <= 1e-4
