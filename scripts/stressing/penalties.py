"""Every loss with every penalty, on the hard problems, against Clarabel and differences."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import clarabel
import jax
import numpy as np
import scipy.sparse as sp

import jaxlin
from jaxlin import Fit, Penalty, Status, losses, ridge

from .judge import GAP_TOLERANCE, TOLERANCE, Outcome
from .problems import Problem, problem_of


class Loss(NamedTuple):
    """A function of `r = y - f` with slopes from `low` to `high`, or of the margin for labels."""

    ours: Any
    low: float
    high: float
    softness: float = 0.0
    epsilon: float = 0.0

    def values(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.ours == losses.logistic:
            return np.logaddexp(0, -y * scores)
        residual = 1 - y * scores if self.ours.labels else y - scores
        beyond = np.sign(residual) * np.maximum(abs(residual) - self.epsilon, 0)
        if not self.softness:
            return np.maximum(self.low * beyond, self.high * beyond)
        slope = np.clip(beyond / self.softness, self.low, self.high)
        return slope * (beyond - self.softness / 2 * slope)


LOSSES = {
    "squared_error": Loss(losses.squared_error, -np.inf, np.inf, 0.5),
    "logistic": Loss(losses.logistic, 0, 1),
    "hinge": Loss(losses.hinge, 0, 1),
    "squared_hinge": Loss(losses.squared_hinge, 0, np.inf, 0.5),
    "huber": Loss(losses.huber(0.5), -0.5, 0.5, 1.0),
    "epsilon_insensitive": Loss(losses.epsilon_insensitive(0.25), -1, 1, epsilon=0.25),
    "quantile": Loss(losses.quantile(0.75), -0.25, 0.75),
}
# Whether there are scales, the share of L1, and whether `w` is constrained.
PENALTIES = {
    "scale": (True, 0.0, False),
    "lasso": (False, 1.0, False),
    "elastic_net": (True, 0.5, False),
    "nonnegative": (False, 0.0, True),
    "nonnegative_lasso": (True, 1.0, True),
}
PAIRS = list(itertools.product(LOSSES, PENALTIES))
# The decades of C / n that a grid lies in.
LOG_STRENGTHS = -3, 2
STEP = 1e-6


class Case(NamedTuple):
    loss: str
    problem: Problem
    penalty: Penalty

    def objective(self, w: np.ndarray, b: float, C: float) -> float:
        problem, w, ratio = self.problem, np.asarray(w, float), self.penalty.l1_ratio
        values = LOSSES[self.loss].values(problem.X @ w + float(b), problem.y)
        penalty = np.sum(_scale(self) * ((1 - ratio) * w**2 / 2 + ratio * abs(w)))
        return penalty + C * np.average(values, weights=problem.weight)


def case_of(loss: str, penalty: str, seed: int) -> Case:
    labels, rng = LOSSES[loss].ours.labels, np.random.default_rng(seed)
    problem, (scaled, ratio, nonnegative) = (
        problem_of("svm" if labels else "ridge", seed),
        PENALTIES[penalty],
    )
    grid = len(problem.y) * 10 ** np.sort(rng.uniform(*LOG_STRENGTHS, len(problem.strengths)))
    y, scale = (
        problem.y / (1 if labels else problem.y.std() or 1),
        10 ** rng.uniform(-1, 1, problem.kind.columns),
    )
    grid, y, scale = (array.astype(np.float32).astype(float) for array in (grid, y, scale))
    penalty = Penalty(scale if scaled else None, ratio, nonnegative)
    return Case(loss, problem._replace(y=y, strengths=grid), penalty)


def _scale(case: Case) -> np.ndarray:
    scale = case.penalty.scale
    return np.ones(case.problem.X.shape[1]) if scale is None else scale


def reference(case: Case, C: float) -> tuple[np.ndarray, float, float]:
    """`w`, `b` and the relative gap that Clarabel claims.

    Its unknowns are `w`, `b`, bounds on `|w|`, and three for each row.
    """
    loss, problem, ratio = LOSSES[case.loss], case.problem, case.penalty.l1_ratio
    live, intercept = problem.weight > 0, float(problem.kind.intercept)
    X = problem.X[live].toarray() if sp.issparse(problem.X) else problem.X[live]
    y, cost = problem.y[live], C * problem.weight[live] / problem.weight.sum()
    (n, d), mean = X.shape, X.mean(axis=0) * intercept
    unit, level = (
        np.maximum((X - mean).std(axis=0), 1),
        0 if loss.ours.labels else np.median(y) * intercept,
    )
    rows = np.c_[(X - mean) / unit, np.full(n, intercept)]
    rows, y = (y[:, None] * rows, np.ones(n)) if loss.ours.labels else (rows, y - level)
    unknowns = sp.eye(2 * d + 1 + 3 * n, format="csr")
    w, size, scores = (
        unknowns[:d],
        unknowns[d + 1 : 2 * d + 1],
        sp.csr_array(rows) @ unknowns[: d + 1],
    )
    first, second, third = (unknowns[2 * d + 1 + k * n :][:n] for k in range(3))
    # Each constraint says that `limit - matrix · x` lies in a cone.
    bounds = [(w - size, 0), (-w if case.penalty.nonnegative else -w - size, 0)]
    if loss.ours == losses.logistic:
        # `exp(-first) ≤ second` and `exp(-margin - first) ≤ third`, which add up to at most 1.
        bounds.append((second + third, 1))
        triples = [(first, 0), (0 * first, 1), (-second, 0)]
        triples += [(first + scores, 0), (0 * first, 1), (-third, 0)]
        square, linear = np.zeros(3 * n), np.r_[cost, np.zeros(2 * n)]
    else:
        # The residual is split into a curved part, and what lies over and under it.
        over, under, triples = loss.high < np.inf, loss.low > -np.inf, []
        parts = scores + first * bool(loss.softness) + second * over - third * under
        tube = [(parts, y + loss.epsilon), (-parts, loss.epsilon - y)]
        bounds = [*tube[: 2 if loss.epsilon else 1], *bounds, (-second, 0), (-third, 0)]
        square = np.r_[cost / (loss.softness or 1), np.zeros(2 * n)]
        linear = np.r_[
            0 * cost, cost * (loss.high if over else 1), cost * (-loss.low if under else 1)
        ]
    matrix = sp.vstack([part for part, _ in bounds + triples], format="csr")
    limits = np.concatenate([np.broadcast_to(end, part.shape[0]) for part, end in bounds + triples])
    plain = len(limits) - len(triples) * n
    order = np.r_[:plain, plain + np.arange(len(triples) * n).reshape(-1, n).T.ravel()]
    equal = 0 if triples or loss.epsilon else n
    cones = [clarabel.ZeroConeT(equal), clarabel.NonnegativeConeT(plain - equal)] + [
        clarabel.ExponentialConeT()
    ] * (len(triples) * n // 3)
    square = np.r_[_scale(case) * (1 - ratio) / unit**2, 1 - intercept, np.zeros(d), square]
    # Without an L1 term the bounds on `|w|` are free, and may be as large as they like.
    linear = np.r_[np.zeros(d + 1), _scale(case) * ratio / unit, linear]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
    arguments = sp.diags(square, format="csc"), linear, sp.csc_matrix(matrix[order]), limits[order]
    solution = clarabel.DefaultSolver(*arguments, cones, settings).solve()
    x = np.array(solution.x)
    found = np.maximum(x[:d] / unit, 0 if case.penalty.nonnegative else -np.inf)
    b = x[d] * intercept + level - found @ mean
    solved = solution.status == clarabel.SolverStatus.Solved
    gap = abs(1 - solution.obj_val_dual / case.objective(found, b, C)) if solved else 1.0
    return found, b, gap


def _fit(loss: str, intercept: bool, X: Any, y: Any, weight: Any, C: Any, penalty: Penalty) -> Fit:
    options = {"sample_weight": weight, "fit_intercept": intercept, "penalty": penalty}
    if loss == "squared_error":
        return ridge.fit(X, y, weight.sum() / (2 * C), **options)
    return jaxlin.fit(LOSSES[loss].ours, X, y, C, **options)


@cache
def _function(loss: str, intercept: bool, check: str, mode: str) -> Callable[..., Any]:
    def moved(t: Any, X: Any, y: Any, weight: Any, C: Any, penalty: Penalty, rates: Any) -> Any:
        """Along one direction in which the strength, the weights and the scales all change."""
        if penalty.scale is not None:
            scale = penalty.scale * (1 + t * rates[0])
            penalty = Penalty(scale, penalty.l1_ratio, penalty.nonnegative)
        fit = _fit(loss, intercept, X, y, weight * (1 + t * rates[1]), C * (1 + t), penalty)
        return fit.model.w, fit

    function = jax.jacfwd(moved, has_aux=True) if check == "derivative" else moved
    return jax.jit(function) if mode == "jit" else function


def call(case: Case, check: str, mode: str, dtype: str, t: float = 0.0) -> tuple[np.ndarray, Fit]:
    problem = case.problem
    with jax.enable_x64(dtype == "float64"):
        arrays = problem.X, problem.y, problem.weight, problem.strengths
        X, *arrays = (array.astype(dtype) for array in arrays)
        X = jaxlin.prepare(X) if sp.issparse(X) else X
        rates = problem.column_rates.astype(dtype), problem.weight_rates.astype(dtype)
        function = _function(case.loss, problem.kind.intercept, check, mode)
        return jax.tree.map(
            np.asarray, function(np.array(t, dtype), X, *arrays, case.penalty, rates)
        )


def judge(case: Case, references: list[Any], check: str, mode: str, dtype: str) -> list[Outcome]:
    derivatives, fits = call(case, check, mode, dtype)
    lanes = [jax.tree.map(lambda leaf, k=k: leaf[k], fits) for k in range(len(references))]
    outcomes = list(map(_judge_fit, [case] * len(lanes), lanes, case.problem.strengths, references))
    if check == "fit":
        return outcomes
    before, at, after = (call(case, "fit", "plain", "float64", t)[0] for t in (-STEP, 0, STEP))
    for lane, outcome in enumerate(outcomes):
        value, radius = (
            np.linalg.norm(x[lane]) / STEP / 2 for x in (after - before, after - 2 * at + before)
        )
        allowed = TOLERANCE * value + GAP_TOLERANCE[dtype] ** 0.75 * np.linalg.norm(at[lane])
        error = np.linalg.norm(derivatives[lane] - (after - before)[lane] / (2 * STEP))
        # Where the two sides disagree there is a kink, or the differences are noise.
        sharp = radius <= allowed / 4
        if not np.isfinite(error):
            outcomes[lane] = Outcome("NaN", "in the derivative")
        elif outcome.verdict == "converged":
            verdict = "wrong derivative" if sharp and error > allowed + radius else "converged"
            outcomes[lane] = Outcome(
                verdict, f"{value:.1e} ± {radius:.0e}, off by {error:.1e}", sharp
            )
    return outcomes


def _judge_fit(case: Case, fit: Fit, C: float, right: tuple[np.ndarray, float, float]) -> Outcome:
    (w, b, doubt), ours, problem = right, fit.model, case.problem
    if not np.isfinite([*ours.w, ours.b, fit.objective, fit.gap]).all():
        return Outcome("NaN", Status(int(fit.status)).name.lower())
    value, least = case.objective(ours.w, ours.b, C), case.objective(w, b, C)
    # The documented floor under a perfect fit's denominator.
    floor = np.finfo(ours.w.dtype).eps * C * np.average(problem.y**2, weights=problem.weight)
    excess = (value - least) / max(value, floor * (case.loss == "squared_error"))
    # A model below Clarabel's shows that its claim is too bold, as on tiny objectives.
    doubt = max(doubt, 1 - value / least) if least else doubt
    # Only the penalty's square makes `w` unique, and turns a gap into a distance.
    square = _scale(case).min() * (1 - case.penalty.l1_ratio)
    radius = np.sqrt(2 * (doubt + 1e-11) * least / square) if square else np.inf
    error, size = np.linalg.norm(ours.w - w), np.linalg.norm(w)
    verdict = Status(int(fit.status)).name.lower()
    if excess > fit.gap + 1e-11 or (case.penalty.nonnegative and (ours.w < 0).any()):
        verdict = "false gap"
    elif fit.converged:
        verdict = "wrong w" if error > TOLERANCE * size + radius else "converged"
    detail = f"{fit.steps} steps, gap {fit.gap:.1e}, excess {excess:.1e}"
    detail += f", |w| {size:.1e}, off by {error:.1e}"
    return Outcome(verdict, detail, doubt < 1e-6)
