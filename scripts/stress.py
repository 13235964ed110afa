"""Check `svm.fit` against Clarabel on seeded random problems, in float32 and float64.

The run fails on a hang, a NaN, a false `converged`, or too small a share of converged fits.
`--seeds 17 408` reruns those problems and prints every outcome.
"""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import jax
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from jaxlin import ConvergenceWarning, Status, svm

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from references import random_problem, svm_bracket, svm_objective

REQUIRED_SHARE = {"float32": 0.99, "float64": 0.999}
TOLERANCE = {"float32": 1e-4, "float64": 1e-8}
FAULTS = "hang", "NaN", "false converged", "wrong w"
COLUMN_DECADES = 6
# Ten decades of C / n, around scikit-learn's default of 1.
LOG_STRENGTHS = -5, 5
W_TOLERANCE = 0.01
# The relative accuracy that Clarabel is asked for.
ROUNDING = 1e-13
# An optimum of w = 0 is met if w moves no score by more than this many units of rounding.
ZERO_ROUNDINGS = 100


class Kind(NamedTuple):
    """What is fixed at compile time. Each kind costs a compilation, so there are few."""

    rows: int
    columns: int
    loss: Literal["hinge", "squared_hinge"] = "hinge"
    intercept: bool = True


KINDS = (
    Kind(6, 2),
    Kind(40, 5),
    Kind(40, 5, intercept=False),
    Kind(40, 5, "squared_hinge"),
    Kind(30, 30),
    Kind(20, 60),
    Kind(20, 60, "squared_hinge", intercept=False),
    Kind(80, 200, intercept=False),
    Kind(100, 90),
    Kind(200, 1),
    Kind(300, 40, "squared_hinge"),
    Kind(500, 12),
    Kind(700, 30),
)


class Problem(NamedTuple):
    """Its numbers are exact in float32, so one reference serves both float types."""

    X: np.ndarray
    y: np.ndarray
    C: float
    weight: np.ndarray
    squared: bool
    intercept: bool


class Reference(NamedTuple):
    w: np.ndarray
    objective: float
    radius: float
    """A bound on the distance of `w` from the optimum's."""


class Outcome(NamedTuple):
    seed: int
    dtype: str
    verdict: str
    """Either "converged", one of `FAULTS`, or the status of a fit that admits its failure."""
    detail: str = ""
    sharp: bool = False
    """Whether the reference's own `w` is good to `W_TOLERANCE`."""


def kind_of(seed: int) -> Kind:
    return KINDS[seed % len(KINDS)]


def problem_of(seed: int) -> Problem:
    rows, columns, loss, intercept = kind_of(seed)
    X, y, weight = random_problem(seed, rows, columns, COLUMN_DECADES)
    C = np.float32(rows * 10 ** np.random.default_rng([seed, 1]).uniform(*LOG_STRENGTHS))
    return Problem(X, y, float(C), weight, loss == "squared_hinge", intercept)


def objective_of(w: np.ndarray, b: float, problem: Problem) -> float:
    """In extended precision: on separable data, float64's error in a slack can exceed the gap."""
    X, y, C, weight, squared, _ = problem
    return float(svm_objective(w, b, X, y, C, weight, squared, np.longdouble))


def reference_of(problem: Problem) -> Reference:
    """The better of two solves, the second in units of the first one's objective."""
    first = svm_bracket(*problem)
    second = svm_bracket(*problem, unit=first[2])
    w, b, _, _ = min(first, second, key=lambda answer: np.nan_to_num(answer[2], nan=np.inf))
    objective, lower = objective_of(w, b, problem), max(first[3], second[3])
    # The objective is strongly convex in w.
    return Reference(w, objective, np.sqrt(2 * (abs(objective - lower) + ROUNDING * objective)))


def judge(
    seed: int, dtype: str, problem: Problem, reference: Reference, jit: bool = False
) -> Outcome:
    X, y, C, weight, _, intercept = problem
    with jax.enable_x64(dtype == "float64"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        loss = kind_of(seed).loss
        solve = jax.jit(svm.fit, static_argnames=("loss", "fit_intercept")) if jit else svm.fit
        fit = solve(X, y, C, sample_weight=weight, loss=loss, fit_intercept=intercept)
        fit = jax.device_get(fit)
    value = objective_of(fit.model.w, fit.model.b, problem)
    excess = 1 - reference.objective / value
    error, size = np.linalg.norm(fit.model.w - reference.w), np.linalg.norm(reference.w)
    negligible = (abs(X) @ abs(fit.model.w)).max() <= ZERO_ROUNDINGS * np.finfo(dtype).eps
    both_zero = negligible and size <= reference.radius
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fit)):
        verdict = "NaN"
    elif not fit.converged:
        verdict = Status(int(fit.status)).name.lower()
    elif not excess - ROUNDING <= fit.gap <= TOLERANCE[dtype]:
        verdict = "false converged"
    elif error > W_TOLERANCE * size + reference.radius and not both_zero:
        verdict = "wrong w"
    else:
        verdict = "converged"
    detail = (
        f"C/n {C / len(y):.0e}, largest entry {np.abs(X).max():.0e}, objective/C {value / C:.0e}, "
        f"{fit.steps} steps, gap {fit.gap:.1e}, excess {excess:.1e}, "
        f"|w| {size:.1e}, off by {error:.1e}, reference within {reference.radius:.1e}"
    )
    return Outcome(seed, dtype, verdict, detail, bool(reference.radius <= W_TOLERANCE * size))


def check(seed: int, dtypes: Sequence[str], jit: bool = False) -> list[Outcome]:
    problem = problem_of(seed)
    reference = reference_of(problem)
    return [judge(seed, dtype, problem, reference, jit) for dtype in dtypes]


def run(
    seeds: Sequence[int], dtypes: Sequence[str], timeout: float, jit: bool
) -> Iterator[Outcome]:
    """Check the seeds in a second process, since compiled code that hangs cannot be interrupted."""
    pool = ProcessPoolExecutor(1)
    try:
        for seed in seeds:
            try:
                yield from pool.submit(check, seed, dtypes, jit).result(timeout)
            except TimeoutError:
                yield from (Outcome(seed, dtype, "hang") for dtype in dtypes)
                pool.shutdown(kill_workers=True)
                pool = ProcessPoolExecutor(1)
    finally:
        pool.shutdown(kill_workers=True)


def summarise(dtype: str, verdicts: Counter[str]) -> bool:
    """Print one float type's tally, and return whether it meets the requirements."""
    share, required = verdicts["converged"] / verdicts.total(), REQUIRED_SHARE[dtype]
    passed = share >= required and not any(verdicts[fault] for fault in FAULTS)
    names = dict.fromkeys([*FAULTS, *verdicts])
    print(
        f"{dtype} {'passed' if passed else 'FAILED'}: {share:.2%} of {verdicts.total()} converged "
        f"({required:.1%} required); " + ", ".join(f"{name} {verdicts[name]}" for name in names)
    )
    return passed


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="run the seeds below this")
    parser.add_argument("--seeds", type=int, nargs="+", help="run these seeds instead")
    parser.add_argument("--dtype", choices=list(REQUIRED_SHARE), help="both by default")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one problem")
    parser.add_argument("--jit", action="store_true", help="so that no lane is redone in float64")
    options = parser.parse_args(arguments)
    if options.count < 1:
        parser.error("--count must be at least 1")
    dtypes = [options.dtype] if options.dtype else list(REQUIRED_SHARE)
    tallies: dict[str, Counter[str]] = {dtype: Counter() for dtype in dtypes}
    seeds = options.seeds or range(options.count)
    sharp_seeds = set()
    for seed, dtype, verdict, detail, sharp in run(seeds, dtypes, options.timeout, options.jit):
        tallies[dtype][verdict] += 1
        if sharp:
            sharp_seeds.add(seed)
        if verdict != "converged" or options.seeds:
            rows, columns, loss, intercept = kind_of(seed)
            kind = f"{rows}x{columns} {loss}{'' if intercept else ' without bias'}"
            print(f"seed {seed}, {dtype}, {kind}: {verdict}; {detail}", flush=True)
    print(
        f"Clarabel's w is within {W_TOLERANCE:.0%} in {len(sharp_seeds)} of {len(seeds)} problems."
    )
    passed = [summarise(dtype, verdicts) for dtype, verdicts in tallies.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
