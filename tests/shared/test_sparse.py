import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO, BCSR
from references import close, ridge_objective, ridge_solution, svm_gap, svm_objective, svm_qp
from scipy import sparse

import jaxlin
from jaxlin import Linear, Status, ridge, svm
from jaxlin._arrays import sparse as layout

TALL, WIDE = (90, 15), (40, 70)


@pytest.fixture
def matrix_free(monkeypatch):
    """Keep even tiny matrices sparse, so that exact references can judge the large route."""
    monkeypatch.setattr(layout, "DENSE_SIDE", 0)


def problem(shape):
    """Uneven columns, an empty row, an empty column and one full row."""
    rng = np.random.default_rng(0)
    X = rng.random(shape) * (rng.random(shape) < 0.3)
    X[5], X[6], X[:, 3] = 0, rng.random(shape[1]), 0
    X = (X * np.geomspace(1, 10, shape[1])).astype(np.float32).astype(float)
    y = np.where(X[:, -1] - X[:, -2] + rng.normal(size=len(X)) > 0, 1.0, -1.0)
    return X, y, rng.integers(3, size=len(X)).astype(float)


def scrambled(X):
    """CSR whose rows hold each entry twice, halved, and in descending order."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    starts = 2 * np.r_[0, np.cumsum((X != 0).sum(axis=1))]
    return sparse.csr_matrix((X[rows, columns].repeat(2) / 2, columns.repeat(2), starts), X.shape)


def padded_bcoo(X):
    return BCOO.fromdense(jnp.asarray(X), nse=X.size)


@pytest.mark.parametrize(
    "form", [sparse.csc_array, sparse.lil_matrix, scrambled, padded_bcoo, BCSR.fromdense]
)
def test_every_format_gives_the_dense_objective(form, matrix_free):
    X, y, weight = problem(WIDE)
    given, model = form(X), Linear(jnp.linspace(-1, 1, 140).reshape(2, 70), jnp.ones(2))
    close(model(given), model(X), "float32")
    for family in svm, ridge:
        dense = family.gradient(model, X, y, 3.0, sample_weight=weight)
        automatic = jax.grad(
            lambda m, f=family: f.objective(m, given, y, 3.0, sample_weight=weight).sum()
        )
        close(automatic(model).flat, dense.flat, "float32")
        close(
            family.gradient(model, given, y, 3.0, sample_weight=weight).flat, dense.flat, "float32"
        )
    assert form is not scrambled or given.nnz == 2 * np.count_nonzero(X)


def test_a_small_matrix_gets_exactly_the_dense_fit():
    X, y, _ = problem((60, 15))
    X *= np.geomspace(1, 100, 15)
    np.testing.assert_array_equal(
        ridge.fit(sparse.csr_array(X), y, 1).model.flat, ridge.fit(X, y, 1).model.flat
    )


@pytest.mark.parametrize(
    ("shape", "loss"), [(TALL, "hinge"), (WIDE, "hinge"), (WIDE, "squared_hinge")]
)
def test_the_svm_against_a_qp_solver(shape, loss, dtype, matrix_free):
    X, y, weight = problem(shape)
    grid, squared = np.array([0.01, 3, 300]), loss == "squared_hinge"
    fit = svm.fit(sparse.csr_array(X), y, grid, sample_weight=weight, loss=loss)
    for lane, C in zip(fit, grid, strict=True):
        w, _, optimum = svm_qp(X, y, C, weight, squared)
        assert (
            1 - optimum / svm_objective(lane.model.w, lane.model.b, X, y, C, weight, squared)
            <= lane.gap
        )
        assert svm_gap(lane, X, y, C, weight, squared) <= (1e-4 if dtype == "float32" else 1e-8)
        assert np.linalg.norm(lane.model.w - w) <= 0.01 * np.linalg.norm(w)


@pytest.mark.parametrize(("shape", "grid"), [(TALL, [0, 0.1, 100]), (WIDE, [0.01, 1, 100])])
def test_ridge_against_an_svd(shape, grid, dtype, matrix_free):
    X, y, weight = problem(shape)
    fit = ridge.fit(sparse.csr_array(X), np.c_[y + 10, -y], grid, sample_weight=weight)
    for lane, alpha in zip(fit[:, 0], grid, strict=True):
        case = X, y + 10, alpha, weight
        w, b = ridge_solution(*case)
        close(lane.model.w, w, dtype, float32=1e-3)
        assert (
            1 - ridge_objective(w, b, *case) / ridge_objective(lane.model.w, lane.model.b, *case)
            <= lane.gap
        )


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("fit", [svm.fit, ridge.fit])
def test_derivatives_equal_the_dense_ones(fit, shape, x64, matrix_free):
    X, y, weight = problem(shape)

    @jax.jit
    def gradient(X):
        def loss(strength, weight):
            return jnp.sin(fit(X, y, strength, sample_weight=weight).model.flat).sum()

        return jnp.append(*jax.grad(loss, (0, 1))(2.0, weight))

    close(gradient(jaxlin.prepare(sparse.csr_array(X))), gradient(X), "float64", float64=1e-5)


@pytest.mark.parametrize("family", [svm, ridge])
def test_training_and_cross_validation(family, matrix_free):
    X, y, _ = problem(TALL)
    given, exact = sparse.csr_array(X), family.fit(X, y, [1.0, 9.0]).objective
    np.testing.assert_allclose(family.train(given, y, [1.0, 9.0]).objective, exact, rtol=1e-3)
    noisy = family.train(given, y, [1.0, 9.0], batch_size=30, optimizer=optax.sgd(0.02), tol=0.05)
    np.testing.assert_allclose(noisy.objective, exact, rtol=0.05)
    scores = [family.cross_validate(form, y, [1.0, 9.0], folds=3).scores for form in (given, X)]
    np.testing.assert_allclose(*scores, atol=0.012)


def test_large_dense_data_takes_the_same_route(monkeypatch):
    X, y, _ = problem((41, 23))
    monkeypatch.setattr(layout, "DIRECT_SIDE", 10)
    fit = ridge.fit(X, y, 1.0)
    assert fit.rank is None
    close(fit.model.w, ridge_solution(X, y, 1.0)[0], "float32", float32=1e-3)
    close(svm.fit(X, y, 9.0).model.w, svm_qp(X, y, 9.0)[0], "float32", float32=1e-2)


def test_bad_sparse_input(matrix_free):
    X, y, _ = problem(TALL)
    with pytest.raises(TypeError, match=r"jaxlin\.prepare"):
        jax.jit(lambda X: ridge.fit(X, y, 1.0))(padded_bcoo(X))
    with pytest.raises(ValueError, match="folds=5"):
        ridge.cross_validate(sparse.csr_array(X), y)
    poisoned = jaxlin.prepare(sparse.csr_array(X)).map(lambda values: values / 0)
    assert jax.jit(lambda X: ridge.fit(X, y, 1.0))(poisoned).status == Status.INVALID_INPUT
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 2\] is nan"):
        svm.fit(sparse.csr_array(X), y, 1.0)
