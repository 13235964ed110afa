import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import X4, XB, y4, yB

from jaxlin import Linear, Status, ridge, svm

MODEL = Linear(np.ones(1), 0.0)
VERBS = {
    f"{family.__name__}.{name}": getattr(family, name)
    for family in (svm, ridge)
    for name in ("fit", "train", "cross_validate")
}
VERBS["svm.objective"] = lambda *args, **options: svm.objective(MODEL, *args, **options)
VERBS["ridge.objective"] = lambda *args, **options: ridge.objective(MODEL, *args, **options)


def spoiled(array, index, value):
    copy = np.array(array, float)
    copy[index] = value
    return copy


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X4, (2, 0), np.inf)}, r"X\[2, 0\] is inf"),
        ({"X": jnp.array(spoiled(X4, (1, 0), np.nan))}, r"X\[1, 0\] is nan"),
        ({"X": X4 * 1e39}, "finite in float32"),
        ({"X": X4[:, 0]}, r"X\[:, None\]"),
        ({"X": X4[:0], "y": y4[:0]}, "at least one row"),
        ({"X": X4 + 1.7e9}, "Column 0 of X.*float64"),
        ({"X": X4.astype(np.int64) + 1_700_000_000}, "Column 0 of X"),
        ({"X": X4.astype(str)}, "X must hold real numbers"),
        ({"X": X4 + 1j}, "X must hold real numbers"),
        ({"y": y4[:3]}, "X has 4 rows"),
        ({"y": spoiled(y4, 3, np.nan)}, r"y\[3\] is nan"),
        ({"strength": -1.0}, "(C|alpha) is -1.0"),
        ({"strength": [1.0, np.nan]}, r"(C|alpha)\[1\] is nan"),
        ({"strength": np.ones((2, 2))}, "1-D grid"),
        ({"sample_weight": [1, -1, 1, 1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": np.zeros(4)}, "zero in every row"),
        ({"sample_weight": np.ones((4, 1))}, "sample_weight has shape"),
    ],
)
def test_concrete_input_is_refused_by_name(verb, change, message):
    given = {"X": X4, "y": y4, "strength": 1.0, "sample_weight": None} | change
    options = {"folds": 2} if verb.endswith("cross_validate") else {}
    with pytest.raises((ValueError, TypeError), match=message):
        VERBS[verb](
            given["X"],
            given["y"],
            given["strength"],
            sample_weight=given["sample_weight"],
            **options,
        )


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [1, 1, 2, 2]])
@pytest.mark.parametrize("verb", [name for name in VERBS if "svm" in name])
def test_other_labels_get_the_remedy(verb, labels):
    with pytest.raises(ValueError, match="y == positive_label"):
        VERBS[verb](X4, labels, 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: svm.fit(X4, y4, 0), "must be positive"),
        (lambda: svm.fit(X4, y4, 1, loss="log"), "squared_hinge"),
        (lambda: svm.fit(X4, y4, 1, tol=-1), "tol is -1"),
        (lambda: svm.fit(X4, y4, 1, init=Linear(np.ones(3), 0.0)), "init has w of shape"),
        (lambda: svm.train(X4, y4, 1, steps=0), "steps is 0"),
        (lambda: svm.train(X4, y4, 1, optimizer="adam"), "optax.adam"),
        (lambda: svm.train(X4, y4, 1, key=jax.random.key(0)), "batch_size"),
        (lambda: svm.one_vs_rest([0, 3], 3), r"labels\[1\] is 3"),
        (lambda: svm.objective(MODEL, X4, y4[:, None], 1), "lane axes"),
        (lambda: svm.cross_validate(X4, y4, folds=5), "fewer folds"),
        (lambda: svm.cross_validate(X4, y4, folds=[([0, 1], [7])]), r"folds\[0\]"),
        (lambda: ridge.cross_validate(X4, y4, scoring="roc_auc"), "r2"),
        (lambda: ridge.fit(X4, y4 + 1.7e9), "y varies by"),
        (lambda: ridge.infer(X4, y4, level=95), "0.95"),
    ],
)
def test_options_are_checked(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_concrete_input_is_checked_inside_jit_too():
    X = jnp.array(spoiled(X4, (0, 0), np.nan))
    with pytest.raises(ValueError, match=r"X\[0, 0\]"):
        jax.jit(lambda C: svm.fit(X, y4, C))(1.0)


@pytest.mark.parametrize("solver", [svm.fit, svm.train, ridge.fit, ridge.train])
def test_traced_bad_values_void_only_their_own_lanes(solver):
    run = jax.jit(lambda X, y, strength: solver(X, y, strength))
    grid = np.array([60, -1, np.nan, np.inf, 1e12, 0])
    fit = run(XB, yB, grid)
    np.testing.assert_array_equal(fit.status[1:4], Status.INVALID_INPUT)
    assert np.isnan(fit.model.flat[1:4]).all()
    assert (fit.status[5] == Status.INVALID_INPUT) == (solver in (svm.fit, svm.train))
    healthy = run(XB, yB, np.full(6, 60.0))
    assert fit.converged[0]
    np.testing.assert_allclose(fit.objective[0], healthy.objective[0], rtol=1e-3)
    for X, y in (spoiled(XB, (2, 1), np.inf), yB), (XB, spoiled(yB, 0, np.nan)):
        fit = run(X, y, grid)
        np.testing.assert_array_equal(fit.status, Status.INVALID_INPUT)
        assert np.isnan(fit.model.flat).all()


@pytest.mark.parametrize("family", [svm, ridge])
def test_traced_bad_values_make_an_objective_nan(family):
    def value(X, y, strength, weight):
        return family.objective(MODEL, X, y, strength, sample_weight=weight)

    good = {"X": X4, "y": y4, "strength": 1.0, "weight": np.ones(4)}
    assert np.isfinite(jax.jit(value)(**good))
    for change in (
        {"X": spoiled(X4, 3, np.inf)},
        {"strength": -1.0},
        {"weight": -y4},
        {"weight": 0 * y4},
    ):
        assert np.isnan(jax.jit(value)(**good | change))
    assert np.isnan(jax.jit(value)(**good | {"y": y4 + 1})) == (family is svm)


@pytest.mark.parametrize("kind", [np.uint8, np.float16, jnp.bfloat16, bool])
def test_narrow_types_are_solved_in_float32(kind):
    fit = svm.fit(np.array([[0], [0], [1], [1]]).astype(kind), y4 > 0, 40)
    assert fit.model.w.dtype == np.float32
    np.testing.assert_allclose(fit.model.flat, [2, -1], atol=1e-4)


@pytest.mark.parametrize("solver", [svm.fit, svm.train, ridge.fit, ridge.train])
def test_float32_stays_float32_in_64_bit_mode(solver, x64):
    fit = solver(XB.astype(np.float32), yB, 1.0)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(fit)} == {"float32", "int32"}
