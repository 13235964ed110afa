"""Fits inside a user's `shard_map`, under JAX's contexts, and when interrupted."""

import itertools
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.sharding import PartitionSpec as P
from references import X4, XB, close, ridge_solution, svm_qp, y4, yB

import jaxlin
from jaxlin import losses, ridge, svm

GRID = np.array([1.0, 30.0], np.float32)


def squared_error(scores, y):
    return (y - scores) ** 2


FITS = {
    "svm": svm.fit,
    "ridge": ridge.fit,
    "own": partial(jaxlin.fit, squared_error),
}
RIGHT = {
    "svm": lambda X, y, C: svm_qp(X, y, C)[0],
    "ridge": lambda X, y, alpha: ridge_solution(X, y, alpha)[0],
    "own": lambda X, y, C: ridge_solution(X, y, len(y) / (2 * C))[0],
}
VERBS = {
    **FITS,
    "insensitive": partial(jaxlin.fit, losses.epsilon_insensitive(0.1)),
}


def start_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture(scope="module")
def on_devices():
    """A process fixes its device count at its start."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_devices) as pool:
        yield lambda *call: pool.submit(*call).result()


def by_task(function, *specs):
    """Nothing is spread over the second axis, so no result may vary along it."""
    mesh = jax.make_mesh((2, 2), ("tasks", "spare"), (jax.sharding.AxisType.Auto,) * 2)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P("tasks"))


def mapped_fits(name):
    fit = by_task(lambda X, y: FITS[name](X, y, GRID), P("tasks"), P("tasks"))
    return jax.device_get(jax.jit(fit)(XB, yB))


@pytest.mark.parametrize("name", ["svm", "ridge"])
def test_each_shard_fits_its_own_rows(on_devices, name):
    fit = on_devices(mapped_fits, name)
    assert fit.converged.all()
    right = [
        RIGHT[name](XB[rows], yB[rows], C) for rows in np.split(np.arange(60), 2) for C in GRID
    ]
    close(fit.model.w, np.array(right), "float32", float32=1e-3)


def mapped_gradients():
    w = by_task(lambda X, C: svm.fit(X, y4, C).model.w[:, 0], P(), P("tasks"))
    return jax.device_get(jax.jit(jax.grad(lambda *at: w(*at).sum(), (0, 1)))(X4, np.r_[4, 0.04]))


def test_a_shared_input_gets_the_sum_of_the_shards_gradients(on_devices):
    by_X, by_C = on_devices(mapped_gradients)
    close(by_X[:, 0], np.add([0, 0.5, -0.5, 0], [-0.01, -0.01, 0.01, 0.01]), "float32")
    close(by_C, [0, 1.5], "float32")


def mapped_shapes(verb):
    def run(y):
        result = verb(XB, y[0], GRID)
        return getattr(result, "fit", result).model.w[None]

    return jax.eval_shape(by_task(run, P("tasks")), np.stack([yB, -yB])).shape


def test_a_users_loss_has_the_types_that_shard_map_checks(on_devices):
    assert on_devices(mapped_shapes, FITS["own"]) == (2, 2, 2)


@pytest.mark.parametrize("family", [svm, ridge])
def test_the_other_verbs_have_the_types_that_shard_map_checks(on_devices, family):
    assert on_devices(mapped_shapes, family.train) == (2, 2, 2)
    assert on_devices(mapped_shapes, family.cross_validate) == (2, 2)


def homes():
    verbs = *FITS.values(), svm.cross_validate, ridge.cross_validate, ridge.train
    with jax.default_device(jax.devices()[1]):
        results = [verb(XB, yB, GRID) for verb in verbs]
    return [
        {home.id for leaf in jax.tree.leaves(one) for home in leaf.devices()} for one in results
    ]


def test_results_land_on_the_default_device(on_devices):
    assert on_devices(homes) == [{1}] * 6


@pytest.mark.parametrize("name", FITS)
def test_a_plain_call_under_strict_promotion(name):
    with jax.numpy_dtype_promotion("strict"):
        fit = FITS[name](jnp.asarray(XB), yB.astype(int), 30)
    close(fit.model.w, RIGHT[name](XB, yB, 30), "float32", float32=1e-3)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *itertools.product(["svm", "ridge"], [(10, 30), (600, 500), (2100, 2300)]),
        ("own", (40, 3)),
        ("insensitive", (40, 3)),
    ],
    ids=str,
)
def test_every_route_and_its_derivative_under_strict_promotion(name, shape):
    sparse = shape[0] > 1000
    X = jaxlin.prepare(sp.eye(*shape, format="csr")) if sparse else np.eye(*shape)
    y, weight = np.resize([1.0, -1.0], shape[0]), np.ones(shape[0], np.float32)

    def total(C, weight):
        return VERBS[name](X, y, C, sample_weight=weight).model.w.sum()

    with jax.numpy_dtype_promotion("strict"):
        gradients = jax.eval_shape(jax.grad(total, (0, 1)), GRID, weight)
    chex.assert_trees_all_equal_shapes_and_dtypes(gradients, (GRID, weight))


def test_an_interrupt_reaches_the_caller_and_spoils_nothing(monkeypatch):
    def interrupt(*_, **__):
        signal.raise_signal(signal.SIGINT)

    # The signal arrives in the middle of a Newton step.
    monkeypatch.setattr(np.linalg, "cholesky", interrupt)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            svm.fit(XB, yB, GRID)
    finally:
        signal.signal(signal.SIGINT, handler)
        monkeypatch.undo()
    close(svm.fit(X4, y4, 4.0).model.w, [1], "float32")
    # A trace fails if the interrupt has left the solvers on NumPy.
    chex.assert_shape(jax.eval_shape(svm.fit, X4, y4, 4.0).model.w, (1,))
