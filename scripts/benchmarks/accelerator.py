"""Sweeps, ridge and batched heads on an accelerator, beside optax, PyTorch, himalaya and qpax.

`ACCELERATOR_SCALE` multiplies the numbers of rows and tasks: by default 1, or 0.01 on a CPU. Data
is on the device before the timing starts, unless a contestant's name says otherwise.
"""

import os
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from benchmarks import heads, regression, svm_peers, sweeps, torch_peers
from benchmarks.contest import Case, Contestant
from benchmarks.data import Library
from jaxlin import Fit, ridge, svm

ROWS, FEATURES = 2_000_000, 512
CPU_SCALE = 0.01
# Fewer rows would make fashion a wide problem, which takes other methods.
LEAST_ROWS = 2000
# In scikit-learn's units, C / n.
GRID = np.logspace(-4, 1, 64)
FOLDS = 5
# A step's time is the difference of runs this long, which cancels the whitening and the proof.
SHORT_RUN, LONG_RUN = 10, 40
# A square product of this side runs at the device's full rate, and a smaller one suits a CPU.
SQUARE, CPU_SQUARE = 8192, 1024

Load = Callable[[], tuple[np.ndarray, np.ndarray]]


def generated(cache: Path, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping classes, in correlated columns whose spectrum spans two decades of scale."""
    path = cache / f"generated-{rows}.npz"
    if not path.exists():
        rng = np.random.default_rng(0)
        Z = rng.standard_normal((rows, FEATURES), np.float32)
        w = rng.standard_normal(FEATURES, np.float32) / FEATURES**0.5
        y = np.where(Z @ w + 0.5 * rng.standard_normal(rows) > 0, 1, -1).astype(np.float32)
        turn = np.linalg.qr(rng.standard_normal((FEATURES, FEATURES)))[0]
        np.savez(path, X=Z @ (np.logspace(0, -2, FEATURES)[:, None] * turn).astype(Z.dtype), y=y)
    with np.load(path) as arrays:
        return arrays["X"], arrays["y"]


def _shrunk(load: Load, scale: float, least: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = load()
    count = max(round(scale * len(X)), least)
    return X[:count], y[:count]


def _on_device(contestant: Contestant) -> Contestant:
    return lambda *data: contestant(*jax.block_until_ready(jax.device_put(data)))


def _sweep_case(library: Library, name: str, load: Load) -> Case:
    title = f"{name}, 64 values of C"

    def adam(X: jax.Array, y: jax.Array) -> Callable[[], Any]:
        return partial(svm_peers.plain_adam, X, y, len(y) * GRID)

    def as_accurate_as_adam(X: np.ndarray, y: np.ndarray) -> Callable[[], Fit]:
        lower = sweeps.dual_values(svm.fit(X, y, len(y) * GRID), X, y, GRID, "hinge")
        objectives = sweeps.objectives(_on_device(adam)(X, y)(), X, y, GRID, "hinge")
        verb = partial(svm.train, tol=float(np.max(1 - lower / objectives)))
        return _on_device(sweeps.ours(verb, GRID))(X, y)

    contestants = {
        "jaxlin fit": _on_device(sweeps.ours(svm.fit, GRID)),
        "jaxlin train": _on_device(sweeps.ours(svm.train, GRID)),
        "jaxlin train, from the host": sweeps.ours(svm.train, GRID),
        "jaxlin train, Adam's accuracy": as_accurate_as_adam,
        "optax Adam, vmapped": _on_device(adam),
        "PyTorch Adam": partial(torch_peers.adam, GRID),
    }
    return Case(title, load, contestants, partial(sweeps.distance, library, title, GRID, "hinge"))


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """The best of a few calls, of which the first compiles."""
    return min(timeit.repeat(lambda: jax.block_until_ready(function(*arguments)), number=1))


def _training(steps: int) -> Contestant:
    return _on_device(sweeps.ours(partial(svm.train, steps=steps, tol=0), GRID))


def _step_and_floor(fit: Fit, X: np.ndarray, y: np.ndarray) -> str:
    """A step makes two products. Each reads `X` once, and costs `2 n d` operations a lane."""
    short, long = (_seconds(_training(steps)(X, y)) for steps in (SHORT_RUN, LONG_RUN))
    step = (long - short) / (int(fit.steps.max()) - SHORT_RUN)
    rows, ones = jnp.asarray(X), jnp.ones(X.shape[1])
    reading = min(_seconds(jax.jit(jnp.sum), rows), _seconds(jax.jit(jnp.matmul), rows, ones))
    side = CPU_SQUARE if jax.default_backend() == "cpu" else SQUARE
    square = jax.random.normal(jax.random.key(0), (side, side))
    product = jax.jit(partial(jnp.matmul, precision="highest"))
    rate = 2 * side**3 / _seconds(product, square, square)
    floor = 2 * max(reading, 2 * X.size * len(GRID) / rate)
    return (
        f"a step takes {1e3 * step:.3g} ms, {step / floor:.1f}x the floor of {1e3 * floor:.3g} ms "
        f"({X.nbytes / reading / 1e9:.0f} GB/s, {rate / 1e12:.3g} TFLOP/s in full float32)"
    )


def _ridge_cases(library: Library, scale: float) -> Iterator[Case]:
    def ours(folds: int | None) -> Contestant:
        def select(X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
            cv = ridge.cross_validate(X, y, regression.FASHION_ALPHAS, folds=folds)
            return cv.best_strength, cv.fit.model.w

        return _on_device(lambda X, y: partial(select, X, y))

    def judge(result: tuple[Any, Any], X: np.ndarray, y: np.ndarray) -> str:
        alpha, w = float(result[0]), np.asarray(result[1])
        exact = regression.numpy_ridge(X.astype(float), y.astype(float), np.array([alpha])).w[0]
        error = np.linalg.norm(w - exact) / np.linalg.norm(exact)
        return f"alpha {alpha:.3g}, w within {error:.0e} of a float64 solve"

    load = partial(_shrunk, partial(regression.ten_targets, library), scale, LEAST_ROWS)
    peer = partial(torch_peers.leave_one_out, regression.FASHION_ALPHAS)
    yield Case("fashion, leave-one-out", load, {"jaxlin": ours(None), "PyTorch eigh": peer}, judge)
    peer = partial(torch_peers.himalaya_folds, regression.FASHION_ALPHAS, FOLDS)
    yield Case(f"fashion, {FOLDS} folds", load, {"jaxlin": ours(FOLDS), "himalaya": peer}, judge)


def _device() -> tuple[str, str]:
    device = jax.devices()[0]
    return device.platform, device.device_kind


def _scale() -> float:
    with ProcessPoolExecutor(1) as pool:
        platform, kind = pool.submit(_device).result()
    scale = float(os.environ.get("ACCELERATOR_SCALE", CPU_SCALE if platform == "cpu" else 1))
    print(f"\nDevice: {kind} ({platform}), at {scale:g} of full size. Peak MB is the host's.")
    return scale


def cases(library: Library) -> Iterator[Case]:
    scale = library.remember("scale", _scale)
    rows = max(round(scale * ROWS), LEAST_ROWS)
    loads = {
        f"{rows}x{FEATURES}": partial(generated, library.cache, rows),
        "fashion": partial(_shrunk, partial(library.binary, "fashion"), scale, LEAST_ROWS),
    }
    for name, load in loads.items():
        yield _sweep_case(library, name, load)
        contestants = {f"jaxlin train, {LONG_RUN} steps": _training(LONG_RUN)}
        yield Case(f"{name}, one step", load, contestants, _step_and_floor)
    yield from _ridge_cases(library, scale)
    for case in heads.cases(library):
        if case.title.startswith("ridge"):
            case.contestants["PyTorch Cholesky"] = torch_peers.ridge_heads
        load = partial(_shrunk, case.load, scale, 2)
        title = case.title.replace(f" {len(case.load()[0])} tasks", f" {len(load()[0])} tasks")
        yield case._replace(title=title, load=load)
