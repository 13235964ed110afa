"""Penalised least squares: a factor in float64, refined in extended precision."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import linalg

EXTENDED = np.longdouble
# The relative error allowed for in an extended-precision sum.
NOISE = 4 * float(np.finfo(EXTENDED).eps)
REFINEMENTS = 12
# An estimated error is multiplied by this before it is called a bound.
CAUTION = 10
REFITS = 2


class Design(NamedTuple):
    """The rows, with a last column for the bias if there is one."""

    exact: Any
    plain: Any
    """`exact` in float64."""
    penalised: np.ndarray
    """1 for a feature, and 0 for the bias."""

    @classmethod
    def of(cls, X: Any, weight: np.ndarray, intercept: bool) -> "Design":
        exact, ones = X.astype(EXTENDED), np.ones((X.shape[0], int(intercept)), EXTENDED)
        if sp.issparse(X):
            exact = sp.hstack([exact, sp.csr_array(ones)], format="csr")
        else:
            # The bias absorbs any shift, and a short one is subtracted without rounding.
            shift = np.average(X, axis=0, weights=weight).astype(np.float32) * intercept
            exact = np.c_[exact - shift, ones]
        return cls(exact, exact.astype(float), np.r_[np.ones(X.shape[1]), np.zeros(int(intercept))])

    def rows(self, chosen: np.ndarray) -> "Design":
        return Design(self.exact[chosen], self.plain[chosen], self.penalised)

    def score_noise(self, v: np.ndarray) -> np.ndarray:
        return NOISE * (abs(self.plain) @ abs(v).astype(float))


def norm(vector: np.ndarray) -> float:
    return float(np.sqrt(vector @ vector))


def stacked(A: np.ndarray, weight: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    return np.concatenate([np.sqrt(weight, dtype=float)[:, None] * A, np.diag(np.sqrt(penalty))])


def factor(A: Any, weight: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """The triangular `R` with `RᵀR = Aᵀ diag(weight) A + diag(penalty)`."""
    weight, penalty = weight.astype(float), penalty.astype(float)
    if sp.issparse(A):
        # The sparse problems are well enough scaled for this, at a tenth of a QR's cost.
        return linalg.cholesky((A.T @ (A * weight[:, None])).toarray() + np.diag(penalty))
    return np.asfortranarray(np.linalg.qr(stacked(A, weight, penalty), mode="r"))


def solve(R: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    return linalg.lapack.dpotrs(R, rhs.astype(float))[0]


def minimise(
    design: Design, y: np.ndarray, weight: np.ndarray, penalty: np.ndarray, R: np.ndarray
) -> tuple[np.ndarray, float]:
    """The `v` with the least `Σ weight (y − A v)² + Σ penalty v²`, and a bound on its `w`'s error.

    `R` need only be the factor of a nearby problem.
    """
    A, v, sizes = design.exact, np.zeros(len(penalty), EXTENDED), [np.inf] * 2
    for _ in range(REFINEMENTS):
        pull = weight * (y - A @ v)
        step = solve(R, pull @ A - penalty * v)
        v += step
        sizes.append(norm(step * design.penalised))
        if sizes[-1] <= 1e-17 * norm(v * design.penalised) or sizes[-1] > sizes[-3] / 2:
            break
    # Rounding that repeats in every step does not show in the steps.
    signs = np.random.default_rng(0).normal(size=len(y) + len(v))
    in_scores = (weight * design.score_noise(v) * signs[: len(y)]).astype(float) @ design.plain
    in_sums = NOISE * signs[len(y) :] * (abs(pull).astype(float) @ abs(design.plain))
    hidden = solve(R, in_scores + in_sums)
    return v, CAUTION * (sizes[-1] + norm(hidden * design.penalised))


def leave_one_out(
    design: Design, y: np.ndarray, weight: np.ndarray, penalty: np.ndarray, v: np.ndarray
) -> tuple[float, float]:
    """The weighted mean squared error of held-out rows, and a bound on its relative error.

    It comes from leverages. Refits without the rows that matter most, and without those whose
    leverage is nearest 1, say how far those can be trusted.
    """
    Q = np.linalg.qr(stacked(design.plain, weight, penalty))[0]
    root = np.sqrt(weight)
    residual = np.r_[root * (y - design.exact @ v), -np.sqrt(penalty) * v].astype(float)
    room, own = 1 - (Q[: len(y)] ** 2).sum(axis=1), residual[: len(y)].copy()
    # Where the leverage is near 1, the subtraction above cancels, but a sum of squares does not.
    high = np.flatnonzero(room < 1e-3)
    outside = -Q @ Q[high].T
    outside[high, np.arange(len(high))] += 1
    outside -= Q @ (Q.T @ outside)
    room[high], own[high] = (outside**2).sum(axis=0), residual @ outside
    errors = own / room
    doubt = 0.0
    for row in {*np.argsort(room)[:REFITS], *np.argsort(-abs(errors))[:REFITS]}:
        others = np.where(np.arange(len(y)) == row, 0, weight)
        refit, _ = minimise(design, y, others, penalty, factor(design.plain, others, penalty))
        error = float(root[row] * (y[row] - design.exact[row] @ refit))
        doubt = max(doubt, abs(error - errors[row]) / max(abs(error), errors.std()))
    return errors @ errors / weight.sum(), CAUTION * doubt
