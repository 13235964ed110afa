"""Inputs on which a float32 solver goes wrong without a sign, both plain and under `jit`."""

from fractions import Fraction
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from references import XB, close, ridge_solution, yB
from scipy import sparse
from scipy.linalg import lstsq

import jaxlin
from jaxlin import Linear, Status, ridge
from jaxlin._arrays import device
from jaxlin._engine.ridge import task

pytestmark = pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")


@pytest.fixture(params=["plain", "jit"])
def run(request):
    return jax.jit if request.param == "jit" else lambda function: function


def single(values):
    return np.asarray(values, np.float32)


def rational(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, float))


def exact_objective(flat, X, y, alpha):
    residual = rational(y) - rational(X) @ flat[:-1] - flat[-1]
    return residual @ residual + Fraction(alpha) * (flat[:-1] @ flat[:-1])


def exact_solution(X, y, alpha):
    """`(w; b)` by Gauss-Jordan elimination, in rational arithmetic."""
    Z = rational(np.c_[X, np.ones(len(y))])
    A = np.c_[Z.T @ Z + np.diag(rational([alpha] * X.shape[1] + [0])), Z.T @ rational(y)]
    for k in range(len(A)):
        pivot = A[k] / A[k, k]
        A -= np.outer(A[:, k], pivot)
        A[k] = pivot
    return A[:, -1]


def assert_true_gap(fit, X, y, alpha):
    best = exact_solution(X, y, alpha)
    least, reached = (exact_objective(v, X, y, alpha) for v in (best, rational(fit.model.flat)))
    floor = float(np.finfo(fit.gap.dtype).eps) * np.sum(np.asarray(y, float) ** 2)
    assert float(reached - least) <= float(fit.gap) * max(float(reached), floor)
    if fit.converged:
        w = best[:-1].astype(float)
        assert np.linalg.norm(fit.model.w - w) <= 0.01 * np.linalg.norm(w)
        assert abs(float(fit.objective) - reached) <= 1e-3 * max(reached, floor)


def nearly_dependent(kind):
    rng = np.random.default_rng(0)
    k = rng.integers(2, size=300)
    if kind == "integers":
        a = rng.integers(3e6, 5e6, size=300)
        return single(np.c_[a, a + k]), single(k)
    if kind == "offset":
        a = rng.integers(4e6, 4e6 + 1000, size=300)
        return single(np.c_[a, a + k]), single(k)
    year = rng.integers(1950, 2025, size=300).astype(float)
    y = ((year - 1990) / 20) ** 3 + 0.1 * rng.normal(size=300)
    return single(year[:, None] ** np.arange(1, 4)), single(y)


def streamed(X, y, alpha):
    parts = (ridge.summarise(X[rows], y[rows]) for rows in np.s_[:1, 1:120, 120:])
    return ridge.fit_summary(reduce(ridge.Summary.merge, parts), alpha)


@pytest.mark.parametrize("solver", [ridge.fit, streamed])
@pytest.mark.parametrize(
    ("kind", "alpha"),
    [("integers", 1.0), ("integers", 0.0), ("offset", 1.0), ("years", 1.0), ("years", 1e-9)],
)
def test_no_real_direction_is_dropped(kind, alpha, solver, run):
    X, y = nearly_dependent(kind)
    fit = run(solver)(X, y, alpha)
    assert fit.converged
    assert_true_gap(fit, X, y, alpha)


@pytest.mark.parametrize("solver", [ridge.fit, streamed])
def test_start_and_end_times(solver, run, x64):
    rng = np.random.default_rng(0)
    start, k = 1.7e9 + 3e7 * rng.random(300), rng.integers(2, size=300)
    X, y = np.c_[start, start + k], k + 0.1 * rng.normal(size=300)
    fit = run(solver)(X, y, 1.0)
    assert fit.converged
    assert_true_gap(fit, X, y, 1.0)


@pytest.mark.parametrize("solver", [ridge.fit, streamed])
@pytest.mark.parametrize("kind", ["integers", "years"])
def test_a_program_without_the_host_admits_what_it_lost(kind, solver, monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    # No other test has this shape, whose program would be kept.
    X, y = (part[:299] for part in nearly_dependent(kind))
    fit = jax.jit(solver)(X, y, 1.0)
    assert fit.status == Status.PRECISION or kind == "years"
    assert_true_gap(fit, X, y, 1.0)


@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
def test_a_spectrum_that_fades_into_rounding_has_a_true_gap(run):
    x = np.linspace(1, 2, 80)
    X, y = single(x[:, None] ** np.arange(1, 11)), single(np.sin(9 * x))
    assert_true_gap(run(ridge.fit)(X, y), X, y, 0)


def test_a_column_that_rounding_alone_sets_apart_is_dependent(run):
    rng = np.random.default_rng(0)
    parts = single(rng.normal(size=(200, 2)))
    X, y = np.c_[parts, parts.sum(axis=1)], single(parts[:, 0] + rng.normal(size=200))
    fit = run(ridge.fit)(X, y)
    assert (fit.rank, fit.converged) == (2, True)
    exact = np.c_[parts, parts.sum(axis=1, dtype=float)]
    close(fit.model.w, ridge_solution(exact, y, 0)[0], "float32")


def test_sparse_dummies_at_a_small_alpha(run):
    rng = np.random.default_rng(0)
    columns = rng.integers(110, size=(6000, 20)) + 110 * np.arange(20)
    X = sparse.csr_array((np.ones(columns.size, np.float32), columns.ravel(), 20 * np.arange(6001)))
    y = single(X @ rng.normal(size=2200) + rng.normal(size=6000))
    mean = X.astype(float).mean(axis=0)
    gram = (X.T @ X).toarray() - 6000 * np.outer(mean, mean) + 0.01 * np.eye(2200)
    w = np.linalg.solve(gram, X.T @ (y - y.mean(dtype=float)))
    fit = run(ridge.fit)(jaxlin.prepare(X), y, 0.01)
    assert fit.converged
    assert np.linalg.norm(fit.model.w - w) <= 0.01 * np.linalg.norm(w)


def least_squares(X, y, alpha, weight):
    """By QR of the stacked problem, with the heaviest rows first and columns of unit length."""
    Z = np.sqrt(weight)[:, None] * np.c_[X, np.ones(len(y))]
    A = np.r_[Z, np.sqrt(alpha) * np.eye(X.shape[1], X.shape[1] + 1)]
    b, scale = np.r_[np.sqrt(weight) * y, np.zeros(X.shape[1])], np.linalg.norm(A, axis=0)
    order = np.argsort(-abs(A / scale).max(axis=1))
    return lstsq((A / scale)[order], b[order], lapack_driver="gelsy")[0] / scale


def score_of_refits(X, y, alpha, weight):
    X, y = np.asarray(X, float), np.asarray(y, float)
    errors = [
        y[i] - np.r_[X[i], 1] @ least_squares(X, y, alpha, weight * (np.arange(len(y)) != i))
        for i in range(len(y))
    ]
    return -np.average(np.square(errors), weights=weight)


def hard_to_leave_out(kind):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(300, 4)), np.ones(300)
    y = X @ [1, 2, 3, 0] + 0.1 * rng.normal(size=300)
    if kind in ("twins", "heavy rows"):
        X, y, weight = rng.normal(size=(60, 150)), rng.normal(size=60), np.ones(60)
    if kind == "twins":
        X[30:] = X[:30]
    elif kind == "heavy rows":
        weight[:3] = 1e6
    elif kind == "heavy tall rows":
        weight[:3] = 1e8
    elif kind == "one entry":
        X[1:, 3] = 0
    else:
        X[0, 3] = kind
    return X, y, weight


@pytest.mark.parametrize(
    "kind", [9999, 999999999, "one entry", "twins", "heavy rows", "heavy tall rows"]
)
def test_leave_one_out_equals_refits(kind, dtype, run):
    X, y, weight = (part.astype(dtype) for part in hard_to_leave_out(kind))
    grid = np.array([1e-6, 1e-2, 100], dtype)
    cv = run(lambda X, y, weight: ridge.cross_validate(X, y, grid, sample_weight=weight))(
        X, y, weight
    )
    expected = [score_of_refits(X, y, float(alpha), weight.astype(float)) for alpha in grid]
    np.testing.assert_allclose(cv.scores, expected, rtol=1e-3)
    assert cv.fit.converged


def prices():
    rng = np.random.default_rng(0)
    price, fee = single(2e5 + 5e4 * rng.normal(size=500)), single(30 * rng.random(500))
    other = single(rng.normal(size=500))
    return np.c_[price, fee, price + fee, other], single(0.6 * fee + other + rng.normal(size=500))


def test_a_total_and_its_parts_are_not_identified(run):
    X, y = prices()
    if run is jax.jit:
        result = run(ridge.infer)(X, y)
    else:
        with pytest.warns(UserWarning, match="'price', 'fee', 'total', whose"):
            result = ridge.infer(pd.DataFrame(X, columns=["price", "fee", "total", "other"]), y)
    for part in result.standard_error, result.lower, result.upper:
        np.testing.assert_array_equal(np.isnan(part.flat), [True, True, True, False, False])
    kept = np.c_[np.asarray(X, float)[:, [0, 1, 3]], np.ones(500)]
    squares = np.linalg.lstsq(kept, y)[1][0]
    errors = np.sqrt(squares / 496 * np.sum(np.linalg.pinv(kept) ** 2, axis=1))
    np.testing.assert_allclose(result.standard_error.flat[3:], errors[2:], rtol=1e-3)


def test_weights_that_leave_no_freedom_are_refused():
    with pytest.raises(ValueError, match="degrees of freedom"):
        ridge.infer(XB, yB, sample_weight=np.full(60, 1 / 60))


def slope_by_alpha(X, y, alpha):
    """`-(XᵀX + alpha)⁻¹ w`, from an SVD that drops exact zeros."""
    X, y = (np.asarray(v, float) - np.mean(v, axis=0, dtype=float) for v in (X, y))
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    return -Vt.T @ (np.where(s > 1e-13 * s[0], s, 0) / (s**2 + alpha) ** 2 * (U.T @ y))


@pytest.mark.parametrize("kind", ["a large column", "twin rows", "dummies"])
def test_the_derivative_by_alpha(kind, run):
    rng = np.random.default_rng(0)
    X, alpha = single(rng.normal(size=(60, 150))), 1.0
    if kind == "a large column":
        X[:, 0] *= 1e5
    elif kind == "twin rows":
        X[30:], alpha = X[:30], 1e-3
    else:
        X, alpha = single(np.eye(5)[rng.integers(5, size=20000)]), 1e-2
    y = single(rng.normal(size=len(X)))

    def solve(alpha):
        fit = ridge.fit(X, y, alpha)
        return fit.model.w, fit.converged

    expected = slope_by_alpha(X, y, alpha)
    for mode in jax.jacfwd, jax.jacrev:
        slope, converged = run(mode(solve, has_aux=True))(alpha)
        assert converged
        assert np.linalg.norm(slope - expected) <= 1e-3 * np.linalg.norm(expected)


def test_a_derivative_that_float32_cannot_carry_is_zero_and_says_so():
    rng = np.random.default_rng(0)
    x, y = single(rng.normal(size=(2, 300)))

    def solve(scale):
        fit = ridge.fit(scale * np.c_[x, x], y, np.array([1e-7, 10]))
        return fit.model.w, fit.status

    slope, status = jax.jit(jax.jacfwd(solve, has_aux=True))(1.0)
    np.testing.assert_array_equal(status, [Status.PRECISION, Status.CONVERGED])
    np.testing.assert_array_equal(slope[0], 0)
    ends = [
        ridge_solution(scale * np.c_[x, x].astype(float), y, 10)[0] for scale in (1.0001, 0.9999)
    ]
    close(slope[1], (ends[0] - ends[1]) / 2e-4, "float32", float32=1e-3)


def test_only_a_lane_that_misses_the_default_tolerance_loses_its_derivative():
    X, y = single(1e7 + np.arange(60)[:, None]), single(np.arange(60) / 3)

    @jax.jit
    def slope(X, y, tol):
        def solve(scale):
            fit = ridge.fit(X, scale * y, tol=tol)
            return fit.model.w[0], fit.status

        return jax.grad(solve, has_aux=True)(1.0)

    failed, status = slope(X, y + single(1e-3 * np.cos(np.arange(60))), 1e-4)
    assert (failed, status) == (0, Status.PRECISION)
    kept, status = slope(X - 1e7, y, 0.0)
    assert status == Status.PRECISION
    close(kept, 1 / 3, "float32")


@pytest.mark.parametrize("shape", [(30, 4), (10, 25)])
@pytest.mark.parametrize("junk", [1.0, 1e30])
@pytest.mark.parametrize("verb", ["fit", "leave-one-out"])
def test_a_task_without_rows_leaves_the_batch_alone(verb, junk, shape):
    rng = np.random.default_rng(0)
    X, y = single(rng.normal(size=shape)), single(rng.normal(size=shape[0]))
    tasks = np.stack([X, junk * X]), np.stack([y, junk * y]), single([[1], [0]]).repeat(len(y), 1)

    def loss(scale, alpha, own, targets, weight):
        options = {"sample_weight": weight}
        if verb == "fit":
            fit = ridge.fit(scale * own, targets, alpha, **options)
        else:
            fit = ridge.cross_validate(scale * own, targets, alpha[None], **options).fit
        return jnp.where(fit.converged, jnp.mean(fit.model(scale * X) ** 2), 0), fit

    def total(scale, alpha):
        losses, fits = jax.vmap(partial(loss, scale, alpha))(*tasks)
        return losses.sum(), fits

    def healthy(scale, alpha):
        w, b = ridge_solution(scale * X.astype(float), y, alpha)
        return np.mean((scale * X.astype(float) @ w + b) ** 2)

    gradient, fits = jax.jit(jax.grad(total, (0, 1), has_aux=True))(1.0, 2.0)
    np.testing.assert_array_equal(fits.status, [Status.CONVERGED, Status.NO_ROWS])
    np.testing.assert_array_equal(fits.model.flat[1], 0)
    at = np.array([1.0, 2.0])
    expected = [(healthy(*(at + h)) - healthy(*(at - h))) / 2e-5 for h in 1e-5 * np.eye(2)]
    close(np.array(gradient), expected, "float32", float32=1e-3)


@pytest.mark.parametrize("shape", [(20, 3, 5), (6, 3, 12)], ids=["tall", "wide"])
def test_least_squares_of_low_rank_follows_both_null_spaces(shape, x64):
    rng = np.random.default_rng(0)
    (A, dA), (B, dB) = rng.normal(size=(2, *shape[:2])), rng.normal(size=(2, *shape[1:]))
    y, change = rng.normal(size=(2, shape[0]))

    def inputs(t):
        return (A + t * dA) @ (B + t * dB), 1 + t * change

    def solve(t):
        X, weight = inputs(t)
        return ridge.fit(X, y, sample_weight=weight).model.flat

    ends = [np.r_[ridge_solution(inputs(t)[0], y, 0, inputs(t)[1])] for t in (1e-6, -1e-6)]
    close(jax.jit(jax.jacrev(solve))(0.0), (ends[0] - ends[1]) / 2e-6, "float64")


@pytest.mark.parametrize("shape", [(3000, 400), (200, 6000), (30000, 40)])
def test_the_quick_attempt_needs_no_second_one(shape, dtype, run, monkeypatch):
    monkeypatch.delattr(task.Attempts, "_carefully")
    rng = np.random.default_rng(0)
    X = (rng.normal(size=shape) + 3).astype(dtype)
    y = (X[:, :9].sum(axis=1) + rng.normal(size=len(X))).astype(dtype)
    weight = rng.integers(3, size=len(X)).astype(dtype)
    fit = run(lambda X, y, weight: ridge.fit(X, y, 1.0, sample_weight=weight))(X, y, weight)
    assert fit.converged
    close(fit.model.flat, np.r_[ridge_solution(X, y, 1.0, weight)], dtype)


def test_concrete_calls_compile_nothing(caplog):
    X, y = single(XB[:53]), jax.device_put(single(yB[:53]))
    with jax.log_compiles():
        model = ridge.fit(X, y, 1.0).model
        assert ridge.is_unique(X)
        ridge.cross_validate(X, y, [1.0, 2.0])
        ridge.infer(X, y)
        summary = ridge.summarise(X, y)
        assert ridge.fit_summary(summary.merge(summary)).converged
        found = [
            verb(model, X, y, 1.0) for verb in (ridge.objective, ridge.gradient, ridge.hessian)
        ]
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]
    assert isinstance(found[1], Linear)
    assert found[2].shape == (3, 3)


def test_a_model_of_zero_still_has_its_derivative():
    X, y = single([[-2], [-1], [1], [2]]), single([1, -1, -1, 1])
    slope = jax.jit(jax.grad(lambda X: ridge.fit(X, y, 2.0).model.w[0]))(X)
    close(slope[:, 0], y / 12, "float32")
