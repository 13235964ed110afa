"""A scale for each column, an alpha for each target, and cross-validation of many targets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from references import close, random_problem, ridge_solution

from jaxlin import Linear, Penalty, Status, ridge, svm
from jaxlin._core.data import check_data
from jaxlin._verbs import target_blocks
from jaxlin.ridge._leave_one_out import predict_left_out

SHAPES = [(40, 6), (12, 30)]


def optimum(X, y, alpha, scale, weight=None, intercept=True):
    """`(w, b)` from least squares on the rows and the penalty's roots, for unit columns."""
    weight = np.ones(len(y)) if weight is None else weight
    mean, level = (np.average(v, axis=0, weights=weight) * intercept for v in (X, y))
    root = np.sqrt(weight)
    rows = np.r_[root[:, None] * (X - mean), np.diag(np.sqrt(alpha * scale))]
    unit = np.where(rows.any(axis=0), np.linalg.norm(rows, axis=0), 1)
    w = np.linalg.lstsq(rows / unit, np.r_[root * (y - level), 0 * scale], rcond=1e-13)[0] / unit
    return w, level - w @ mean


def value(w, b, X, y, alpha, scale, weight=1.0):
    w = np.asarray(w, float)
    return np.sum(weight * (y - X @ w - float(b)) ** 2) + alpha * scale @ w**2


def problem(shape, free=2, targets=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) + 1
    Y = X @ rng.normal(size=(shape[1], targets)) + rng.normal(size=(shape[0], targets))
    scale = np.r_[np.zeros(free), 10 ** rng.uniform(-1, 1, shape[1] - free)]
    return tuple(part.astype(np.float32).astype(float) for part in (X, Y, scale))


def assert_optimal(lane, X, y, alpha, scale, weight=None, intercept=True):
    w, b = optimum(X, y, alpha, scale, weight, intercept)
    setting = X, y, alpha, scale, 1.0 if weight is None else weight
    found = value(lane.model.w, lane.model.b, *setting)
    assert lane.converged
    assert np.linalg.norm(lane.model.w - w) <= 1e-2 * np.linalg.norm(w)
    assert 1 - value(w, b, *setting) / found <= lane.gap
    np.testing.assert_allclose(lane.objective, found, rtol=1e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(40, 5), (20, 18), (20, 60), (900, 120), (120, 900)])
def test_scaled_problems_against_least_squares(shape, intercept, dtype):
    for seed in range(2 if max(shape) > 100 else 12):
        X, y, weight = random_problem(seed, *shape, decades=2)
        scale = 4.0 ** np.random.default_rng(seed).integers(-4, 5, shape[1])
        scale[: seed % 3] = 0
        grid, options = [1e4, 0.5], {"sample_weight": weight, "fit_intercept": intercept}
        fit = ridge.fit(X, y, grid, penalty=Penalty(scale), **options)
        for lane, alpha in enumerate(grid):
            assert_optimal(fit[lane], X, y, alpha, scale, weight, intercept)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_traced_scale_may_hold_zeros_or_be_bad(shape, monkeypatch):
    # As on an accelerator, the program has to do without the host.
    monkeypatch.setattr("jaxlin._engine.ridge.task.can_call_back", lambda *_: False)
    X, Y, scale = problem((shape[0] + 1, shape[1]))
    # The last lane frees a column that float32 cannot tell from another free one.
    X[:, 3] = (X[:, 0] + 3e-7 * X[:, 3]).astype(np.float32)
    scales = np.stack([scale, scale + 1, scale - 1, scale * (np.arange(len(scale)) != 3)])
    fits = jax.vmap(lambda scale: ridge.fit(X, Y[:, 0], 2.0, penalty=Penalty(scale)))(scales)
    for lane in 0, 1:
        assert_optimal(fits[lane], X, Y[:, 0], 2.0, scales[lane])
    assert list(fits.status[2:]) == [Status.INVALID_INPUT, Status.PRECISION]


@pytest.mark.parametrize("shape", SHAPES)
def test_free_columns_that_are_dependent_or_constant(shape, dtype):
    X, Y, scale = problem(shape, free=4)
    X[:, :4] = np.c_[np.eye(3)[np.arange(len(X)) % 3], np.full(len(X), 0.125)]
    fit, penalty = ridge.fit(X, Y[:, 0], 2.0, penalty=Penalty(scale)), Penalty(scale)
    w, b = optimum(X, Y[:, 0], 2.0, scale)
    assert fit.converged
    close(fit.model(X), X @ w + b, dtype)
    assert abs(fit.model.w).max() < 3 * abs(w).max()
    np.testing.assert_array_equal(ridge.is_unique(X, [0, 2], penalty=penalty), [False, False])
    assert ridge.is_unique(X[:, [0, 1, 4, 5]], 2, penalty=Penalty(scale[[0, 1, 4, 5]]))


@pytest.mark.parametrize("shape", SHAPES)
def test_without_a_penalty_the_scales_choose_among_optima(shape, x64):
    X, Y, scale = problem(shape, free=0)
    X[:, 1] = 2 * X[:, 0]

    def least(scale):
        return ridge_solution(X / np.sqrt(scale), Y[:, 0], 0)[0] / np.sqrt(scale)

    def fitted(scale):
        return ridge.fit(X, Y[:, 0], 0.0, penalty=Penalty(scale)).model.w

    nudge = np.cos(np.arange(len(scale))) * scale
    w, slope = jax.jvp(fitted, (scale,), (nudge,))
    close(w, least(scale), "float64")
    close(slope, (least(scale + 1e-5 * nudge) - least(scale - 1e-5 * nudge)) / 2e-5, "float32")


@pytest.mark.parametrize("shape", [(2100, 2060), (2060, 2100)])
def test_sparse_columns_with_scales(shape):
    rng = np.random.default_rng(0)
    X = sp.random_array(shape, density=0.003, rng=rng, dtype=np.float32).tocsr()
    Y, scale = rng.normal(size=(shape[0], 2)), np.r_[0, 0, rng.choice([0.25, 4], shape[1] - 2)]
    fit = ridge.fit(X, Y, [[1, 8]], penalty=Penalty(scale))
    rows = sp.hstack([X.astype(float), np.ones((shape[0], 1))])
    for target, alpha in enumerate([1, 8]):
        hessian = (rows.T @ rows).toarray() + np.diag(np.r_[alpha * scale, 0])
        close(fit.model.flat[0, target], np.linalg.solve(hessian, rows.T @ Y[:, target]), "float32")
    assert fit.converged.all()


@pytest.mark.parametrize("shape", SHAPES)
def test_each_target_has_its_own_alpha(shape, dtype):
    X, Y, scale = problem(shape)
    alpha, penalty = np.array([[1e-3, 1, 1e9], [30, 0.5, 2]]), Penalty(scale)
    weights = np.random.default_rng(0).integers(1, 3, Y.shape).astype(float)
    shared = ridge.fit(X, Y, alpha, penalty=penalty)
    summarised = ridge.fit_summary(ridge.summarise(X, Y), alpha, penalty=penalty)
    weighted = ridge.fit(X, Y, alpha, penalty=penalty, sample_weight=weights)
    np.testing.assert_allclose(shared.strength, alpha, rtol=1e-6)
    values = ridge.objective(shared.model, X, Y, alpha, penalty=penalty)
    np.testing.assert_allclose(values, shared.objective, rtol=1e-4)
    for k, t in np.ndindex(alpha.shape):
        assert_optimal(shared[k, t], X, Y[:, t], alpha[k, t], scale)
        assert_optimal(summarised[k, t], X, Y[:, t], alpha[k, t], scale)
        assert_optimal(weighted[k, t], X, Y[:, t], alpha[k, t], scale, weights[:, t])


@pytest.mark.parametrize("shape", SHAPES)
def test_derivatives_by_scale_and_by_each_alpha(shape, dtype):
    X, Y, scale = problem(shape)
    alpha, probe = np.array([[0.5, 3, 20]]), np.cos(np.arange(shape[1] + 1))

    def loss(scale, alpha):
        fit = ridge.fit(X, Y, alpha, penalty=Penalty(scale))
        return jnp.sum(fit.model.flat @ probe) + fit.objective.sum() / 100

    by_scale, by_alpha = np.zeros_like(scale), np.zeros_like(alpha)
    rows = np.c_[X, np.ones(len(X))]
    for t, strength in enumerate(alpha[0]):
        w = optimum(X, Y[:, t], strength, scale)[0]
        back = np.linalg.solve(rows.T @ rows + np.diag(np.r_[strength * scale, 0]), probe)[:-1]
        by_scale += strength * (w**2 / 100 - back * w)
        by_alpha[0, t] = scale @ (w**2 / 100 - back * w)
    found = jax.grad(loss, (0, 1))(scale, alpha)
    close(found[0], by_scale, dtype, float32=2e-3)
    close(found[1], by_alpha, dtype, float32=2e-3)


def test_the_objective_has_the_whole_penalty(x64):
    X, Y, scale = problem((8, 3), free=1)
    w, y, penalty = np.array([1.0, -2, 3]), Y[:, 0], Penalty(scale, l1_ratio=0.25)
    call, residual = (Linear(w, 0.5), X, y, 2.0), y - X @ w - 0.5
    expected = residual @ residual + 2 * scale @ (0.75 * w**2 + 0.5 * abs(w))
    np.testing.assert_allclose(ridge.objective(*call, penalty=penalty), expected)
    slope = -2 * residual @ X + 2 * scale * (1.5 * w + 0.5 * np.sign(w))
    np.testing.assert_allclose(ridge.gradient(*call, penalty=penalty).w, slope)
    hessian = ridge.hessian(*call, penalty=penalty)[:3, :3]
    np.testing.assert_allclose(hessian, 2 * X.T @ X + np.diag(3 * scale))


@pytest.mark.parametrize("shape", SHAPES)
def test_training_with_scales(shape):
    X, Y, scale = problem(shape)
    fit = ridge.train(X, Y[:, 0], [0.5, 20], penalty=Penalty(scale))
    for lane, alpha in enumerate([0.5, 20]):
        assert_optimal(fit[lane], X, Y[:, 0], alpha, scale)


def left_out(X, y, alpha, scale):
    fits = (optimum(np.delete(X, i, 0), np.delete(y, i), alpha, scale) for i in range(len(y)))
    return np.array([row @ w + b for row, (w, b) in zip(X, fits, strict=True)])


@pytest.mark.parametrize("free", [0, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_left_out_predictions_are_those_of_refits(shape, free, dtype):
    X, Y, scale = problem(shape, free, targets=2)
    data = check_data(X, Y, None, labels=False, penalty=Penalty(scale), zero_scale=True)
    fit, predictions = predict_left_out(True, data, np.array([0.25, 8], dtype))
    expected = np.array([[left_out(X, y, alpha, scale) for y in Y.T] for alpha in (0.25, 8)])
    assert fit.converged.all()
    close(predictions, expected.swapaxes(1, 2), dtype)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_leave_one_out_score_has_a_derivative_by_scale(shape, x64):
    X, Y, scale = problem(shape)
    y, nudge = Y[:, 0], 1 + np.cos(np.arange(len(scale)))

    def score(scale):
        return ridge.cross_validate(X, y, [2.0], penalty=Penalty(scale)).scores[0]

    at, beyond = (
        -np.mean((left_out(X, y, 2, scale + step * nudge) - y) ** 2) for step in (0, 1e-7)
    )
    np.testing.assert_allclose(jax.jvp(score, (scale,), (nudge,)), [at, (beyond - at) / 1e-7], 1e-4)


def test_the_default_grid_follows_the_scales():
    X, Y, scale = problem((40, 6), free=0)
    scaled = ridge.cross_validate(X, Y, penalty=Penalty(1e6 * scale))
    np.testing.assert_allclose(
        scaled.strengths, ridge.cross_validate(X / np.sqrt(1e6 * scale), Y).strengths, rtol=1e-3
    )


def test_what_cannot_work_is_refused_by_name():
    X, Y, _ = problem((8, 3))
    lasso = Penalty(l1_ratio=1.0)
    calls = {
        "ridge.train": lambda: ridge.train(X, Y, 1, penalty=lasso),
        "ridge.is_unique": lambda: ridge.is_unique(X, 1, penalty=lasso),
        "ridge.fit_summary": lambda: ridge.fit_summary(ridge.summarise(X, Y), 1, penalty=lasso),
        r"\(K, 3\) to give": lambda: ridge.fit(X, Y, np.ones((3, 2))),
        "a label for each of the 8 rows": lambda: ridge.cross_validate(X, Y, folds=[0, 1]),
        "at least two groups": lambda: ridge.cross_validate(X, Y, folds=np.zeros(8)),
        "missing group": lambda: ridge.cross_validate(X, Y, folds=[0, 1, np.nan, 1] * 2),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
@pytest.mark.parametrize("per_target", [True, False])
@pytest.mark.parametrize("shape", [(30, 5), (18, 40)])
def test_folds_by_run_score_correlations_a_block_at_a_time(shape, per_target, monkeypatch, dtype):
    monkeypatch.setattr(target_blocks, "ENTRIES", 1)
    X, Y, scale = problem(shape, targets=70)
    run, grid = np.array(["b", "a", "c"])[np.arange(len(X)) % 3], [0.1, 3, 100]
    options = {"scoring": "correlation", "per_target": per_target, "penalty": Penalty(scale)}
    found = ridge.cross_validate(X, Y, grid, folds=run, fold_models=False, **options)
    expected = np.zeros((3, 3, 70))
    for fold, k, t in np.ndindex(expected.shape):
        held = run == "abc"[fold]
        w = optimum(X[~held], Y[~held, t], grid[k], scale)[0]
        expected[fold, k, t] = np.corrcoef(X[held] @ w, Y[held, t])[0, 1]
    expected = expected if per_target else expected.mean(axis=-1)
    assert found.fold_models is None
    close(found.fold_scores, expected, dtype)
    best = np.broadcast_to(np.take(grid, expected.mean(axis=0).argmax(axis=0)), 70)
    for t in 0, 69:
        assert_optimal(found.fit[t], X, Y[:, t], best[t], scale)


def test_leave_one_out_without_keeping_models(monkeypatch):
    monkeypatch.setattr(target_blocks, "ENTRIES", 1)
    X, Y, _ = problem((10, 3), targets=70)
    found = ridge.cross_validate(X, Y, [0.5, 9], per_target=True, fold_models=False)
    errors = [np.mean((left_out(X, Y[:, 69], a, np.ones(3)) - Y[:, 69]) ** 2) for a in (0.5, 9)]
    close(-found.scores[:, 69], errors, "float32")
    assert_optimal(found.fit[69], X, Y[:, 69], [0.5, 9][np.argmin(errors)], np.ones(3))


def test_a_constant_has_no_correlation_and_other_families_take_groups():
    X = problem((12, 3))[0]
    run = np.arange(12) // 4
    found = ridge.cross_validate(X, np.full(12, 0.1), [1], folds=run, scoring="correlation")
    assert found.scores == 0
    y, pairs = np.arange(12) % 2 == 0, [(run != k, run == k) for k in range(3)]
    by_run = svm.cross_validate(X, y, [1], folds=run, fold_models=False)
    assert by_run.fold_models is None
    np.testing.assert_array_equal(
        by_run.fold_scores, svm.cross_validate(X, y, [1], folds=pairs).fold_scores
    )
