from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlin._arrays.control import only_if
from jaxlin._arrays.precision import accurate_dot
from jaxlin._arrays.rows import fold_blocks, fold_chosen


def test_accurate_dot_survives_cancellation():
    a, b = np.random.default_rng(0).normal(size=(2, 50)).astype(np.float32) * np.float32(1e3)
    exact = sum(Fraction(float(p)) * Fraction(float(q)) for p, q in zip(a, b, strict=True))
    left = jax.jit(lambda a, b, c: accurate_dot(a, b).add(c).value)(a, b, -np.float32(exact))
    assert abs(left - float(exact - Fraction(float(np.float32(exact))))) < 2e-3


@pytest.mark.parametrize(("rows", "share"), [(100, 0.5), (5000, 0), (5000, 0.01), (5000, 1)])
def test_fold_chosen_visits_each_chosen_row_once(rows, share):
    mask = np.random.default_rng(0).random(rows) < share
    visit = jax.jit(lambda m: fold_chosen(lambda n, i, real: n.at[i].add(real), 0 * m, m))
    np.testing.assert_array_equal(visit(mask), mask)


def test_fold_blocks_visits_each_row_once():
    def visit(counts, start, fresh):
        return counts.at[start + jnp.arange(len(fresh))].add(fresh)

    np.testing.assert_array_equal(fold_blocks(visit, jnp.zeros(37, int), 37, 8), 1)


def test_only_if_under_vmap_changes_only_the_lanes_that_ask():
    doubled = jax.vmap(lambda needed, x: only_if(needed, lambda v: 2 * v, x))
    np.testing.assert_array_equal(doubled(jnp.array([True, False]), jnp.ones(2)), [2, 1])
