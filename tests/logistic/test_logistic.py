"""The verbs of `jaxlin.logistic` on binary labels and independent columns."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from references import X4, XB, close, logistic_objective, logistic_solution, y4, yB
from scipy.optimize import brentq
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from jaxlin import Linear, Penalty, Status, logistic, losses
from jaxlin._engine.solvers import newton

GRID = np.array([0.6, 60.0, 6000.0])
WEIGHT = np.arange(60.0) % 4
YB = np.column_stack([yB, np.sign(XB[:, 0] * XB[:, 1] + XB[:, 0])])


def assert_true_gaps(fit, X, y, weight=None, tol=1e-4):
    for lane in fit:
        problem = X, y, float(lane.strength), weight
        reached = logistic_objective(lane.model.w, lane.model.b, *problem)
        assert lane.objective == pytest.approx(reached, rel=1e-5)
        best = logistic_objective(*logistic_solution(*problem), *problem)
        assert 1 - best / reached <= lane.gap <= tol


def test_the_loss_is_right_at_zero_and_in_both_tails(dtype):
    scores = np.array([-1e30, -80, -20, 0, 20, 80, 1e30], dtype)
    expected = np.logaddexp(0, -scores), -expit(-scores), expit(scores) * expit(-scores)

    def loss(score):
        return losses.logistic(score, 1.0)

    by_autodiff = jax.vmap(lambda at: (loss(at), jax.grad(loss)(at), jax.hessian(loss)(at)))
    for found in jax.jit(by_autodiff)(scores), losses.logistic.derivatives(scores, scores**0):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_closed_forms_equal_autodiff(variant, x64):
    model, penalty = Linear(np.array([0.7, -2.0]), np.array(0.3)), Penalty(np.array([1.0, 3]))

    def by_formula(flat):
        by_row = jnp.logaddexp(0, -yB * (XB @ flat[:2] + flat[2]))
        return flat[:2] ** 2 @ penalty.scale / 2 + 9 * jnp.average(by_row, weights=WEIGHT)

    def closed(model):
        verbs = logistic.objective, logistic.gradient, logistic.hessian
        return [verb(model, XB, yB, 9.0, sample_weight=WEIGHT, penalty=penalty) for verb in verbs]

    value, gradient, hessian = variant(closed)(model)
    close(value, by_formula(model.flat), "float64")
    close(gradient.flat, jax.jit(jax.grad(by_formula))(model.flat), "float64")
    close(hessian, jax.jit(jax.hessian(by_formula))(model.flat), "float64")


def test_independent_columns_with_weights_and_their_duals(dtype, strict):
    fit = logistic.fit(XB, YB > 0, GRID, sample_weight=WEIGHT)
    chex.assert_shape(fit.model.w, (3, 2, 2))
    for target, y in enumerate(YB.T):
        assert_true_gaps(fit[:, target], XB, y, WEIGHT)
        w, b = logistic_solution(XB, y, 60, WEIGHT)
        duals = 60 * WEIGHT / WEIGHT.sum() * expit(-y * (XB @ w + b))
        close(fit.dual[1, target], duals, dtype, float32=1e-2, float64=1e-4)


def test_separable_data_at_a_large_C(variant):
    grid = np.array([1e2, 1e6, 1e12, 1e20])
    fit = variant(lambda X: logistic.fit(X, y4, grid))(X4)
    assert (fit.status == Status.CONVERGED).all()
    expected = [brentq(lambda w, C=C: w - C * (expit(-w) / 2 + expit(-2 * w)), 0, 99) for C in grid]
    np.testing.assert_allclose(fit.model.w[:, 0], expected, rtol=1e-3)


def test_a_lane_with_one_class_is_finite_and_sure():
    weights = np.array([[0, 0, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1.0]]).T
    fit = logistic.fit(X4, np.tile(y4[:, None], 3), 4.0, sample_weight=weights)
    assert list(fit.status) == [Status.ONE_CLASS, Status.ONE_CLASS, Status.CONVERGED]
    np.testing.assert_array_equal(fit.model[:2].flat, [[0, 40], [0, -40]])
    np.testing.assert_allclose(logistic.probabilities(fit.model, X4[0])[:2], [1, 0], atol=1e-17)


def test_the_derivative_by_C_beside_a_lane_with_one_class():
    def found(C):
        weights = np.array([[0, 0, 1, 1], [1, 1, 1, 1.0]]).T
        return logistic.fit(X4, np.tile(y4[:, None], 2), C, sample_weight=weights).model.w[:, 0]

    above, below = (logistic_solution(X4, y4, C)[0][0] for C in (4.01, 3.99))
    np.testing.assert_allclose(jax.jit(jax.jacrev(found))(4.0), [0, (above - below) / 0.02], 1e-3)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_sampled_steps_finish_a_long_sweep_with_rare_features(offset, monkeypatch):
    """`X` is large enough to stay in float32, and sorted by label."""
    rng = np.random.default_rng(0)
    X = np.float32(rng.random((30000, 36)) < np.geomspace(0.5, 1e-4, 36)[None])
    y = np.where(X @ rng.normal(size=36) + rng.logistic(size=30000) > 0, 1, -1)
    X, y = X[np.argsort(y)] + np.float32(offset), np.sort(y)
    monkeypatch.setattr(newton, "step", lambda *_: pytest.fail("Newton's method took over."))
    fit = logistic.fit(X, y, 30000 * np.logspace(-3, 1, 5))
    assert fit.converged.all()
    for lane in fit[::4]:
        w = logistic_solution(X - np.float32(offset), y, float(lane.strength))[0]
        assert np.linalg.norm(lane.model.w - w) <= 2e-3 * np.linalg.norm(w)


@pytest.mark.parametrize("verb", [logistic.fit, partial(logistic.train, tol=1e-5)])
def test_data_too_large_to_factorise(verb):
    rng = np.random.default_rng(0)
    X = sp.random_array((6000, 6000), density=1e-3, rng=rng, dtype=np.float32).tocsr()
    y = np.where(X @ rng.normal(size=6000) > 0.2, 1, -1)
    for lane in verb(X, y, [600.0, 6e4]):
        w, b, C = np.asarray(lane.model.w, float), float(lane.model.b), float(lane.strength)
        pull = C / 6000 * y * expit(-y * (X @ w + b))
        assert lane.converged
        assert np.linalg.norm(w - pull @ X) <= 1e-2 * np.linalg.norm(w)
        assert abs(pull.sum()) <= 1e-3 * abs(pull).sum()


@pytest.mark.parametrize("options", [{}, {"optimizer": optax.adam(0.05), "steps": 300}])
def test_training(options):
    X = XB * [1, 100] + 5
    assert_true_gaps(
        logistic.train(X, yB, GRID, sample_weight=WEIGHT, **options), X, yB, WEIGHT, 1e-3
    )


def test_training_from_a_file(tmp_path):
    X = np.float32(XB * [1, 100] + 5)
    np.save(tmp_path / "X.npy", X)
    mapped, y = np.load(tmp_path / "X.npy", mmap_mode="r"), np.column_stack([yB, 0 * yB - 1])
    fit = logistic.train(mapped, y, GRID, batch_size=16, steps=100)
    assert_true_gaps(fit[:, 0], X, yB, tol=1e-3)
    np.testing.assert_array_equal(fit.model.b[:, 1], -40)


@pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
def test_cross_validation_equals_refits():
    def held_out(C, train, validation):
        w, b = logistic_solution(XB[train], yB[train], C)
        return -log_loss(yB[validation], expit(XB[validation] @ w + b))

    splits = list(StratifiedKFold(5).split(XB, yB))
    cv = logistic.cross_validate(XB, yB, GRID, scoring="neg_log_loss")
    close(
        cv.fold_scores, [[held_out(C, *s) for C in GRID] for s in splits], "float32", float32=3e-3
    )
    close(cv.fit.model.w, logistic_solution(XB, yB, 60)[0], "float32", float32=1e-2)


def test_the_log_loss_of_a_softmax_is_that_of_its_classes():
    labels, held = np.digitize(XB[:, 0] + yB, [-1, 1]), np.arange(60) % 3 == 0
    Y, options = logistic.one_vs_rest(labels, 3), {"loss": "softmax", "scoring": "neg_log_loss"}
    cv = logistic.cross_validate(XB, Y, [40.0], folds=(~held, held), **options)
    peer = LogisticRegression(tol=1e-10).fit(XB[~held], labels[~held]).predict_proba(XB[held])
    assert cv.scores[0] == pytest.approx(-log_loss(labels[held], peer), rel=1e-3)


def test_probabilities(variant, strict):
    w, b = np.float32([[1, 2], [0, -40], [300, 0]]), np.float32([0, 1, -1])
    scores = XB @ w.T + b[None]

    def both(model):
        return [logistic.probabilities(model, XB, loss=loss) for loss in ("logistic", "softmax")]

    found = variant(both)(Linear(w, b))
    np.testing.assert_allclose(found, [expit(scores), softmax(scores, 1)], 1e-3, 1e-35)


def test_a_model_without_classes_has_no_softmax():
    with pytest.raises(ValueError, match="axis of classes"):
        logistic.probabilities(Linear(np.ones(2), 0.0), XB, loss="softmax")
    with pytest.raises(ValueError, match="pass 'logistic'"):
        logistic.fit(XB, yB, 1.0, loss="hinge")


def test_a_concrete_call_compiles_nothing(caplog):
    with jax.log_compiles():
        cv = logistic.cross_validate(XB[:53], YB[:53], folds=0.3, scoring="neg_log_loss")
        logistic.probabilities(cv.fit.model, XB[:51])
        logistic.hessian(cv.fit.model, XB[:51], YB[:51], 2.0)
    assert "Compiling" not in caplog.text
