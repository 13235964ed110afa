from functools import partial

import jax
import numpy as np
import pytest
from references import X4, XB, close, ridge_objective, svm_objective, svm_qp, y4, yB
from sklearn.metrics import r2_score

from jaxlin import Linear, ridge, svm

FAMILIES = {
    "ridge": (ridge, {}, ridge_objective),
    "hinge": (svm, {}, svm_objective),
    "squared": (svm, {"loss": "squared_hinge"}, partial(svm_objective, squared=True)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_closed_forms_match_autodiff(name, dtype):
    family, options, reference = FAMILIES[name]

    @jax.jit
    def by_autodiff(flat, X, y, strength, weight):
        def value(flat):
            return family.objective(
                Linear.from_flat(flat), X, y, strength, sample_weight=weight, **options
            )

        return jax.grad(value)(flat), jax.hessian(value)(flat)

    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, flat, y = rng.normal(size=(9, 3)), rng.normal(size=4), rng.choice([-1.0, 1], 9)
        strength, weight = 10 ** rng.uniform(-2, 2), rng.random(9) * (np.arange(9) > 1)
        arguments = Linear.from_flat(flat), X, y, strength
        keywords = {"sample_weight": weight, **options}
        gradient, hessian = by_autodiff(flat, X, y, strength, weight)
        close(
            family.objective(*arguments, **keywords),
            reference(flat[:3], flat[3], X, y, strength, weight),
            dtype,
        )
        close(family.gradient(*arguments, **keywords).flat, gradient, dtype)
        close(family.hessian(*arguments, **keywords), hessian, dtype)


@pytest.mark.parametrize("name", FAMILIES)
def test_lanes_equal_a_python_loop_when_all_sizes_agree(name):
    family, options, _ = FAMILIES[name]
    rng = np.random.default_rng(0)
    model = Linear(rng.normal(size=(4, 4, 4)), rng.normal(size=(4, 4)))
    X, y, weight = rng.normal(size=(4, 4)), rng.choice([-1.0, 1], (4, 4)), rng.random((4, 4))
    grid = np.array([3.0, 0.1, 7.0, 1.0])
    for verb in family.objective, family.gradient, family.hessian:
        together = verb(model, X, y, grid, sample_weight=weight, **options)
        for k, t in np.ndindex(4, 4):
            alone = verb(model[k, t], X, y[:, t], grid[k], sample_weight=weight[:, t], **options)
            for ours, theirs in zip(*map(jax.tree.leaves, (together[k, t], alone)), strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_row_on_the_margin_pulls_on_nothing():
    model = Linear(np.ones(1), np.zeros(()))
    for gradient in jax.grad(svm.objective), svm.gradient:
        np.testing.assert_array_equal(gradient(model, X4, y4, 4.0).flat, [1, 0])


def test_the_penalty_has_a_zero_gradient_at_zero():
    zero = Linear(np.zeros(1), np.zeros(()))
    np.testing.assert_array_equal(jax.grad(ridge.objective)(zero, X4, 0 * y4, 5.0).flat, 0)


@pytest.mark.parametrize("family", [svm, ridge])
@pytest.mark.parametrize("junk", [1e30, np.nan])
def test_a_row_of_zero_weight_may_hold_anything(family, junk):
    model, X, y = Linear(np.array([0.3]), np.array(0.1)), np.r_[X4, [[junk]]], np.r_[y4, junk]
    padded = jax.value_and_grad(family.objective)(model, X, y, 2.0, sample_weight=[1, 1, 1, 1, 0])
    plain = jax.value_and_grad(family.objective)(model, X4, y4, 2.0)
    np.testing.assert_allclose(
        np.r_[padded[0], padded[1].flat], np.r_[plain[0], plain[1].flat], atol=1e-6
    )


def test_geometry_by_hand():
    model, point = Linear([1, 2], 3), [4, 2]
    assert svm.distance(model, point) == pytest.approx(11 / 5**0.5)
    assert svm.margin(model) == pytest.approx(1 / 5**0.5)
    np.testing.assert_allclose(svm.project(model, point), [1.8, -2.4], rtol=1e-6)
    assert svm.slack(model, point, -1) == 12
    assert svm.margin(Linear([0, 0], 1)) == np.inf


def test_projections_lie_on_each_lanes_boundary():
    model = Linear(np.array([[1.0, 2], [3, -1]]), np.array([3.0, 0]))
    feet, distance = svm.project(model, XB), svm.distance(model, XB)
    for k in range(2):
        np.testing.assert_allclose(model[k](feet[:, k]), 0, atol=1e-5)
        np.testing.assert_allclose(
            np.linalg.norm(feet[:, k] - XB, axis=1), abs(distance[:, k]), atol=1e-5
        )


def test_the_constrained_form_and_the_hinge_form_share_their_optimum(x64):
    w, b, optimum = svm_qp(XB, yB, 60)
    slack = svm.slack(Linear(w, b), XB, yB)
    assert w @ w / 2 + slack.sum() == pytest.approx(optimum, rel=1e-12)
    np.testing.assert_allclose(svm.fit(XB, yB, 60).model.flat, np.r_[w, b], atol=1e-7)


def test_scores():
    model = Linear(np.array([[0.5, 0.2], [0.1, 0.9]]), np.zeros(2))
    scores, weight = np.asarray(model(XB)), np.arange(60.0)
    expected = [r2_score(yB, column, sample_weight=weight) for column in scores.T]
    np.testing.assert_allclose(
        ridge.score(model, XB, yB, sample_weight=weight), expected, atol=1e-5
    )
    np.testing.assert_allclose(svm.score(model, XB, yB), (np.sign(scores) == yB[:, None]).mean(0))
    classes = (yB > 0).astype(int)
    by_argmax = svm.score(model, XB, svm.one_vs_rest(classes, 2))
    assert by_argmax == pytest.approx((scores.argmax(1) == classes).mean())
