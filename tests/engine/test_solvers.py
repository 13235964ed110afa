"""Each exact solver alone, with no fallback to hide behind, on the host and compiled."""

import chex
import jax
import numpy as np
import pytest
import scipy.sparse as sp
from references import box_qp, close, svm_gap, svm_objective, svm_qp

import jaxlin
from jaxlin import losses, ridge, svm
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.data import check_data
from jaxlin._engine.problem import Options
from jaxlin._engine.solvers import working_set
from jaxlin._verbs.fit import solve

pytestmark = pytest.mark.usefixtures("strict")

GRID = np.array([0.5, 5.0, 50.0], np.float32)
SHAPES = {"tall": (80, 5), "wide": (16, 50), "square": (40, 40), "sparse": (70, 30)}
ROUTES = [
    *(("newton", shape) for shape in SHAPES),
    ("active_set", "wide"),
    *(("dual_gradients", shape) for shape in ("wide", "square", "sparse")),
    ("forward_backward", "sparse"),
]


def problem(n, d, filled=1.0):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n, d)) * (rng.random((n, d)) < filled)).astype(np.float32)
    target = (X @ rng.normal(size=d) / d**0.5 + 0.5 * rng.normal(size=n) + 0.2).astype(np.float32)
    return X, target, rng.choice(np.float32([0, 0.5, 1, 3]), size=n)


def alone(name, loss, X, y, weight, C=GRID, intercept=True):
    data = check_data(X, y, weight, labels=loss.labels)
    return solve(Options(loss, intercept, name), data, C, None, np.float32(1e-4), np.int32(3000))


def check_svm(fit, X, y, weight, squared=False, intercept=True, grid=GRID):
    chex.assert_shape(fit.dual, (len(grid), len(y)))
    fit = jax.device_get(fit)
    assert fit.converged.all(), fit
    for lane, C in enumerate(map(float, grid)):
        one, (w, _, least) = fit[lane], svm_qp(X, y, C, weight, squared, intercept)
        reached = svm_objective(one.model.w, one.model.b, X, y, C, weight, squared)
        assert 1 - least / reached <= one.gap
        assert svm_gap(one, X, y, C, weight, squared) <= 2e-4
        close(one.model.w, w, "float32", float32=1e-2)


def given(shape):
    X, target, weight = problem(*SHAPES[shape], 0.3 if shape == "sparse" else 1)
    matrix = SparseMatrix.from_csr(sp.csr_array(X)).in_chunks() if shape == "sparse" else X
    return matrix, X, target, weight


@pytest.mark.parametrize(("name", "shape"), ROUTES)
@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_an_svm_on_the_host(name, shape, squared, intercept):
    matrix, X, target, weight = given(shape)
    loss, y = losses.squared_hinge if squared else losses.hinge, np.sign(target)
    check_svm(
        alone(name, loss, matrix, y, weight, GRID, intercept), X, y, weight, squared, intercept
    )


@pytest.mark.parametrize(("name", "shape"), ROUTES)
def test_huber_on_the_host(name, shape):
    matrix, X, y, weight = given(shape)
    fit = alone(name, losses.huber(0.5), matrix, y, weight)
    assert fit.converged.all(), fit
    for w, C in zip(np.asarray(fit.model.w), GRID, strict=True):
        close(w, box_qp(X, y, C, -0.5, 0.5, 1.0, weight=weight)[0], "float32", float32=1e-2)


@pytest.mark.parametrize(
    ("name", "shape"), [("newton", "tall"), ("active_set", "wide"), ("dual_gradients", "sparse")]
)
def test_an_svm_compiled_once_and_with_no_callback(name, shape):
    matrix, X, target, weight = given(shape)
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def fit(matrix, y, weight):
        return alone(name, losses.hinge, matrix, y, weight)

    for y in np.sign(target), np.sign(target - 0.5):
        check_svm(fit(matrix, y, weight), X, y, weight)
    assert "callback" not in str(fit.trace(matrix, y, weight).jaxpr)


@pytest.fixture
def working_sets(monkeypatch):
    """The number of rows in each one."""
    sizes, solve_on = [], working_set._solve_on

    def record(index, *others):
        sizes.append(len(index))
        return solve_on(index, *others)

    monkeypatch.setattr(working_set, "_solve_on", record)
    return sizes


def test_working_sets_for_the_hinge(working_sets):
    X, target, weight = problem(6000, 8)
    y, grid = np.sign(target), np.float32([10, 1e5])
    check_svm(alone("newton", losses.hinge, X, y, weight, grid), X, y, weight, grid=grid)
    assert min(working_sets) < len(X) / 2


@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_working_sets_for_regression(working_sets, epsilon):
    X, y, weight = problem(6000, 8)
    fit = alone("newton", losses.epsilon_insensitive(epsilon), X, y, weight, np.float32(1e3))
    assert fit.converged
    assert min(working_sets) < len(X) / 2
    w = box_qp(X, y, 1e3, -1, 1, epsilon=epsilon, weight=weight)[0]
    close(fit.model.w, w, "float32", float32=1e-2)


@pytest.mark.parametrize("shape", [(83, 7), (17, 53), (411, 397), (5003, 9)], ids=str)
@pytest.mark.parametrize("form", [np.asarray, jax.device_put, sp.csr_array])
def test_a_concrete_call_compiles_nothing(shape, form, caplog):
    X, target, weight = problem(*shape)
    X = form(X)
    with jax.log_compiles():
        fits = [
            svm.fit(X, np.sign(target), GRID, sample_weight=weight),
            ridge.fit(X, target, GRID),
            jaxlin.fit(losses.huber(), X, target, GRID),
        ]
        assert all(np.asarray(fit.converged).all() for fit in fits)
        assert not [record for record in caplog.records if "ompil" in record.getMessage()]
        jax.jit(lambda x: x + 1)(1.0)
    assert [record for record in caplog.records if "ompil" in record.getMessage()]
