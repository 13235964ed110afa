"""Cases that evaluate a model or differentiate a fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from sklearn.svm import LinearSVC

from benchmarks import heads
from benchmarks.contest import Case, Contestant
from benchmarks.inputs import Generated, Source
from jaxlin import Linear, estimators, ridge, svm

STRENGTH = 10.0
# The squared hinge's active rows settle within this many Newton steps on the survey's inputs.
NEWTON_STEPS = 8


def _against(reference: Contestant, source: Source, what: str) -> Callable[..., str]:
    """A judge that compares a result, or a pair's last part, with `reference` in float64."""

    def last(result: Any) -> np.ndarray:
        result = result[-1] if isinstance(result, tuple) else result
        return np.asarray(result.w if isinstance(result, Linear) else result, float)

    def exact() -> np.ndarray:
        with jax.enable_x64(True):
            return last(reference(*(part.astype(float) for part in source()))())

    def judge(result: Any, *_: Any) -> str:
        right = exact()
        return f"{what} within {np.linalg.norm(last(result) - right) / np.linalg.norm(right):.0e}"

    return judge


def _some_model(X: Any, *lanes: int) -> Linear:
    rng = np.random.default_rng(0)
    w, b = rng.normal(size=(*lanes, X.shape[1])), rng.normal(size=lanes)
    return Linear(w.astype(X.dtype), b.astype(X.dtype))


def _calling(function: Callable[..., Any], jit: bool, *lanes: int) -> Contestant:
    """`function(model, X, y)` on NumPy arrays, or compiled and on arrays already on the device."""

    def prepare(X: Any, y: np.ndarray) -> Any:
        arguments = _some_model(X, *lanes), X, y
        if jit:
            return partial(jax.jit(function), *jax.device_put(arguments))
        return partial(function, *arguments)

    return prepare


def _closed_form(family: str, xp: Any, model: Linear, X: Any, y: Any) -> tuple[Any, Linear]:
    scores, w = X @ model.w + model.b, model.w
    if family == "ridge":
        slope, penalty = 2 * (scores - y), 2 * STRENGTH
        loss = slope @ slope / 4
    else:
        slack = xp.maximum(0, 1 - y * scores)
        slope, penalty = (slack > 0) * y * (-STRENGTH / len(y)), 1.0
        loss = STRENGTH * slack.mean()
    return loss + penalty * (w @ w) / 2, Linear(slope @ X + penalty * w, slope.sum())


def objective_case(family: str, interface: str, source: Generated) -> Case:
    verbs, jit = svm if family == "svm" else ridge, interface == "jit"

    def ours(*arguments: Any) -> Any:
        if jit:
            return jax.value_and_grad(verbs.objective)(*arguments, STRENGTH)
        return verbs.objective(*arguments, STRENGTH), verbs.gradient(*arguments, STRENGTH)

    by_numpy = _calling(partial(_closed_form, family, np), False)
    contestants = {"jaxlin": _calling(ours, jit), "NumPy": by_numpy}
    if jit:
        contestants["plain JAX"] = _calling(partial(_closed_form, family, jnp), True)
    title = f"{family}.objective and gradient, {interface}, {source}"
    return Case(title, source, contestants, _against(by_numpy, source, "gradient"))


def scores_case(interface: str, source: Source, *lanes: int) -> Case:
    by_numpy = _calling(lambda model, X, _: X @ model.w.T + model.b, False, *lanes)
    ours = _calling(lambda model, X, _: model(X), interface == "jit", *lanes)
    title = f"model(X){f', {lanes[0]} lanes' if lanes else ''}, {interface}, {source}"
    contestants = {"jaxlin": ours, "NumPy": by_numpy}
    return Case(title, source, contestants, _against(by_numpy, source, "scores"))


def predict_case(source: Source) -> Case:
    def predicting(kind: Any) -> Contestant:
        def prepare(X: Any, y: np.ndarray) -> Any:
            # Only prediction is timed, so a fit to a few rows will do.
            return partial(kind().fit(X[:1000], y[:1000]).predict, X)

        return prepare

    def judge(predicted: np.ndarray, _: Any, y: np.ndarray) -> str:
        return f"accuracy {np.mean(predicted == y):.4f}"

    contestants = {"jaxlin": predicting(estimators.LinearSVC), "LinearSVC": predicting(LinearSVC)}
    return Case(f"predict, estimator, {source}", source, contestants, judge)


def heads_case(family: str, source: Generated) -> Case:
    """A batch of fits, differentiated with respect to `X`."""
    ours, name, peer = {
        "svm": (heads.svm_head, "qpax", heads.qpax_head),
        "ridge": (heads.ridge_head, "plain JAX", heads.cholesky_head),
    }[family]
    contestants = {"jaxlin": heads.timed(ours), name: heads.timed(peer)}
    # qpax smooths its gradient, so it is no reference even in float64.
    judge = _against(contestants["jaxlin" if family == "svm" else name], source, "gradient")
    return Case(f"{family}.fit, gradient by X of vmap, jit, {source}", source, contestants, judge)


def _weighted_ridge(X: Array, y: Array, weight: Array, alpha: Any) -> Linear:
    mean, level = weight @ X / weight.sum(), weight @ y / weight.sum()
    centred = X - mean
    gram = centred.T @ (weight[:, None] * centred) + alpha * jnp.eye(X.shape[1])
    w = cho_solve(cho_factor(gram), (weight * (y - level)) @ centred)
    return Linear(w, level - w @ mean)


def _plain_ridge(X: Array, y: Array, alpha: Array) -> Linear:
    return _weighted_ridge(X, y, jnp.ones(len(y)), alpha)


def _plain_squared_hinge(X: Array, y: Array, C: Array) -> Linear:
    """Newton's method, which is ridge on the rows inside the margin. Autodiff sees one step."""

    def solve(inside: Array, C: Array) -> Linear:
        return _weighted_ridge(X, y, inside, len(y) / (2 * C))

    def step(_: int, inside: Array) -> Array:
        model = solve(inside, jax.lax.stop_gradient(C))
        return (y * (X @ model.w + model.b) < 1).astype(X.dtype)

    return solve(jax.lax.fori_loop(1, NEWTON_STEPS, step, jnp.ones(len(y))), C)


def strength_case(family: str, source: Generated) -> Case:
    """One fit, differentiated with respect to its strength."""
    verb, plain, strength = {
        "svm": (partial(svm.fit, loss="squared_hinge"), _plain_squared_hinge, source.rows / 10),
        "ridge": (ridge.fit, _plain_ridge, STRENGTH),
    }[family]

    def differentiating(solve: Callable[..., Linear]) -> Contestant:
        gradient = jax.jit(jax.grad(lambda *problem: jnp.sum(solve(*problem).w ** 2), 2))
        return lambda X, y: partial(gradient, jnp.asarray(X), jnp.asarray(y), strength)

    contestants = {
        "jaxlin": differentiating(lambda *problem: verb(*problem).model),
        "plain JAX": differentiating(plain),
    }
    name = "svm.fit squared, gradient by C" if family == "svm" else "ridge.fit, gradient by alpha"
    judge = _against(contestants["plain JAX"], source, "gradient")
    return Case(f"{name}, jit, {source}", source, contestants, judge)
