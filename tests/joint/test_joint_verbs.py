"""The other verbs with a joint loss: evaluation, training, cross-validation and files."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from references import close
from scipy.special import log_softmax
from sklearn.model_selection import StratifiedKFold
from stressing.joint_answers import objective, optimum
from test_joint_fit import blobs

import jaxlin
from jaxlin import Linear, logistic, losses, svm

FAMILIES = {"softmax": logistic, "crammer_singer": svm}
GRID = np.array([3.0, 300])


@pytest.mark.parametrize("loss", FAMILIES)
def test_objective_and_its_derivatives(loss, x64, strict):
    (X, labels, Y), rng, family = blobs(), np.random.default_rng(0), FAMILIES[loss]
    flat, weight = rng.normal(size=(2, 4, 6)), rng.uniform(size=60)
    cost, model = GRID[1] * weight / weight.sum(), Linear.from_flat(flat)

    def plain(flat):
        scores = X @ flat[:, :-1].T + flat[None, :, -1]
        top = jax.nn.logsumexp(scores, 1) if loss == "softmax" else (scores + 1.0 * ~Y).max(1)
        return jnp.sum(flat[:, :-1] ** 2) / 2 + cost @ (top - scores[np.arange(60), labels])

    arguments, options = (model, X, Y, GRID), {"sample_weight": weight, "loss": loss}
    expected = objective(loss, flat[1, :, :-1], flat[1, :, -1], X, labels, cost)
    gradient, hessian = jax.jit(lambda at: (jax.grad(plain)(at), jax.hessian(plain)(at)))(flat[1])
    close(family.objective(*arguments, **options)[1], expected, "float64")
    close(family.gradient(*arguments, **options).flat[1], gradient, "float64")
    close(family.hessian(*arguments, **options)[1], hessian, "float64")
    traced = jax.jit(jax.grad(lambda at: family.objective(at, *arguments[1:], **options).sum()))
    close(traced(model).flat[1], gradient, "float64")
    values = np.asarray(getattr(losses, loss)(model(X), Y))
    close(cost @ values[:, 1] + np.sum(flat[1, :, :-1] ** 2) / 2, expected, "float64")


def test_sure_rows_keep_their_digits():
    scores, Y = np.array([[60.0, 0, 0], [0, 0, 0]], np.float32), np.array([[1, -1, -1], [1, 1, -1]])
    np.testing.assert_allclose(losses.softmax(scores, Y), [2 * np.exp(-60), np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("softmax", {}),
        ("crammer_singer", {}),
        ("softmax", {"batch_size": 30, "tol": 0.02}),
        ("crammer_singer", {"optimizer": optax.adam(optax.cosine_decay_schedule(0.1, 1000))}),
    ],
    ids=["softmax", "crammer_singer", "minibatches", "adam"],
)
def test_train(loss, options):
    X, labels, Y = blobs()
    options = options | ({"tol": 0.02} if "optimizer" in options else {})
    padded = np.c_[Y, np.zeros(60, bool)]
    found = jax.device_get(FAMILIES[loss].train(X, padded, GRID, loss=loss, **options))
    assert found.converged.all() and (found.model.b[:, 4] == -1000).all()
    close(found.history[:, -1], found.objective, "float32", float32=0.01)
    for C, w, b, gap in zip(GRID, found.model.w, found.model.b, found.gap, strict=True):
        cost = np.full(60, C / 60)
        reached = objective(loss, w, b, X, labels, cost)
        assert 1 - optimum(loss, X, labels, cost, True).objective / reached <= gap


@pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
def test_cross_validation_and_files(tmp_path, strict):
    X, labels, Y = blobs()
    found = logistic.cross_validate(X, Y, GRID, folds=3, loss="softmax", scoring="neg_log_loss")
    for fold, (train, test) in enumerate(StratifiedKFold(3).split(X, labels)):
        best = optimum("softmax", X[train], labels[train], np.full(40, GRID[1] / 40), True)
        expected = log_softmax(X[test] @ best.w.T + best.b, axis=1)[Y[test]].mean()
        assert found.fold_scores[fold, 1] == pytest.approx(expected, rel=1e-3)
    same = jaxlin.cross_validate(losses.softmax, X, Y, GRID, folds=3, scoring="neg_loss")
    close(same.scores, found.scores, "float32")
    hinged = svm.cross_validate(X, Y, loss="crammer_singer")
    assert hinged.fit.model.w.shape == (4, 5) and hinged.fit.status.shape == ()
    assert "converged" in repr(hinged.fit) and repr(hinged)
    for fit in found.fit, hinged.fit:
        jaxlin.save(tmp_path / "fit.npz", fit)
        np.testing.assert_array_equal(jaxlin.load(tmp_path / "fit.npz").model.flat, fit.model.flat)
