"""Penalties that scale, select and constrain, against derivations, Clarabel and SciPy."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from references import X4, XB, close, y4, yB
from scipy.optimize import nnls
from stressing import penalties

import jaxlin
from jaxlin import Penalty, Status, logistic, losses, ridge, svm

LASSO = Penalty(l1_ratio=1.0)
# Seeds of problems with weights.
TALL, WIDE = 1, 14


def regression(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)).astype(np.float32).astype(float)
    return X, X[:, :3] @ [2, -1, 0.5] + 0.5 * rng.normal(size=n) + 3


def assert_lasso_conditions(fit, X, y, alpha, slack=2e-3):
    """`|xᵀ r| ≤ alpha`, with equality and the sign of `w` wherever that is not zero."""
    w = np.asarray(fit.model.w, float)
    residual = y - X @ w - float(fit.model.b)
    pull = (residual - residual.mean()) @ X / alpha
    assert abs(residual.mean()) <= slack * residual.std()
    assert abs(pull).max() <= 1 + slack
    np.testing.assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=slack)


@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
@pytest.mark.parametrize(("loss", "penalty"), penalties.PAIRS)
def test_every_pair_against_clarabel(loss, penalty):
    for seed in TALL, WIDE:
        case = penalties.case_of(loss, penalty, seed)
        right = [penalties.reference(case, C) for C in case.problem.strengths]
        # Float32 cannot hold a model that meets every row of wide data at its kink.
        admitted = seed == WIDE and loss in ("epsilon_insensitive", "quantile")
        for dtype in "float32", "float64":
            allowed = (
                {"converged", "precision"} if admitted and dtype == "float32" else {"converged"}
            )
            outcomes = penalties.judge(case, right, "fit", "plain", dtype)
            assert {outcome.verdict for outcome in outcomes} <= allowed, outcomes


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("squared_error", "elastic_net"), ("hinge", "nonnegative_lasso"), ("logistic", "lasso")],
)
def test_compiled_fits_and_their_derivatives(loss, penalty, strict):
    for seed in 1, 11, 21:
        case = penalties.case_of(loss, penalty, seed)
        right = [penalties.reference(case, C) for C in case.problem.strengths]
        outcomes = penalties.judge(case, right, "derivative", "jit", "float64")
        assert {outcome.verdict for outcome in outcomes} == {"converged"}, outcomes


def test_soft_thresholding_and_its_derivatives(x64):
    """The columns are orthogonal, so `w = (xᵀy ∓ alpha s ρ) / (4 + alpha s (1 - ρ))`."""
    X, y = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]), np.array([1.0, 2, 3, 5])

    def w(alpha, penalty):
        return ridge.fit(X, y, alpha, penalty=penalty).model.w

    penalty = Penalty(np.array([1.0, 2.0]), 0.5)
    np.testing.assert_allclose(w(4.0, penalty), [-0.5, 0], atol=1e-12)
    assert w(4.0, penalty)[1] == 0
    by_alpha, by_penalty = jax.jit(jax.jacrev(w, (0, 1)))(4.0, penalty)
    close(by_alpha, [1 / 8, 0], "float64")
    close(by_penalty.scale, [[1 / 2, 0], [0, 0]], "float64")
    close(by_penalty.l1_ratio, [1 / 3, 0], "float64")


@pytest.mark.parametrize(("n", "d"), [(400, 12), (40, 400)])
def test_a_lasso_path_meets_its_conditions(n, d, dtype):
    X, y = regression(n, d)
    X += 5
    largest = abs((y - y.mean()) @ X).max()
    alphas = largest * np.geomspace(1.001, 1e-2, 8)
    fits = ridge.fit(X, y, alphas, penalty=LASSO)
    assert not np.any(fits.model.w[0])
    assert fits.dual is None
    close(fits.objective, ridge.objective(fits.model, X, y, alphas, penalty=LASSO), dtype)
    for lane, alpha in enumerate(alphas):
        assert_lasso_conditions(fits[lane], X, y, alpha)


def test_a_sparse_lasso_meets_its_conditions(x64):
    rng = np.random.default_rng(0)
    X = sp.random_array((2100, 2200), density=0.005, rng=rng, format="csr")
    y = X @ (rng.normal(size=2200) * (rng.random(2200) < 0.1)) + 0.1 * rng.normal(size=2100)
    fits = ridge.fit(X, y, [3.0, 0.3], penalty=LASSO)
    assert np.count_nonzero(fits.model.w[1]) > 100
    for lane, alpha in enumerate([3.0, 0.3]):
        assert_lasso_conditions(fits[lane], X, y, alpha, slack=1e-6)


@pytest.mark.parametrize(("n", "d"), [(60, 8), (20, 30), (10, 60)])
def test_non_negative_least_squares(n, d, dtype):
    X, y = regression(n, d)
    options = {"penalty": Penalty(nonnegative=True), "fit_intercept": False}
    fits, (w, distance) = ridge.fit(X, y, [0.0, 1.0], **options), nnls(X, y)
    np.testing.assert_allclose(fits.objective[0], distance**2, rtol=1e-5, atol=1e-8)
    if distance > 1e-6:
        close(fits.model.w[0], w, dtype)
        np.testing.assert_array_equal(fits.model.w[0] == 0, w == 0)
    close(fits.model.w[1], nnls(np.r_[X, np.eye(d)], np.r_[y, np.zeros(d)])[0], dtype)


def test_a_scale_of_zero_leaves_a_lasso_column_free(x64):
    X, y = regression(50, 4)
    fits = ridge.fit(X, y, [1e6, 1e7], penalty=Penalty(np.array([1.0, 0, 1, 1]), 1.0))
    close(fits.model.w, [[0, np.polyfit(X[:, 1], y, 1)[0], 0, 0]] * 2, "float64")


def test_each_target_has_its_own_lasso_alpha_and_weights(x64):
    X, y = regression(50, 4)
    Y, alpha = np.c_[y, -2 * y], np.array([[3.0, 6.0], [30.0, 60.0]])
    w = ridge.fit(X, Y, alpha, penalty=LASSO).model.w
    close(w[:, 1], -2 * w[:, 0], "float64")
    counts = np.random.default_rng(0).integers(3, size=50)
    fits = ridge.fit(X, y, alpha[:, 0], sample_weight=counts, penalty=LASSO)
    assert_lasso_conditions(fits[1], X.repeat(counts, axis=0), y.repeat(counts), 30.0, 1e-6)


@pytest.mark.parametrize("loss", ["hinge", "logistic", "quantile", "ridge"])
def test_the_default_grid_starts_where_w_leaves_zero(loss):
    X, y = regression(120, 6)
    y, penalty = y > 4 if loss in ("hinge", "logistic") else y, Penalty(np.arange(1.0, 7), 0.8)
    if loss == "ridge":
        found = ridge.cross_validate(X, y, penalty=penalty, folds=3)
        w = ridge.fit(X, y, found.strengths[-1] * np.array([1, 0.99]), penalty=penalty).model.w
    else:
        loss = losses.quantile(0.3) if loss == "quantile" else getattr(losses, loss)
        found = jaxlin.cross_validate(loss, X, y, penalty=penalty, folds=3)
        # The hinge's null model has many duals, so its grid may start a little early.
        later = 2 if loss == losses.hinge else 1.01
        grid = found.strengths[0] * np.array([0.999, later])
        w = jaxlin.fit(loss, X, y, grid, penalty=penalty).model.w
    assert not np.any(w[0])
    assert np.any(w[1])
    assert found.fit.model.w[0] > 0


def test_the_default_grid_reaches_a_small_column():
    rng = np.random.default_rng(0)
    X = np.c_[1e6 * rng.normal(size=(200, 3)), rng.uniform(0, 0.1, 200)]
    found = ridge.cross_validate(X, 100 * X[:, 3], penalty=LASSO)
    assert found.fit.model.w[3] == pytest.approx(100, rel=0.02)


def test_a_quantile_fit_leaves_that_share_of_rows_below():
    X, y = regression(500, 3)
    fit = jaxlin.fit(losses.quantile(0.9), X, y, 1e5)
    assert np.mean(y < np.asarray(fit.model(X))) == pytest.approx(0.9, abs=0.01)
    with pytest.raises(ValueError, match="between 0 and 1"):
        losses.quantile(90)


def test_objectives_and_gradients_count_the_penalty():
    model, penalty = jaxlin.Linear(np.array([2.0, 0]), 0.0), Penalty(np.array([3.0, 5.0]), 0.25)
    added = svm.objective(model, XB, yB, 1, penalty=penalty) - svm.objective(model, XB, yB, 1)
    assert added == pytest.approx(3 * (0.75 * 2 + 0.25 * 2) - 2)
    by_autodiff = jax.grad(lambda m: logistic.objective(m, XB, yB, 1, penalty=penalty))(model)
    close(logistic.gradient(model, XB, yB, 1, penalty=penalty).w, by_autodiff.w, "float32")
    broken = jaxlin.Linear(-model.w, 0.0)
    assert svm.objective(broken, XB, yB, 1, penalty=Penalty(nonnegative=True)) == np.inf


def test_a_scale_changes_the_unit_of_a_column_and_a_bad_traced_one_fails_its_lane():
    """On `X4` at C = 0.04, no row is on the margin and `w = 0.06 / scale`."""

    def w(scale):
        fit = svm.fit(X4, y4, 0.04, penalty=Penalty(scale))
        return fit.model.w[0], fit.status

    slopes, status = jax.jit(jax.vmap(jax.grad(w, has_aux=True)))(np.array([[2.0], [-1.0]]))
    assert slopes[0, 0] == pytest.approx(-0.06 / 4, rel=1e-4)
    assert status.tolist() == [Status.CONVERGED, Status.INVALID_INPUT]


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        ("l1", "jaxlin.Penalty"),
        (Penalty(l1_ratio=1.5), "from 0 to 1"),
        (Penalty(np.ones(3)), "one entry a feature"),
        (Penalty([1.0, 0.0]), "only ridge takes 0"),
        (Penalty(nonnegative=1), "True or False"),
    ],
)
def test_a_bad_penalty_is_named(penalty, message):
    with pytest.raises((ValueError, TypeError), match=message):
        svm.fit(XB, yB, 1.0, penalty=penalty)


def test_train_refuses_a_penalty_that_selects():
    with pytest.raises(ValueError, match="Use `fit`"):
        svm.train(XB, yB, 1.0, penalty=LASSO)
