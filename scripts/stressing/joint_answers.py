"""Optima of the joint losses by Clarabel and by Newton's method. Nothing here uses jaxlin."""

from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, softmax

NEWTON_STEPS = 200


class Optimum(NamedTuple):
    w: np.ndarray
    b: np.ndarray
    objective: float
    radius: float
    """The solver's own bound on the error of `w`."""


def objective(loss: str, w: Any, b: Any, X: Any, labels: np.ndarray, cost: np.ndarray) -> float:
    """In extended precision."""
    w, b, rows = np.asarray(w, np.longdouble), np.asarray(b, np.longdouble), np.arange(len(cost))
    scores = X.astype(np.longdouble) @ w.T + b
    leads = scores - scores[rows, labels, None]
    leads[rows, labels] = -np.inf
    if loss == "softmax":
        losses = np.logaddexp(0, logsumexp(leads, axis=1))
    else:
        losses = np.maximum(1 + leads.max(axis=1), 0)
    return float(np.sum(w**2) / 2 + cost @ losses)


def optimum(loss: str, X: Any, labels: np.ndarray, cost: np.ndarray, intercept: bool) -> Optimum:
    """Every class from 0 on needs a row of positive `cost`."""
    X, labels, cost = np.asarray(X, float)[cost > 0], labels[cost > 0], cost[cost > 0]
    mean, count = np.average(X, 0, cost) * intercept, labels.max() + 1
    rows = np.c_[X - mean, np.full(len(X), float(intercept))]
    penalty = np.tile(np.r_[np.ones(X.shape[1]), 1 - intercept], count)
    theta, gap = (_newton if loss == "softmax" else _programme)(rows, labels, cost, penalty)
    theta = theta - theta.mean(axis=0)
    w, b = theta[:, :-1], theta[:, -1] - theta[:, :-1] @ mean
    return Optimum(w, b, objective(loss, w, b, X, labels, cost), np.sqrt(2 * gap))


def _newton(rows: Any, labels: Any, cost: Any, penalty: Any) -> tuple[np.ndarray, float]:
    """With the last class's bias held at zero."""
    count = labels.max() + 1
    own, theta = np.eye(count)[labels], np.zeros((count, rows.shape[1]))

    def gradient(theta: np.ndarray) -> np.ndarray:
        slope = softmax(rows @ theta.T, axis=1) * (1 - own)
        slope -= own * slope.sum(axis=1, keepdims=True)
        return penalty * theta.ravel() + ((cost * slope.T) @ rows).ravel()

    for _ in range(NEWTON_STEPS):
        p, slope = softmax(rows @ theta.T, axis=1), gradient(theta)
        links = p[:, :, None] * p[:, None] * (1 - np.eye(count))
        bends = cost[:, None, None] * (links.sum(axis=2)[:, None] * np.eye(count) - links)
        blocks = (rows.T * bends.transpose(1, 2, 0)[:, :, None]) @ rows
        hessian = blocks.swapaxes(1, 2).reshape(len(penalty), -1) + np.diag(penalty)
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-14
        step = np.r_[np.linalg.solve(hessian[:-1, :-1], -slope[:-1]), 0].reshape(theta.shape)
        error = np.linalg.norm(penalty * step.ravel())
        if error <= 1e-11 * np.linalg.norm(penalty * theta.ravel()):
            break
        while gradient(theta + step) @ step.ravel() > -0.01 * slope @ step.ravel() > 0:
            step /= 2
        theta += step
    return theta, (3 * error) ** 2


def _programme(rows: Any, labels: Any, cost: Any, penalty: Any) -> tuple[np.ndarray, float]:
    """`slack ≥ [another class] + its score - the own class's`, for each row and class."""
    n, count = len(rows), labels.max() + 1
    signs = np.eye(count)[None] - np.eye(count)[labels, None]
    leads = (signs[..., None] * rows[:, None, None]).reshape(n * count, -1)
    bounds = sp.hstack([sp.csc_matrix(leads), -sp.kron(sp.eye(n), np.ones((count, 1)))], "csc")
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-13
    found = clarabel.DefaultSolver(
        sp.diags(np.r_[penalty, np.zeros(n)], format="csc"),
        np.r_[0 * penalty, cost],
        bounds,
        np.eye(count)[labels].ravel() - 1,
        [clarabel.NonnegativeConeT(n * count)],
        settings,
    ).solve()
    gap = abs(found.obj_val - found.obj_val_dual) + 1e-13 * max(abs(found.obj_val), 1)
    solved = found.status == clarabel.SolverStatus.Solved
    return np.reshape(found.x[: len(penalty)], (count, -1)), gap if solved else np.inf
