"""Joint losses on a mesh, where a program has no host to fall back on."""

import jax
import numpy as np
import pytest
from references import close
from stressing.joint_answers import optimum
from test_sharding import ROWS, make_mesh, on_devices, problem  # noqa: F401

import jaxlin
from jaxlin import losses

C = 10.0


def three_classes():
    X, y = problem(ROWS // 4)
    return X / np.float32([1, 1, 1, 10, 100]), np.where(X[:, 1] > 7.5, 2, y > 0)


def fit_and_slope(loss):
    X, labels = three_classes()
    mesh = make_mesh((4,))
    X, Y, weight = jaxlin.shard_rows(mesh, X, np.eye(3)[labels] > 0)

    def solve(C, X, Y, weight):
        fit = jaxlin.fit(getattr(losses, loss), X, Y, C, sample_weight=weight)
        return fit.model.w, fit

    with jax.set_mesh(mesh):
        return jax.device_get(jax.jit(jax.jacfwd(solve, has_aux=True))(C, X, Y, weight))


@pytest.mark.parametrize("loss", ["softmax", "crammer_singer"])
def test_a_joint_fit_and_its_derivative(on_devices, loss):  # noqa: F811
    (X, labels), (slope, fit) = three_classes(), on_devices(fit_and_slope, loss)
    before, after = (
        optimum(loss, X, labels, np.full(len(X), (C + step) / len(X)), True).w
        for step in (-1e-3, 1e-3)
    )
    assert fit.converged
    close(fit.model.w, after, "float32", float32=2e-3)
    close(slope, (after - before) / 2e-3, "float32", float32=1e-2)
