"""What an accelerator would run, traced on a CPU. These shapes appear in no other test."""

import re
from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from references import close, random_problem, svm_qp

import jaxlin
from jaxlin import Penalty, logistic, ridge, svm
from jaxlin._arrays import device


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)


def fitted(verb, X, y, grid):
    return jax.tree.leaves(verb(X, y, grid))


def both_derivatives(verb, X, y, grid):
    def total(grid):
        result = verb(X, y, grid)
        return (result.scores if hasattr(result, "scores") else result.model.w).sum()

    return jax.grad(total)(grid), jax.jvp(total, (grid,), (grid,))


def heads(verb, X, y, grid):
    return jax.grad(lambda X: jax.vmap(lambda X: verb(X, y, grid[0]).model.w)(X).sum())(X[None])


squared = partial(svm.fit, loss="squared_hinge")
lasso = partial(ridge.fit, penalty=Penalty(l1_ratio=1.0))
sparse_svm = partial(svm.fit, penalty=Penalty(l1_ratio=0.5))
PROGRAMS = [
    (both_derivatives, logistic.fit, "tall"),
    (both_derivatives, lasso, "sparse"),
    (heads, sparse_svm, "small"),
    *[(fitted, verb, "tall") for verb in (svm.train, ridge.train, svm.cross_validate)],
    *[(both_derivatives, verb, "tall") for verb in (svm.fit, squared, ridge.cross_validate)],
    *[(both_derivatives, verb, X) for verb in (svm.fit, ridge.fit) for X in ("wide", "sparse")],
    *[(heads, verb, "small") for verb in (svm.fit, ridge.fit)],
]
SHAPES = {"tall": (9001, 7), "wide": (401, 907), "small": (23, 29)}


@pytest.mark.parametrize(("program", "verb", "kind"), PROGRAMS)
def test_lowers_for_cuda_and_tpu(program, verb, kind):
    if kind == "sparse":
        X = jaxlin.prepare(sp.eye_array(3001, 4001, dtype=np.float32))
    else:
        X = jax.ShapeDtypeStruct(SHAPES[kind], np.float32)
    arguments = X, np.ones(X.shape[0], np.float32), np.ones(3, np.float32)
    leaves, structure = jax.tree.flatten(arguments)
    function = jax.jit(lambda *leaves: program(verb, *structure.unflatten(leaves)))
    text = jax.export.export(function, platforms=("cuda", "tpu"))(*leaves).mlir_module()
    assert not re.findall(r"custom_call @\S*callback", text)
    assert not re.findall(r".*[<x]f64>.*", text)


@pytest.mark.parametrize("budget", [2**31, 2**17], ids=["together", "in chunks"])
def test_lanes_fit_the_memory(monkeypatch, budget):
    monkeypatch.setattr(device, "lane_budget", lambda: budget)
    X, y, weight = random_problem(1, 601 + budget % 7, 7)
    grid = np.array([1e3, 1, 30, 1e4, 5])
    fit = svm.fit(X, y, grid, sample_weight=weight)
    assert fit.converged.all()
    close(fit.objective, [svm_qp(X, y, C, weight)[2] for C in grid], "float32")


def test_chunks_are_few_and_even(monkeypatch):
    monkeypatch.setattr(device, "lane_budget", lambda: 1000)
    assert [device.lanes_at_once(64, size) for size in (1, 16, 100, 5000)] == [64, 32, 10, 1]
