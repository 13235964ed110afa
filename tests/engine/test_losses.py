"""Each loss against its formula, and `jaxlin.fit` with it against an independent solver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from references import box_qp, close, costs, logistic_solution, ridge_solution, svm_qp

import jaxlin
from jaxlin import Status, losses

GRID = np.array([0.5, 20.0, 1000.0])
TOL = {"float32": 1e-4, "float64": 1e-8}
SHAPES = {"tall": (50, 4), "wide": (12, 30), "sparse": (60, 15), "long": (900, 6)}


# `check` reads each lane's status.
pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning"),
    pytest.mark.usefixtures("strict"),
]


@dataclass(frozen=True)
class Quantile(losses.PiecewiseQuadratic):
    level: float

    def bounds(self, y):
        return self.level - 1, self.level


def logistic(scores, y):
    return jax.nn.softplus(-y * scores)


class Case(NamedTuple):
    loss: Any
    formula: Callable
    solve: Callable
    labels: bool = False


CASES = {
    "huber": Case(
        losses.huber(0.7),
        lambda f, y: np.where(abs(y - f) <= 0.7, (y - f) ** 2 / 2, 0.7 * (abs(y - f) - 0.35)),
        partial(box_qp, low=-0.7, high=0.7, softness=1),
    ),
    "insensitive": Case(
        losses.epsilon_insensitive(0.3),
        lambda f, y: np.maximum(abs(y - f) - 0.3, 0),
        partial(box_qp, low=-1, high=1, epsilon=0.3),
    ),
    "absolute": Case(
        losses.epsilon_insensitive(), lambda f, y: abs(y - f), partial(box_qp, low=-1, high=1)
    ),
    "quantile": Case(
        Quantile(0.83),
        lambda f, y: np.maximum(0.83 * (y - f), 0.17 * (f - y)),
        partial(box_qp, low=-0.17, high=0.83),
    ),
    "squared": Case(
        losses.squared_error,
        lambda f, y: (y - f) ** 2,
        lambda X, y, C, weight, intercept: ridge_solution(
            X, y, 0.5, costs(C, y, weight), intercept
        ),
    ),
    "hinge": Case(losses.hinge, lambda f, y: np.maximum(1 - y * f, 0), svm_qp, True),
    "squared hinge": Case(
        losses.squared_hinge,
        lambda f, y: np.maximum(1 - y * f, 0) ** 2,
        partial(svm_qp, squared=True),
        True,
    ),
    "logistic": Case(logistic, lambda f, y: np.logaddexp(0, -y * f), logistic_solution, True),
    "closed-form logistic": Case(
        losses.logistic, lambda f, y: np.logaddexp(0, -y * f), logistic_solution, True
    ),
}
REGRESSION = [name for name, case in CASES.items() if not case.labels]


def exact(values):
    return np.asarray(values, np.float32).astype(float)


def problem(name, shape="tall"):
    """Numbers that float32 holds, with uneven scales, outlying targets and some zero weights."""
    rng, (n, d) = np.random.default_rng(0), SHAPES[shape]
    X = rng.normal(size=(n, d))
    y = X @ rng.normal(size=d) / d**0.5 + 0.5 * rng.standard_t(3, size=n) + 0.3
    X = X * (rng.random((n, d)) < 0.3) if shape == "sparse" else (X + 1) * np.geomspace(0.5, 4, d)
    weight = rng.uniform(0.2, 3, size=n) * (np.arange(n) % 7 != 3)
    return exact(X), exact(np.sign(y) if CASES[name].labels else y), exact(weight)


def check(fit, name, X, y, dtype, weight=None, intercept=True):
    """Every lane is at the optimum, and its gap is true."""
    case = CASES[name]
    chex.assert_shape([fit.model.w, fit.dual], (len(GRID), None))
    chex.assert_type([fit.model.w, fit.model.b, fit.objective, fit.dual], [np.dtype(dtype)] * 4)
    fit = jax.device_get(fit)
    # A fit through every row pays C times the rounding of each score, which may exceed `tol`.
    through = len(X) < X.shape[1] and name in ("insensitive", "absolute", "quantile")
    rounding = through * GRID * np.finfo(dtype).eps * abs(y).max()
    rounded = rounding > TOL[dtype] * fit.objective / 4
    assert (fit.converged | rounded & (fit.status == Status.PRECISION)).all(), fit
    for lane, C in enumerate(GRID):

        def objective(w, b, C=C):
            w = np.asarray(w, float)
            return w @ w / 2 + costs(C, y, weight) @ case.formula(X @ w + float(b), y)

        w, b = case.solve(X, y, C, weight=weight, intercept=intercept)[:2]
        reached = objective(fit.model.w[lane], fit.model.b[lane])
        assert 1 - objective(w, b) / reached <= fit.gap[lane] + 1e-11
        np.testing.assert_allclose(fit.objective[lane], reached, TOL[dtype], rounding[lane])
        close(fit.model.w[lane], w, dtype, float32=1e-2, float64=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_values_and_autodiff_follow_the_formula(name, variant, x64):
    case, (_, y, _), step = CASES[name], problem(name), 1e-4
    loss, scores = losses.as_loss(case.loss), np.random.default_rng(1).normal(size=len(y))
    below, at, above = (case.formula(scores + move, y) for move in (-step, 0, step))
    close(variant(loss.__call__)(scores, y), at, "float64")
    slope = jax.grad(lambda scores: loss(scores, y).sum())
    slopes, bends = jax.jit(lambda at: jax.jvp(slope, (at,), (at * 0 + 1,)))(scores)
    close(slopes, (above - below) / (2 * step), "float64")
    np.testing.assert_allclose(bends, (above - 2 * at + below) / step**2, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("weighted", "intercept"), [(True, True), (False, True), (True, False)])
def test_a_plain_fit(name, shape, weighted, intercept, dtype):
    X, y, weight = problem(name, shape)
    weight, given = weight if weighted else None, sp.csr_array(X) if shape == "sparse" else X
    fit = jaxlin.fit(
        CASES[name].loss, given, y, GRID, sample_weight=weight, fit_intercept=intercept
    )
    check(fit, name, X, y, dtype, weight, intercept)


@cache
def fitter(name, variant):
    return variant(lambda X, y, s: jaxlin.fit(CASES[name].loss, X, y, GRID, sample_weight=s))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("huber", "tall"),
        ("insensitive", "tall"),
        ("logistic", "tall"),
        ("quantile", "wide"),
        ("squared", "sparse"),
    ],
)
def test_a_compiled_fit(name, shape):
    X, y, weight = problem(name, shape)
    given = jaxlin.prepare(sp.csr_array(X)) if shape == "sparse" else X
    check(fitter(name, jax.jit)(given, y, weight), name, X, y, "float32", weight)


def both_ways(names):
    """Plain calls for all, and the programs that `test_a_compiled_fit` has too."""
    plain = [(name, shape, partial) for name in names for shape in ("tall", "wide", "sparse")]
    shared = ("huber", "tall"), ("insensitive", "tall"), ("quantile", "wide")
    return pytest.mark.parametrize(
        ("name", "shape", "variant"), [*plain, *((*each, jax.jit) for each in shared)]
    )


@both_ways(REGRESSION)
def test_targets_with_a_large_offset(name, shape, variant):
    X, y, weight = problem(name, shape)
    y = exact(y + 100)
    given = sp.csr_array(X) if shape == "sparse" else X
    check(fitter(name, variant)(given, y, weight), name, X, y, "float32", weight)


@pytest.mark.parametrize("name", REGRESSION)
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_targets_with_a_huge_offset(name, shape, x64):
    X, y, weight = problem(name, shape)
    check(fitter(name, partial)(X, y + 1e5, weight), name, X, y + 1e5, "float64", weight)


@both_ways(REGRESSION)
def test_a_constant_target_is_the_bias(name, shape, variant):
    X, y, weight = problem(name, shape)
    given = sp.csr_array(X) if shape == "sparse" else X
    fit = fitter(name, variant)(given, np.full_like(y, 7.3), weight)
    assert fit.converged.all()
    np.testing.assert_array_equal(fit.model.w, 0)
    np.testing.assert_array_equal(CASES[name].formula(np.asarray(fit.model.b), np.float32(7.3)), 0)


@pytest.mark.parametrize(
    ("name", "shape", "mode"),
    [
        ("huber", "tall", jax.jacfwd),
        ("insensitive", "tall", jax.jacfwd),
        ("quantile", "wide", jax.jacrev),
        ("logistic", "tall", jax.jacrev),
    ],
)
def test_derivatives_against_differences(name, shape, mode, x64):
    case, inputs = CASES[name], (*problem(name, shape), np.array(20.0))
    rng, step = np.random.default_rng(1), 1e-4
    moves = [value * rng.normal(size=value.shape) for value in inputs]
    moves[1] *= not case.labels

    def moved(t):
        return (value + t[k] * moves[k] for k, value in enumerate(inputs))

    def found(t):
        X, y, weight, C = moved(t)
        fit = jaxlin.fit(case.loss, X, y, C, sample_weight=weight)
        return jnp.r_[fit.model.w, fit.model.b, fit.objective]

    def right(t):
        X, y, weight, C = moved(t)
        w, b = case.solve(X, y, C, weight=weight, intercept=True)[:2]
        return np.r_[w, b, w @ w / 2 + costs(C, y, weight) @ case.formula(X @ w + b, y)]

    differences = np.array([(right(t) - right(-t)) / (2 * step) for t in step * np.eye(4)])
    np.testing.assert_allclose(jax.jit(mode(found))(np.zeros(4)).T, differences, 1e-4, 1e-5)


def test_the_second_derivative_of_a_smooth_loss(x64):
    (X, y, _), step = problem("logistic"), 1e-2
    below, at, above = (logistic_solution(X, y, 20 + move)[0] for move in (-step, 0, step))
    second = jax.jit(jax.jacfwd(jax.jacfwd(lambda C: jaxlin.fit(logistic, X, y, C).model.w)))
    close(second(20.0), (above - 2 * at + below) / step**2, "float64", float64=1e-4)


def test_a_function_that_returns_a_mean_is_refused(variant):
    X, y, _ = problem("squared")
    with pytest.raises(ValueError, match="one loss an example"):
        variant(partial(jaxlin.fit, lambda f, y: jnp.mean((y - f) ** 2)))(X, y, 1.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda f, y: (y - f) ** 2 - 1,
        lambda f, y: -((y - f) ** 2),
        lambda f, y: jnp.log1p((y - f) ** 2),
        lambda f, y: jnp.sqrt(f - y),
    ],
    ids=["negative", "concave", "cauchy", "nan"],
)
def test_an_unlawful_function_never_says_converged(function):
    X, y, _ = problem("squared")
    with pytest.warns(jaxlin.ConvergenceWarning):
        fit = jaxlin.fit(function, X, y, GRID, max_steps=50)
    assert not fit.converged.any()
