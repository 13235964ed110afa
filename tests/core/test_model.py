import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import XB, yB

from jaxlin import Linear, Status, losses, svm

GRID = Linear(jnp.arange(24.0).reshape(4, 3, 2), jnp.arange(12.0).reshape(4, 3))


def test_scores_put_rows_first_and_lanes_after():
    expected = np.einsum("nd,ktd->nkt", XB, GRID.w) + np.asarray(GRID.b)[None]
    np.testing.assert_allclose(GRID(XB), expected, atol=1e-4)
    np.testing.assert_allclose(GRID(XB[0]), expected[0], atol=1e-4)


@pytest.mark.parametrize("index", [1, (1, 2), (..., 0), slice(1, 3), [0, 3], -1])
def test_indexing_reaches_only_the_lanes(index):
    picked = GRID[index]
    np.testing.assert_array_equal(picked.b, np.asarray(GRID.b)[index])
    np.testing.assert_array_equal(picked.w[..., 0], 2 * picked.b)


def test_a_lane_past_the_end_is_an_error_so_iteration_stops():
    assert len(list(GRID)) == 4
    with pytest.raises(IndexError):
        GRID[0, 0, 0]


def test_flat_puts_the_bias_last_and_inverts():
    np.testing.assert_array_equal(GRID[0, 1].flat, [2, 3, 1])
    np.testing.assert_array_equal(Linear.from_flat(GRID.flat).w, GRID.w)


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match="2 features"):
        GRID(np.ones((5, 3)))
    with pytest.raises(ValueError, match=r"model\.b has shape"):
        Linear(np.ones((4, 2)), np.ones(2))(XB)


def test_losses_by_hand():
    scores, y = np.array([2.0, 0.5, 1.0]), np.array([1, 1, -1])
    np.testing.assert_array_equal(losses.hinge(scores, y), [0, 0.5, 2])
    np.testing.assert_array_equal(losses.squared_hinge(scores, y > 0), [0, 0.25, 4])
    np.testing.assert_array_equal(losses.squared_error(scores, y), [1, 0.25, 4])
    assert np.isnan(losses.hinge(np.nan, 1))


@pytest.mark.parametrize("loss", [losses.hinge, losses.squared_error])
def test_a_column_of_labels_never_makes_a_table(loss):
    with pytest.raises(ValueError, match="shape"):
        loss(np.zeros(4), np.ones((4, 1)))
    y = np.array([1.0, -1, 1, 1])
    square = np.arange(16.0).reshape(4, 4)
    np.testing.assert_array_equal(loss(square, y)[:, 2], loss(square[:, 2], y))


def test_a_fit_indexes_prints_and_pickles():
    X = XB.copy()
    X.flags.writeable = False
    fit = svm.fit(X, yB, [1.0, 60.0])
    assert fit[1].dual.shape == (60,)
    assert str(fit).splitlines()[2].split()[:3] == ["1", "60", f"{fit.objective[1]:.7g}"]
    restored = pickle.loads(pickle.dumps(fit))
    both = jax.jit(lambda a, b: a.model(X) - b.model(X))(fit[0], restored[0])
    np.testing.assert_array_equal(both, 0)
    np.testing.assert_array_equal(X, XB)


def test_every_status_has_a_message():
    assert all(status.message.endswith(".") for status in Status)


def test_importing_starts_no_backend_and_sets_no_flag():
    # Choosing the number of devices fails once a backend has started.
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlin
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("lanes", [(), (3,), (3, 2)])
@pytest.mark.parametrize("rows", [(), (5,)])
def test_host_and_device_rows_get_the_same_scores(lanes, rows):
    rng = np.random.default_rng(0)
    w, b, X = (rng.normal(size=shape).astype("f4") for shape in [(*lanes, 4), lanes, (*rows, 4)])
    on_host, on_device = Linear(w, b)(X), Linear(w, b)(jax.device_put(X))
    assert on_host.shape == on_device.shape == rows + lanes
    np.testing.assert_allclose(on_host, on_device, atol=1e-5)
