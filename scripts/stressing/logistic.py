"""Logistic regression: damped Newton steps, with the gradient in extended precision.

The problem is `½ Σ penalty v² + Σ cost · log(1 + exp(−A v))`, where `A` holds the rows times their
labels.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from .least_squares import CAUTION, EXTENDED, NOISE, Design, factor, norm, solve

STEPS = 300
# A step that moves no score by more than this leaves the Hessian good enough to keep.
NEAR = 1e-2
REFINEMENTS = 8


def objective(design: Design, cost: np.ndarray, v: np.ndarray) -> float:
    """With all that rounding could have taken off."""
    losses = np.logaddexp(0, design.score_noise(v) - design.exact @ v)
    return float(design.penalised @ v**2 / 2 + cost @ losses)


def minimise(
    design: Design, cost: np.ndarray, penalty: np.ndarray, start: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """The best `v`, and an estimate of its `w`'s error, which is infinite if the steps ran out."""
    A, near = design.exact, 0
    v = np.zeros(len(penalty), EXTENDED) if start is None else start
    for _ in range(STEPS):
        margins = A @ v
        pull, bend = cost * expit(-margins), cost * expit(margins) * expit(-margins)
        if not near:
            R = factor(design.plain, bend, penalty)
        step = solve(R, pull @ A - penalty * v).astype(EXTENDED)
        change = A @ step
        near = near + 1 if (abs(change) <= NEAR * np.maximum(abs(margins) / 100, 1)).all() else 0
        if near > REFINEMENTS:
            break
        v = v + step * (1 if near else _length(cost, penalty, v, step, margins, change))
    # Rounding that repeats in every step does not show in the steps.
    signs = np.random.default_rng(0).normal(size=len(cost) + len(v))
    in_scores = (bend * design.score_noise(v) * signs[: len(cost)]).astype(float) @ design.plain
    in_sums = NOISE * signs[len(cost) :] * (pull.astype(float) @ abs(design.plain))
    error = sum(norm(part * design.penalised) for part in (step, solve(R, in_scores + in_sums)))
    return v, CAUTION * error if near > REFINEMENTS else np.inf


def _length(cost: np.ndarray, penalty: np.ndarray, *line: np.ndarray) -> float:
    """To the minimum along the step, but no more than twice Newton's."""
    v, step, margins, change = line

    def slope(length: float) -> float:
        pull = cost * expit(-margins - length * change)
        return float(penalty * (v + length * step) @ step - pull @ change)

    return brentq(slope, 0, 2, xtol=1e-30, rtol=1e-3) if slope(0) < 0 < slope(2) else 2.0
