import pickle
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import close, ridge_objective, ridge_solution
from scipy import sparse

from jaxlin import ConvergenceWarning, Status, ridge
from jaxlin._core import slabs
from jaxlin._engine.ridge import moments
from jaxlin.estimators import Ridge

D, T = 6, 2
ALPHAS = np.array([0, 1e-2, 30])


def data(n=600):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, D)).astype(np.float32)
    return X, (X @ rng.normal(size=(D, T)) + rng.normal(size=(n, T))).astype(np.float32)


def in_chunks(X, y, weight=None, edges=(1, 3, 200, 350)):
    weights = np.split(np.ones(len(y)) if weight is None else weight, edges)
    chunks = zip(np.split(X, edges), np.split(y, edges), weights, strict=True)
    return reduce(
        ridge.Summary.merge, (ridge.summarise(*c[:2], sample_weight=c[2]) for c in chunks)
    )


def assert_optimal(fit, X, y, weight=None, intercept=True, within=2e-5):
    """Columns are compared by their effect on the scores."""
    spread = X.std(axis=0, dtype=float) + (np.ptp(X, axis=0) == 0)
    for k, t in np.ndindex(len(ALPHAS), T):
        lane, problem = jax.tree.map(lambda a, at=(k, t): np.asarray(a)[at], fit), (X, y[:, t])
        w, b = ridge_solution(*problem, ALPHAS[k], weight, intercept)
        close(lane.model.w * spread, w * spread, lane.gap.dtype, float32=within, float64=1e-9)
        reached = ridge_objective(lane.model.w, lane.model.b, *problem, ALPHAS[k], weight)
        optimum = ridge_objective(w, b, *problem, ALPHAS[k], weight)
        floor = np.finfo(lane.gap.dtype).eps * ridge_objective(0 * w, 0, *problem, 0, weight)
        assert reached - optimum <= lane.gap * max(reached, floor) + 1e-10
        assert lane.objective == pytest.approx(reached, rel=1e-4, abs=1e-8)


def test_weighted_chunks_with_offsets_and_uneven_scales(dtype):
    X, y = data()
    X, y = ((X + 1000) * np.logspace(-4, 4, D)).astype(dtype), y.astype(dtype) + 50
    weight = np.random.default_rng(1).choice([0, 0.5, 3], len(y))
    weight[:3] = weight[200:350] = 0
    spoiled, wrong = X.copy(), y.copy()
    spoiled[weight == 0], wrong[weight == 0] = [np.nan, np.inf, 1e30] * 2, np.nan
    summary = in_chunks(spoiled, wrong, weight)
    fit = ridge.fit_summary(summary, ALPHAS)
    assert (summary.weight, fit.model.w.dtype, fit.model.b.shape) == (weight.sum(), dtype, (3, T))
    assert_optimal(fit, X, y, weight)


def test_without_a_bias():
    X, y = data()
    fit = ridge.fit_summary(in_chunks(X + 3, y), ALPHAS, fit_intercept=False)
    assert_optimal(fit, X + 3, y, intercept=False)


def test_dependent_columns_give_the_rank_and_the_least_norm():
    X, y = data()
    X[:, :4], X[:, 4] = np.eye(4)[np.arange(600) // 150], 0.1
    fit = ridge.fit_summary(in_chunks(X, y), ALPHAS)
    np.testing.assert_array_equal(fit.rank, 4)
    assert_optimal(fit, X, y, within=1e-4)
    wide = data()[0][:4] + 100
    # The fit is perfect, so half a rounding of its large bias is up to 1e-3 of the gap's floor.
    fit = ridge.fit_summary(in_chunks(wide, y[:4], edges=[1]), ALPHAS, tol=1e-2)
    np.testing.assert_array_equal(fit.rank, 3)
    assert_optimal(fit, wide, y[:4])


def test_nearly_dependent_columns_survive_a_summary():
    X, y = data()
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    fit = ridge.fit_summary(in_chunks(X, y), ALPHAS)
    close(fit.model.w[0, 0], ridge_solution(X, y[:, 0], 0)[0], "float32", float32=1e-3)
    best = ridge_objective(*ridge_solution(X, y[:, 0], 0), X, y[:, 0], 0)
    model = fit.model[0, 0]
    assert 1 - best / ridge_objective(model.w, model.b, X, y[:, 0], 0) <= fit.gap[0, 0]


def test_many_merges_do_not_drift():
    X, y = data(20)
    X += 100
    halves, copies = (ridge.summarise(X[:9], y[:9]), ridge.summarise(X[9:], y[9:])), 50_000
    summary = jax.lax.fori_loop(
        1,
        copies,
        lambda _, total: total.merge(halves[0]).merge(halves[1]),
        halves[0].merge(halves[1]),
    )
    assert_optimal(ridge.fit_summary(summary, ALPHAS), X, y, np.full(20, copies), within=2e-6)


def test_chunks_of_any_length_compile_nothing(caplog):
    X, y = data()
    with jax.log_compiles():
        for length in range(1, 257, 15):
            plain = ridge.summarise(X[:length], y[:length])
            rows, weight = jax.device_put(X[:length]), np.ones(length)
            assert (
                plain.merge(ridge.summarise(rows, y[:length], sample_weight=weight)).features == D
            )
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]


def test_times_survive_float32_one_row_at_a_time():
    X, y = data(60)
    X = X.astype(float)
    X[:, 0], y[:, 0] = 1.7e9 + np.arange(60), np.arange(60) / 2
    fit = ridge.fit_summary(in_chunks(X, y, edges=range(1, 60)), ALPHAS)
    np.testing.assert_allclose(
        X @ np.asarray(fit.model.w[0, 0]) + fit.model.b[0, 0].item(), y[:, 0], atol=1e-3
    )
    np.testing.assert_allclose(fit.model.w[0, 0], [0.5, 0, 0, 0, 0, 0], atol=1e-5)


def test_a_file_is_walked_in_slabs(tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_ENTRIES", 2**15)
    X, y = data(2 * moments.QR_ROWS + 100)
    np.save(tmp_path / "X.npy", X)
    edited = np.load(tmp_path / "X.npy", mmap_mode="c")
    edited[:, 0] *= 2
    assert_optimal(ridge.fit_summary(ridge.summarise(edited, y), ALPHAS), X * [2, 1, 1, 1, 1, 1], y)
    np.testing.assert_array_equal(edited[:, 0], 2 * X[:, 0])
    edited[4150, 2] = np.inf
    with pytest.raises(ValueError, match=r"X\[4150, 2\] is inf"):
        ridge.summarise(edited, y)


def test_bad_values_under_a_trace_spoil_only_their_target():
    X, y = data(256)
    y[7, 1] = np.nan
    with pytest.warns(ConvergenceWarning, match="not finite"):
        fit = ridge.fit_summary(jax.jit(ridge.summarise)(X, y), ALPHAS)
    np.testing.assert_array_equal(fit.status[0], [Status.CONVERGED, Status.INVALID_INPUT])
    assert jnp.isnan(fit.model.w[:, 1]).all()
    close(fit.model.w[0, 0], ridge_solution(X, y[:, 0], 0)[0], "float32")


def test_misuse_is_named():
    X, y = data(9)
    summary = ridge.summarise(X, y)
    with pytest.raises(ValueError, match="same columns"):
        summary.merge(ridge.Summary(summary.moments, ()))
    with pytest.raises(ValueError, match="no row of positive weight"):
        ridge.fit_summary(ridge.summarise(X, y, sample_weight=np.zeros(9)))
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is -1"):
        ridge.summarise(X, y, sample_weight=-np.ones(9))
    with pytest.raises(ValueError, match="own summary"):
        ridge.summarise(X, y, sample_weight=np.ones((9, T)))
    with pytest.raises(ValueError, match="X has 9 rows"):
        ridge.summarise(X, y[:8])
    with pytest.raises(ValueError, match="enable_x64"):
        ridge.fit_summary(jax.tree.map(lambda leaf: np.asarray(leaf, float), summary))


def test_partial_fit_equals_fit_and_survives_pickling():
    X, y = data()
    model = Ridge(alpha=[1e-2, 30]).partial_fit(X[:5], y[:5], sample_weight=0)
    assert not hasattr(model, "coef_")
    model = pickle.loads(pickle.dumps(model.partial_fit(X[:200], y[:200])))
    model.partial_fit(sparse.csr_array(X[200:400]), y[200:400])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(np.nan * X[:5], y[:5])
    model.partial_fit(X[400:].astype(float), y[400:])
    for t, alpha in enumerate(model.alpha):
        w, b = ridge_solution(X, y[:, t], alpha)
        close(np.append(model.coef_[t], model.intercept_[t]), np.append(w, b), "float32")


def test_partial_fit_after_fit_warns_and_starts_again():
    X, y = data(200)
    model = Ridge(alpha=[1e-2, 30]).partial_fit(X[:50], y[:50]).fit(X[50:100], y[50:100])
    with pytest.warns(UserWarning, match="starts again"):
        model.partial_fit(X[100:], y[100:])
    close(model.coef_[1], ridge_solution(X[100:], y[100:, 1], 30)[0], "float32")
