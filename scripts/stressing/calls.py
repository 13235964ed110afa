"""What the stress test asks of jaxlin, through its public names or of one solver alone."""

import warnings
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxlin
from jaxlin import Fit, logistic, losses, ridge, svm
from jaxlin._arrays.checks import tolerance
from jaxlin._arrays.sparse import DIRECT_SIDE
from jaxlin._core.data import check_data
from jaxlin._engine.choice import MAX_STEPS
from jaxlin._engine.problem import Options
from jaxlin._verbs.fit import solve

from .answers import directions_of
from .problems import Kind, Problem

# Where a stream is cut, as shares of its rows.
CUTS = 0.15, 0.6


class Setting(NamedTuple):
    """How jaxlin is run. Each setting has its own tally, and `call` applies it."""

    dtype: str = "float32"
    mode: str = "plain"
    solver: str = ""
    """The name of an SVM solver to run alone, with no fallback."""


class Arrays(NamedTuple):
    X: Any
    y: Any
    weight: Any
    strengths: Any
    column_rates: Any
    weight_rates: Any


def _options(kind: Kind, arrays: Arrays) -> dict[str, Any]:
    weight = arrays.weight if kind.weighted else None
    return {"sample_weight": weight, "fit_intercept": kind.intercept}


def accepts(solver: str, kind: Kind) -> bool:
    """On dense data, the solvers of the dual hold the rows' kernel."""
    if solver == "active_set":
        return not kind.sparse and kind.rows <= kind.columns
    if solver == "forward_backward":
        return kind.sparse
    return solver != "dual_gradients" or kind.sparse or kind.rows <= DIRECT_SIDE


def _alone(solver: str, kind: Kind, arrays: Arrays) -> Fit:
    loss = losses.squared_hinge if kind.squared else losses.hinge
    data = check_data(arrays.X, arrays.y, _options(kind, arrays)["sample_weight"], labels=True)
    limits = tolerance(None, data.X.dtype), np.int32(MAX_STEPS)
    return solve(Options(loss, kind.intercept, solver), data, arrays.strengths, None, *limits)


def fit(family: str, kind: Kind, arrays: Arrays, solver: str = "") -> Fit:
    X, y, _, strengths, *_ = arrays
    if solver:
        return _alone(solver, kind, arrays)
    if family == "ridge":
        return ridge.fit(X, y, strengths, **_options(kind, arrays))
    if family == "logistic":
        return logistic.fit(X, y, strengths, **_options(kind, arrays))
    loss = "squared_hinge" if kind.squared else "hinge"
    return svm.fit(X, y, strengths, loss=loss, **_options(kind, arrays))


def derivative(family: str, kind: Kind, arrays: Arrays, solver: str = "") -> tuple[jax.Array, Fit]:
    """The derivatives of `w`, as (lanes, columns, directions), and the fit that they belong to."""

    def moved(t: jax.Array) -> tuple[jax.Array, Fit]:
        changed = arrays._replace(
            strengths=arrays.strengths * (1 + t[0]),
            weight=arrays.weight * (1 + t[1] * arrays.weight_rates),
            X=arrays.X if kind.sparse else arrays.X * (1 + t[2] * arrays.column_rates[None]),
        )
        result = fit(family, kind._replace(weighted=True), changed, solver)
        return result.model.w, result

    origin = jnp.zeros(len(directions_of(kind)), arrays.y.dtype)
    return jax.jacfwd(moved, has_aux=True)(origin)


def stream(family: str, kind: Kind, arrays: Arrays) -> Fit:
    X, y, weight, strengths, *_ = arrays
    ends = [0, *(max(1, int(cut * len(y))) for cut in CUTS), len(y)]
    summaries = (
        ridge.summarise(X[rows], y[rows], sample_weight=weight[rows] if kind.weighted else None)
        for rows in map(slice, ends, ends[1:])
    )
    summary = reduce(ridge.Summary.merge, summaries)
    return ridge.fit_summary(summary, strengths, fit_intercept=kind.intercept)


def leave_one_out(family: str, kind: Kind, arrays: Arrays) -> jax.Array:
    X, y, _, strengths, *_ = arrays
    return ridge.cross_validate(X, y, strengths, **_options(kind, arrays)).scores


CALLS = {"fit": fit, "derivative": derivative, "stream": stream, "leave-one-out": leave_one_out}


def checks_of(family: str, kind: Kind) -> list[str]:
    """Summaries and leverages are ridge's, and are dense."""
    return list(CALLS) if family == "ridge" and not kind.sparse else ["fit", "derivative"]


@cache
def _function(check: str, family: str, kind: Kind, setting: Setting) -> Callable[[Arrays], Any]:
    function = partial(CALLS[check], family, kind)
    if setting.solver:
        function = partial(function, solver=setting.solver)
    return jax.jit(function) if setting.mode == "jit" else function


def call(check: str, problem: Problem, setting: Setting) -> tuple[Any, bool]:
    """The result on the host, and whether it came with a `ConvergenceWarning`."""
    arrays = Arrays(*(getattr(problem, name).astype(setting.dtype) for name in Arrays._fields))
    with jax.enable_x64(setting.dtype == "float64"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if problem.kind.sparse and setting.mode == "jit":
            arrays = arrays._replace(X=jaxlin.prepare(arrays.X))
        result = _function(check, problem.family, problem.kind, setting)(arrays)
        result = jax.tree.map(np.asarray, result)
    return result, any(issubclass(each.category, jaxlin.ConvergenceWarning) for each in caught)
