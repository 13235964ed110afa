"""Answers that owe nothing to jaxlin, and the problems that many tests share."""

import os
from pathlib import Path

import clarabel
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

X4 = np.array([[-2.0], [-1], [1], [2]])
y4 = np.array([-1.0, -1, 1, 1])
_rng = np.random.default_rng(0)
XB = _rng.normal(size=(60, 2))
yB = np.where(XB.sum(1) + _rng.normal(size=60) > 0, 1.0, -1.0)


def data_file(name):
    folder = os.environ.get("JAXLIN_DATA", Path(__file__).parents[2] / "shared" / "data")
    path = Path(folder) / name
    if not path.exists():
        pytest.skip(f"{name} is absent; set JAXLIN_DATA to the folder of data sets")
    return path


def close(actual, expected, dtype, *, float32=2e-4, float64=1e-7):
    """Assert agreement relative to the largest expected entry, or to 1 if that is 0."""
    tolerance = float32 if dtype == "float32" else float64
    scale = np.abs(expected).max() or 1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def costs(C, y, weight):
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, float)
    return C * weight / weight.sum()


def svm_objective(w, b, X, y, C, weight=None, squared=False, dtype=float):
    w = np.asarray(w, dtype)
    slack = np.maximum(0, 1 - y * (np.asarray(X, dtype) @ w + float(b)))
    return w @ w / 2 + costs(C, y, weight) @ slack ** (2 if squared else 1)


def svm_gap(fit, X, y, C, weight=None, squared=False):
    """The relative duality gap of one lane, from its model and duals alone."""
    alpha, cost = np.asarray(fit.dual, float), costs(C, y, weight)
    assert alpha.min() >= 0
    assert squared or (alpha <= cost * (1 + 1e-6)).all()
    pull = (alpha * y) @ np.asarray(X, float)
    dual = alpha.sum() - pull @ pull / 2
    if squared:
        dual -= np.sum(alpha[cost > 0] ** 2 / cost[cost > 0]) / 4
    return 1 - dual / svm_objective(fit.model.w, fit.model.b, X, y, C, weight, squared)


def svm_qp(X, y, C, weight=None, squared=False, intercept=True):
    """`(w, b, objective)` of the constrained form with slack variables, by Clarabel."""
    return svm_bracket(X, y, C, weight, squared, intercept)[:3]


def svm_bracket(X, y, C, weight=None, squared=False, intercept=True, unit=1.0):
    """`svm_qp`, and then Clarabel's lower bound on the optimum, or 0 if it did not finish.

    Its tolerance is absolute for objectives below `unit`.
    """
    X, cost = np.asarray(X, float), costs(C, y, weight)
    rows, signs, cost = X[cost > 0], y[cost > 0], cost[cost > 0]
    mean = rows.mean(axis=0) * intercept
    scale = np.maximum((rows - mean).std(axis=0), 1)
    n, d = rows.shape
    margins = signs[:, None] * np.c_[(rows - mean) / scale, np.full(n, float(intercept))]
    curvature = np.r_[scale**-2, 1 - intercept, 2 * cost * squared]
    linear = np.r_[np.zeros(d + 1), cost * (not squared)]
    bounds = -sp.bmat([[sp.csc_matrix(margins), sp.eye(n)], [None, sp.eye(n)]], format="csc")
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-13
    limits, cones = np.r_[-np.ones(n), np.zeros(n)], [clarabel.NonnegativeConeT(2 * n)]
    P = sp.diags(curvature / unit, format="csc")
    solution = clarabel.DefaultSolver(P, linear / unit, bounds, limits, cones, settings).solve()
    finished = solution.status == clarabel.SolverStatus.Solved
    x, lower = np.array(solution.x), solution.obj_val_dual * unit if finished else 0.0
    w = x[:d] / scale
    b = x[d] * intercept - w @ mean
    # The squared hinge is ridge on the rows inside the margin, which sharpens Clarabel's answer.
    for room in (1e-2, *[1e-12] * 7) * squared:
        inside = cost * (signs * (rows @ w + b) < 1 + room)
        if inside.any():
            w, b = ridge_solution(rows, signs, 0.5, inside, intercept)
    return w, b, svm_objective(w, b, X, y, C, weight, squared), lower


def ridge_solution(X, y, alpha, weight=None, intercept=True):
    """`(w, b)` of least norm, from an SVD in float64."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, float)
    mean, level = (np.average(v, axis=0, weights=weight) * intercept for v in (X, y))
    root = np.sqrt(weight)
    U, s, Vt = np.linalg.svd(root[:, None] * (X - mean), full_matrices=False)
    kept = s > 1e-12 * s[0]
    w = Vt[kept].T @ (s[kept] / (s[kept] ** 2 + alpha) * (U[:, kept].T @ (root * (y - level))))
    return w, level - w @ mean


def ridge_objective(w, b, X, y, alpha, weight=None):
    w = np.asarray(w, float)
    errors = (np.asarray(y, float) - np.asarray(X, float) @ w - float(b)) ** 2
    return (errors.sum() if weight is None else errors @ weight) + alpha * w @ w


def random_problem(seed, n, d, decades=3.0):
    """Float32 values with uneven scales and offsets, and maybe repeats, imbalance and weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    if rng.random() < 0.3:
        X = (X > 0.5).astype(float)
    scores = X @ rng.normal(size=d) / np.sqrt(d) + rng.choice([0, 0.3, 2]) * rng.normal(size=n)
    y = np.where(scores > np.quantile(scores, rng.choice([0.5, 0.8, 0.95])), 1.0, -1.0)
    if rng.random() < 0.3:
        X[n // 2 :] = X[rng.integers(n // 2, size=n - n // 2)]
    X += rng.choice([0, 3]) * rng.normal(size=d)
    X *= 10 ** rng.uniform(0, rng.uniform(0, decades), size=d)
    weight = rng.choice([0, 0.5, 1, 3], size=n) if rng.random() < 0.5 else np.ones(n)
    y[:2], weight[:2] = (-1, 1), 1
    return X.astype(np.float32).astype(float), y, weight


def box_qp(X, y, C, low, high, softness=0.0, epsilon=0.0, weight=None, intercept=True):
    """`(w, b)` by Clarabel, for a loss of `r = y - f` with slopes from `low` to `high`.

    The residual is split into `u + over - under + free`, with `|free| ≤ epsilon`, at the price
    `u² / (2 softness) + high · over - low · under`.
    """
    cost = costs(C, y, weight)
    X, y, cost = np.asarray(X, float)[cost > 0], np.asarray(y, float)[cost > 0], cost[cost > 0]
    (n, d), level, eye = X.shape, np.median(y) * intercept, sp.eye(len(y))
    curvature = np.r_[np.ones(d), 1 - intercept, cost / (softness or 1), np.zeros(2 * n)]
    linear = np.r_[np.zeros(d + 1 + n), high * cost, -low * cost]
    rows = sp.csc_matrix(np.c_[X, np.full(n, float(intercept))])
    parts = sp.hstack([rows, eye * float(softness > 0), eye, -eye])
    bounds = sp.vstack([parts, -parts, -sp.eye(2 * n, d + 1 + 3 * n, d + 1 + n)], format="csc")
    limits = np.r_[y - level + epsilon, level - y + epsilon, np.zeros(2 * n)]
    cones = [clarabel.NonnegativeConeT(4 * n)]
    if not epsilon:
        kept = np.r_[:n, 2 * n : 4 * n]
        bounds, limits = bounds[kept], limits[kept]
        cones = [clarabel.ZeroConeT(n), clarabel.NonnegativeConeT(2 * n)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-13
    P = sp.diags(curvature, format="csc")
    x = np.array(clarabel.DefaultSolver(P, linear, bounds, limits, cones, settings).solve().x)
    return x[:d], x[d] * intercept + level


def logistic_objective(w, b, X, y, C, weight=None):
    w = np.asarray(w, float)
    return w @ w / 2 + costs(C, y, weight) @ np.logaddexp(0, -y * (X @ w + float(b)))


def logistic_solution(X, y, C, weight=None, intercept=True):
    """`(w, b)` of logistic regression, by SciPy's trust-region Newton method."""
    cost, rows = costs(C, y, weight), y[:, None] * np.c_[X, np.full(len(y), float(intercept))]
    penalty = np.r_[np.ones(X.shape[1]), 1 - intercept]

    def value(theta):
        return penalty @ theta**2 / 2 + cost @ np.logaddexp(0, -rows @ theta)

    def gradient(theta):
        return penalty * theta - (cost * expit(-rows @ theta)) @ rows

    def hessian(theta):
        bend = cost * expit(rows @ theta) * expit(-rows @ theta)
        return np.diag(penalty) + rows.T @ (bend[:, None] * rows)

    theta = minimize(value, 0 * penalty, jac=gradient, hess=hessian, method="trust-exact").x
    for _ in range(3):
        theta = theta - np.linalg.solve(hessian(theta), gradient(theta))
    return theta[:-1], theta[-1]
