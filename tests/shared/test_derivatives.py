from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import X4, XB, close, ridge_objective, ridge_solution, svm_qp, y4, yB

from jaxlin import ridge, svm


def ridge_reference(X, y, alpha, weight):
    solution = ridge_solution(X, y, alpha, weight)
    return *solution, ridge_objective(*solution, X, y, alpha, weight)


FAMILIES = {
    "ridge": (ridge.fit, ridge_reference),
    "hinge": (svm.fit, svm_qp),
    "squared": (partial(svm.fit, loss="squared_hinge"), partial(svm_qp, squared=True)),
}


@pytest.mark.parametrize("shape", [(45, 12), (14, 30)])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_input_against_finite_differences(name, shape, dtype):
    fit, reference = FAMILIES[name]
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=shape) + 1, np.resize([1.0, -1, -1], shape[0])
    weight, grid = rng.uniform(0.5, 2, shape[0]), np.array([0.7, 3e3])
    weight[:3] = 0
    inputs = X, y, grid, weight
    nudge = (
        rng.normal(size=shape),
        rng.normal(size=len(y)) * (name == "ridge"),
        grid / 3,
        rng.random(len(y)),
    )

    def outputs(X, y, grid, weight):
        result = fit(X, y, grid, sample_weight=weight)
        return jnp.concatenate([result.model.flat, result.objective[:, None]], axis=1)

    def exact(step):
        X, y, grid, weight = (
            value + step * change for value, change in zip(inputs, nudge, strict=True)
        )
        return np.array([np.r_[reference(X, y, strength, weight)] for strength in grid])

    # One-sided, since a weight of zero cannot go lower.
    step = 1e-5 if name == "hinge" else 2e-7
    expected = (4 * exact(step) - 3 * exact(0) - exact(2 * step)) / (2 * step)
    cotangent = rng.normal(size=expected.shape)

    @jax.jit
    def both_modes(inputs, nudge, cotangent):
        _, linear = jax.linearize(outputs, *inputs)
        return linear(*nudge), jax.linear_transpose(linear, *inputs)(cotangent)

    forward, backward = both_modes(inputs, nudge, cotangent)
    for lane in range(2):
        for part in slice(-1), -1:
            close(forward[lane, part], expected[lane, part], dtype, float32=1e-2, float64=1e-5)
    along = sum(np.vdot(gradient, change) for gradient, change in zip(backward, nudge, strict=True))
    close(along, np.vdot(cotangent, forward), dtype, float32=1e-3)


@jax.jit
def svm_jacobian(X, y, C):
    return jax.jacrev(lambda X, C: svm.fit(X, y, C).model.flat, (0, 1))(X, C)


def test_the_svm_by_hand(dtype):
    by_X, by_C = svm_jacobian(X4, y4, 4.0)
    close(np.r_[by_X[0, :, 0], by_C[0]], [0, 0.5, -0.5, 0, 0], dtype)
    by_X, by_C = svm_jacobian(X4, y4, 0.04)
    close(by_C, [1.5, 0], dtype)
    close(by_X[..., 0], [[-0.01, -0.01, 0.01, 0.01], [-0.03, 0, 0, -0.03]], dtype)


def test_twin_rows_share_the_derivative():
    by_X, _ = svm_jacobian(X4.repeat(2, axis=0), y4.repeat(2), 4.0)
    close(by_X[0].reshape(4, 2).sum(axis=1), [0, 0.5, -0.5, 0], "float32")


def test_a_large_problem_finds_its_exact_margin_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3500, 40)).astype(np.float32).astype(float)
    y, nudge = np.sign(X[:, 0] + rng.normal(size=3500)), rng.normal(size=X.shape)
    ours = jax.jit(lambda X, dX: jax.jvp(lambda X: svm.fit(X, y, 3500.0).model.w, (X,), (dX,))[1])(
        X, nudge
    )
    step = 1e-6
    expected = (svm_qp(X + step * nudge, y, 3500)[0] - svm_qp(X - step * nudge, y, 3500)[0]) / (
        2 * step
    )
    close(ours, expected, "float32", float32=1e-2)


def test_ridge_by_hand(dtype):
    X, y = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]), np.array([1.0, 2, 3, 5])
    by_X = jax.jit(jax.grad(lambda X: ridge.fit(X, y, fit_intercept=False).model.w.sum()))(X)
    close(by_X.ravel(), [1.375, 1.125, 0.625, 0.625, 0.625, 0.625, 0.125, 0.375], dtype)

    def slope(weight):
        return ridge.fit(X4, y, 1.0, sample_weight=weight, fit_intercept=False).model.w[0]

    by_weight = jax.jit(jax.grad(slope))(np.array([0.0, 1, 1, 1]))
    np.testing.assert_allclose(by_weight, [-1.18367, -0.51020, 0.20408, 0.53061], atol=1e-5)


@pytest.mark.parametrize("X", [X4, np.c_[X4, np.zeros((4, 5))]], ids=["tall", "wide"])
def test_second_derivatives_in_every_nesting(X):
    def outputs(alpha):
        fit = ridge.fit(X, y4, alpha)
        return jnp.stack([fit.model.w[0], fit.objective])

    for outer, inner in (
        (jax.jacfwd, jax.jacrev),
        (jax.jacrev, jax.jacrev),
        (jax.jacrev, jax.jacfwd),
    ):
        close(jax.jit(outer(inner(outputs)))(2.0), [1 / 144, -1 / 24], "float32")


def test_the_svms_second_derivative(x64):
    # With both middle rows on the margin, w = 2 / (x₂ - x₁) and the objective is w² / 2.
    def outputs(x):
        fit = svm.fit(jnp.asarray(X4).at[2, 0].set(x), y4, 4.0)
        return jnp.stack([fit.model.w[0], fit.objective])

    close(jax.jit(jax.hessian(outputs))(1.0), [0.5, 0.75], "float64")


def test_the_minimum_norm_solution_turns_with_its_null_space(x64):
    rng = np.random.default_rng(0)
    A, y, (B, nudge) = rng.normal(size=(20, 3)), rng.normal(size=20), rng.normal(size=(2, 3, 5))
    ours = jax.jvp(lambda B: ridge.fit(A @ B, y).model.w, (B,), (nudge,))[1]
    ends = [ridge_solution(A @ (B + step * nudge), y, 0)[0] for step in (1e-6, -1e-6)]
    close(ours, (ends[0] - ends[1]) / 2e-6, "float64")


@pytest.mark.parametrize("fit", [svm.fit, ridge.fit])
def test_the_backward_pass_is_linear_inside_scan_and_checkpoint(fit):
    def loss(X, scale):
        head = jax.checkpoint(lambda C: fit(X, yB, C).model.w.sum())
        return (
            scale
            * jax.lax.scan(lambda total, C: (total + head(C), None), 0.0, jnp.array([6.0, 60]))[0]
        )

    gradient = jax.jit(jax.grad(loss))
    for scale in 1e-25, 1e20:
        close(np.asarray(gradient(XB, scale), float) / scale, gradient(XB, 1.0), "float32")


@pytest.mark.parametrize("fit", [svm.fit, ridge.fit])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_failed_task_poisons_no_shared_gradient(fit, weighted):
    weight = np.r_[np.ones(59), 0] if weighted else None

    def loss(shift, strength, tasks):
        fits = jax.vmap(
            lambda X: fit(
                X + shift * XB, yB, jnp.stack([strength, -strength]), sample_weight=weight
            )
        )(tasks)
        return jnp.where(fits.converged, fits.model.w.sum(-1) + fits.objective, 0).sum()

    broken = XB.copy()
    broken[0, 0] = np.nan
    gradient = jax.jit(jax.grad(loss, (0, 1)))
    both = np.array(gradient(0.0, 6.0, np.stack([XB, XB])))
    close(np.array(gradient(0.0, 6.0, np.stack([XB, broken]))), both / 2, "float32")


@pytest.mark.parametrize("fit", [svm.fit, ridge.fit])
@pytest.mark.parametrize("over", range(4), ids=["X", "y", "strength", "weight"])
def test_the_gradient_of_a_batch_is_the_batch_of_gradients(fit, over):
    # As many tasks as strengths, so that an exchange of the two axes raises no error.
    inputs = [XB[:12], yB[:12], np.array([2.0, 30.0]), np.linspace(1, 2, 12)]
    inputs[over] = np.stack([inputs[over], inputs[over][::-1]])
    axes = [0 if index == over else None for index in range(4)]

    def loss(scale, X, y, grid, weight):
        result = fit(scale * X, y, scale * grid, sample_weight=weight**scale)
        return jnp.array([1.0, 5.0]) @ (result.model.w[:, 0] + result.objective)

    def total(scale):
        return jnp.array([1.0, 3.0]) @ jax.vmap(partial(loss, scale), axes)(*inputs)

    each = jax.jit(jax.vmap(partial(jax.grad(loss), 1.0), axes))(*inputs)
    close(jax.jit(jax.grad(total))(1.0), each[0] + 3 * each[1], "float32")


def test_one_class_has_zero_derivatives():
    def total(X, weight):
        return svm.fit(X, y4, 4.0, sample_weight=weight).model.flat.sum()

    weights = np.array([[0.0, 0, 1, 1], [1, 1, 1, 1]])
    by_X, by_weight = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (None, 0)))(X4, weights)
    np.testing.assert_array_equal(np.r_[by_X[0, :, 0], by_weight[0]], 0)
    close(by_X[1, :, 0], [0, 0, -1, 0], "float32")


@pytest.mark.parametrize("shape", [(20, 3), (8, 15)])
def test_leave_one_out_is_differentiable(shape, x64):
    rng = np.random.default_rng(0)
    inputs = (
        rng.normal(size=shape),
        rng.normal(size=shape[0]),
        np.array([0.1, 5]),
        np.arange(shape[0]) % 3.0,
    )
    nudge = tuple(rng.random(value.shape) for value in inputs)

    @jax.jit
    def score(step):
        X, y, grid, weight = (
            value + step * change for value, change in zip(inputs, nudge, strict=True)
        )
        return ridge.cross_validate(X, y, grid, sample_weight=weight).scores

    expected = (4 * score(1e-5) - 3 * score(0.0) - score(2e-5)) / 2e-5
    close(jax.jit(jax.jacrev(score))(0.0), expected, "float64", float64=1e-5)
