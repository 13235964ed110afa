import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import XB, yB

from jaxlin import ridge, svm

SOLVERS = [svm.fit, svm.train, ridge.fit, ridge.train]


@pytest.mark.parametrize("solver", [*SOLVERS, svm.cross_validate, ridge.cross_validate])
def test_new_values_compile_nothing(solver, caplog):
    solver(XB, yB, [1.0, 60.0])
    with jax.log_compiles():
        solver(2 * XB, -yB, [3, 20])
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]


@pytest.mark.parametrize("over", ["strength", "weight"])
@pytest.mark.parametrize("solver", [svm.fit, svm.train, ridge.fit])
def test_lanes_share_one_X(solver, over):
    rows, features, lanes = 40000, 256, 16

    def sweep(X, y, grid, weights):
        if over == "strength":
            return jax.vmap(lambda strength: solver(X, y, strength).model)(grid)
        return jax.vmap(lambda weight: solver(X, y, 1.0, sample_weight=weight).model)(weights)

    shapes = (rows, features), (rows,), (lanes,), (lanes, rows)
    compiled = (
        jax.jit(sweep)
        .lower(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))
        .compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < 5 * 4 * rows * features


def test_weightings_of_square_data_share_one_X():
    def sweep(X, y, weights):
        return jax.vmap(lambda weight: svm.fit(X, y, 1.0, sample_weight=weight).model)(weights)

    shapes = (jax.ShapeDtypeStruct(shape, "float32") for shape in [(900, 900), (900,), (64, 900)])
    compiled = jax.jit(sweep).lower(*shapes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * 4 * 900**2


@pytest.mark.timeout(300)
def test_batched_heads_do_not_deadlock():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(192, 64, 64)), np.resize([1.0, -1.0], 64)

    def heads(X):
        return sum(
            jnp.sum(jax.vmap(lambda X, f=f: f(X, y, 1.0).model.w)(X) ** 2)
            for f in (svm.fit, ridge.fit)
        )

    gradient = jax.jit(jax.grad(heads))
    assert all(np.isfinite(gradient(X)).all() for _ in range(50))
