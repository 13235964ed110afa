"""optax's wrappers, whose calling conventions differ from its optimizers'."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from references import XB, ridge_solution, svm_qp, yB

import jaxlin
from jaxlin import ridge, svm

SGD = optax.sgd(optax.cosine_decay_schedule(0.3, 1000))
WRAPPED = {
    "MultiSteps": optax.MultiSteps(SGD, 2),
    "lookahead": optax.lookahead(SGD, 5, 0.5),
    "sam": optax.contrib.sam(SGD, optax.sgd(0.01)),
    "opaque sam": optax.contrib.sam(SGD, optax.sgd(0.01), opaque_mode=True),
    "chained sam": optax.chain(optax.clip(10), optax.contrib.sam(SGD, optax.sgd(0.01))),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_ridge_reaches_the_optimum(name):
    fit = ridge.train(XB, yB, 1.0, optimizer=WRAPPED[name])
    np.testing.assert_allclose(fit.model.w, ridge_solution(XB, yB, 1)[0], rtol=1e-2)


@pytest.mark.parametrize("name", ["MultiSteps", "lookahead", "sam"])
def test_the_svm_on_minibatches_comes_close(name):
    fit = svm.train(XB, yB, 6.0, optimizer=WRAPPED[name], batch_size=30, steps=2000, tol=0.05)
    assert fit.objective == pytest.approx(svm_qp(XB, yB, 6)[2], rel=0.01)


def test_lookahead_takes_optaxs_own_steps():
    def objective(params, X, y, strength):
        return jnp.sum((params["x"] - 1) ** 2) / 2

    optimizer = optax.lookahead(optax.sgd(0.5), sync_period=2, slow_step_size=0.5)
    fit = jaxlin.train(objective, {"x": jnp.zeros(1)}, XB, yB, 1.0, optimizer=optimizer, steps=3)
    # Two fast steps reach 3/4, the slow parameter takes half of that, and a third step follows.
    np.testing.assert_allclose(fit.history, (1 - np.array([1 / 2, 3 / 8, 11 / 16])) ** 2 / 2)
