"""Softmax and Crammer–Singer fits against Newton's method and Clarabel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from references import close
from stressing import joint
from stressing.joint_answers import objective, optimum
from stressing.judge import FAULTS

import jaxlin
from jaxlin import Penalty, Status, logistic, losses, svm

pytestmark = pytest.mark.usefixtures("strict")
GRID = np.array([30.0, 0.1, 3000])


@pytest.fixture(params=["softmax", "crammer_singer"])
def loss(request):
    return request.param


def fit(loss, *arguments, **options):
    return (logistic if loss == "softmax" else svm).fit(*arguments, loss=loss, **options)


def blobs(n=60, d=5, count=4, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % count
    X = spread * rng.normal(size=(count, d))[labels] + rng.normal(size=(n, d)) + 3
    return X.astype(np.float32).astype(float), labels, np.eye(count)[labels] > 0


def assert_optimal(loss, found, X, labels, weight=None, intercept=True):
    weight = np.ones(len(labels)) if weight is None else weight
    for C, w, b, value, gap, converged in zip(
        *jax.device_get((found.strength, found.model.w, found.model.b)),
        *jax.device_get((found.objective, found.gap, found.converged)),
        strict=True,
    ):
        cost = C * weight / weight.sum()
        best = optimum(loss, X, labels, cost, intercept)
        reached = objective(loss, w, b, X[cost > 0], labels[cost > 0], cost[cost > 0])
        assert converged
        assert reached - best.objective <= gap * reached
        assert gap <= (1e-4 if w.dtype == np.float32 else 1e-8)
        assert value == pytest.approx(reached, rel=2e-5)
        assert np.linalg.norm(w - best.w) <= 0.01 * np.linalg.norm(best.w)
        assert abs(b.sum()) <= 1e-5 * abs(b).max()


@pytest.mark.parametrize("shape", [(60, 5), (20, 50), (200, 210)], ids=str)
def test_optimum(loss, shape, dtype):
    X, labels, Y = blobs(*shape, spread=2 / shape[1] ** 0.5)
    found = fit(loss, X.astype(dtype), Y, GRID[: 1 if shape[0] > 100 else 3])
    assert found.model.w.shape[1:] == (4, shape[1])
    assert_optimal(loss, found, X, labels)


def test_compiled_with_weights(loss):
    X, labels, Y = blobs()
    weight = np.arange(60) % 3 / 2
    X[0], Y[3] = 1e30, False
    found = jax.jit(lambda X, Y, weight: fit(loss, X, Y, GRID, sample_weight=weight))(X, Y, weight)
    assert_optimal(loss, found, X, labels, weight)
    assert_optimal(loss, fit(loss, X, Y, GRID, sample_weight=weight), X, labels, weight)


def test_no_intercept(loss):
    X, labels, Y = blobs()
    found = fit(loss, X, Y, GRID, fit_intercept=False)
    assert not np.asarray(found.model.b).any()
    assert_optimal(loss, found, X, labels, intercept=False)


def test_separable_rows_at_a_large_C(loss):
    X, labels, Y = blobs(spread=6)
    assert_optimal(loss, fit(loss, X, Y, [1e4, 1e9]), X, labels)


def test_two_classes_are_the_binary_problem():
    """With `w₁ = -w₀ = w / 2`, the objective is half the binary one at twice the C."""
    X, labels, Y = blobs(count=2)
    for family, name in (logistic, "softmax"), (svm, "crammer_singer"):
        joint, binary = family.fit(X, Y, 10, loss=name), family.fit(X, labels > 0, 20)
        assert joint.objective.shape == ()
        close(2 * np.asarray(joint.model.w[1]), binary.model.w, "float32", float32=2e-3)


def test_duals_give_w():
    X, _, Y = blobs()
    found = fit("crammer_singer", X, Y, GRID)
    signed = np.asarray(found.dual) * np.where(Y, 1, -1).T
    close(signed @ X, found.model.w, "float32", float32=2e-3)
    assert np.asarray(found[0].support).shape == (4, 60)
    assert not np.asarray(found[0].support).any(axis=0).all()


def test_warm_start(loss):
    X, labels, Y = blobs()
    with jax.enable_x64(True):
        exact = fit(loss, X, Y, GRID)
        assert not np.asarray(fit(loss, X, Y, GRID, init=exact, tol=1e-4).steps).any()
    wild = jaxlin.Linear(1e6 * np.ones((4, 5)).cumsum(axis=0), np.zeros(4))
    for init in wild, fit(loss, X, Y, 1.0):
        assert_optimal(loss, fit(loss, X, Y, GRID, init=init), X, labels)


def test_scaled_penalty(loss):
    X, labels, Y = blobs()
    scale = np.array([1, 4, 0.25, 16, 1])
    best = optimum(loss, X / scale**0.5, labels, np.full(60, 0.5), True)
    found = fit(loss, X, Y, 30, penalty=Penalty(scale=scale))
    close(found.model.w, best.w / scale**0.5, "float32", float32=5e-3)


def test_sparse_rows(loss, variant):
    """Too large to be made dense, with an optimum that the few filled columns determine."""
    X, labels, Y = blobs(2100, 6, 3)
    X *= X > 3
    wide = sp.hstack([sp.csr_array(X), sp.csr_array((2100, 2100))], "csr")
    found = variant(lambda X: fit(loss, X, Y, np.array([50.0])))(jaxlin.prepare(wide))
    assert not np.asarray(found.model.w)[..., 6:].any()
    cut = jax.tree.map(lambda leaf: leaf[..., :6] if leaf.ndim == 3 else leaf, found)
    assert_optimal(loss, cut, X, labels)


def test_a_large_X_in_float32(loss):
    """Its products are rough, and an offset or a large C needs the exact ones."""
    X, labels, Y = blobs(90, 12000, 3, spread=0.02)
    tall, repeats = X[:, :8] * 10, 1500
    for offset, C in (0, 1.0), (0, 1e7), (1000, 1.0):
        rows = (tall + offset).astype(np.float32)
        found = fit(loss, np.tile(rows, (repeats, 1)), np.tile(Y, (repeats, 1)), np.array([C]))
        assert_optimal(loss, found, rows.astype(float), labels)


def test_failures_have_their_status(loss):
    X, _, Y = blobs()
    with pytest.warns(jaxlin.ConvergenceWarning):
        short = fit(loss, X, Y, 3000, max_steps=1)
    assert (short.status, short.steps) == (Status.MAX_STEPS, 1)
    lone = fit(loss, X, Y, 1.0, sample_weight=Y[:, 2])
    assert (lone.status, lone.objective) == (Status.ONE_CLASS, 0)
    np.testing.assert_array_equal(lone.model.flat, np.outer([1, 1, 0, 1], [0] * 5 + [-1000]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.arange(60) < 9}, "one_vs_rest"),
        ({"y": np.ones((60, 4), bool)}, r"number of \+1s in y\[0\] is 4"),
        ({"sample_weight": np.ones((60, 4))}, "one weight a row"),
        ({"penalty": Penalty(l1_ratio=0.5)}, "joint loss takes no penalty with l1_ratio"),
    ],
)
def test_bad_input(change, message):
    X, _, Y = blobs()
    for verb in jaxlin.fit, jaxlin.cross_validate:
        with pytest.raises(ValueError, match=message):
            verb(losses.softmax, **{"X": X, "y": Y, "C": GRID} | change)


@pytest.mark.parametrize("d", [5, 60])
def test_derivatives(loss, d):
    """Both modes in float32, against differences of the reference."""
    X, labels, Y = blobs(24, d, spread=2 / d**0.5)
    rng = np.random.default_rng(1)
    inputs = X, rng.uniform(0.5, 2, 24), np.float64(60 / d)
    nudge = rng.normal(size=X.shape), rng.normal(size=24), np.float64(3)

    def reference(step):
        X, weight, C = (value + step * change for value, change in zip(inputs, nudge, strict=True))
        best = optimum(loss, X, labels, C * weight / weight.sum(), True)
        return np.r_[best.w.ravel(), best.b, best.objective]

    def ours(X, weight, C):
        found = fit(loss, X, Y, C, sample_weight=weight)
        return jnp.concatenate([found.model.w.ravel(), found.model.b, found.objective[None]])

    @jax.jit
    def both_modes(inputs, nudge, seed):
        forward = jax.linearize(ours, *inputs)[1]
        return forward(*nudge), jax.linear_transpose(forward, *inputs)(seed)

    expected, seed = (reference(1e-5) - reference(-1e-5)) / 2e-5, rng.normal(size=4 * d + 5)
    forward, backward = jax.device_get(both_modes(inputs, nudge, 1e-25 * seed))
    for part in np.split(np.arange(len(seed)), [4 * d, 4 * d + 4]):
        close(forward[part], expected[part], "float32", float32=3e-3)
    pulled = sum(np.sum(1e25 * a.astype(float) * b) for a, b in zip(backward, nudge, strict=True))
    assert pulled == pytest.approx(seed @ expected, rel=5e-3)


def test_padded_episodes(loss):
    """Four classes, two of the four, a single one, no rows, and a bad label, in one batch."""
    X, labels, Y = blobs(16, 30, spread=0.3)
    query = blobs(4, 30, seed=1)[0].astype(np.float32)
    weights = np.array([labels >= 0, labels % 2, labels == 2, labels < 0, labels >= 0], float)
    Ys = np.array([Y, Y & (labels % 2 > 0)[:, None], Y, Y, np.maximum(Y, np.roll(Y, 1, 1))])

    def episode(X, Y, weight):
        found = fit(loss, X, Y, 5.0, sample_weight=weight)
        own = jax.nn.log_softmax(found.model(query))[0, 1]
        return jnp.where(found.converged, own, 0), found

    run = jax.jit(jax.vmap(jax.value_and_grad(episode, has_aux=True), (None, 0, 0)))
    (_, found), gradients = jax.device_get(run(X, Ys, weights))
    expected = Status.CONVERGED, Status.CONVERGED, Status.ONE_CLASS, Status.NO_ROWS
    assert tuple(found.status) == (*expected, Status.INVALID_INPUT)
    assert not gradients[2:].any() and not gradients[1, ::2].any()

    def unpadded(X):
        return optimum(loss, X[1::2], labels[1::2] // 2, np.full(8, 5 / 8), True)

    def log_probability(X):
        scores = unpadded(X).w @ query[0] + unpadded(X).b
        return scores[0] - np.logaddexp(*scores)

    close(found.model.w[1, 1::2], unpadded(X).w, "float32", float32=2e-3)
    assert not found.model.w[1, ::2].any() and (found.model.b[1, ::2] == -1000).all()
    nudge = 1e-5 * np.random.default_rng(2).normal(size=X.shape)
    change = (log_probability(X + nudge) - log_probability(X - nudge)) / 2
    assert np.sum(gradients[1] * nudge) == pytest.approx(change, rel=0.01)


def test_hard_problems(loss, dtype):
    """A quick part of `scripts/stress_joint.py`."""
    problems = map(joint.problem_with_classes, range(1, 150, 10))
    verdicts = [
        lane.verdict
        for problem in problems
        for lane in joint.check(loss, problem, [joint.answers_of(loss, problem)], dtype, "plain")
    ]
    assert not set(verdicts) & set(FAULTS)
    assert verdicts.count("converged") >= len(verdicts) - 3
