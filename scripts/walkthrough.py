"""The formulas behind least squares and the SVM, each checked numerically."""

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlin import Linear, ridge, svm


def check(claim: str, left: ArrayLike, right: ArrayLike) -> None:
    np.testing.assert_allclose(left, right, rtol=1e-6, atol=1e-7, err_msg=claim)
    print(f"  {claim:<66} error {np.max(np.abs(np.subtract(left, right))):.0e}")


def least_squares(rng: np.random.Generator) -> None:
    print("Least squares. With A = [X, 1] and v = (w; b), the loss is |Av - y|^2.")
    X, y, v = rng.normal(size=(30, 3)), rng.normal(size=30), rng.normal(size=4)
    A = np.c_[X, np.ones(30)]

    def loss(v: jax.Array) -> jax.Array:
        return ridge.objective(Linear.from_flat(v), X, y, 0)

    check("The gradient is 2 A'(Av - y).", jax.grad(loss)(v), 2 * A.T @ (A @ v - y))
    check("The Hessian is 2 A'A, whatever v is.", jax.hessian(loss)(v), 2 * A.T @ A)
    best = np.linalg.solve(A.T @ A, A.T @ y)
    check("The gradient vanishes where A'A v = A'y: the normal equations.", jax.grad(loss)(best), 0)
    check("ridge.fit finds that point.", ridge.fit(X, y, 0).model.flat, best)
    print(f"  Independent columns make the optimum unique: {ridge.is_unique(X)}.")
    print(f"  With one column repeated: {ridge.is_unique(np.c_[X, X[:, 0]])}.")


def geometry() -> None:
    print("Geometry. Take w = (1, 2), b = 3 and the point x = (4, 2), so f(x) = 11.")
    model, x = Linear(np.array([1.0, 2.0]), np.array(3.0)), np.array([4.0, 2.0])
    foot = svm.project(model, x)
    check(
        "The signed distance is f(x)/|w| = 11/sqrt(5) = 4.92.", svm.distance(model, x), 11 / 5**0.5
    )
    check("The projection x - f(x) w/|w|^2 lies on the boundary...", model(foot), 0)
    check("...at that same distance from x.", np.linalg.norm(x - foot), 11 / 5**0.5)
    check("The margin, from f = 0 to f = 1, is 1/|w|.", svm.margin(model), 1 / 5**0.5)


def soft_margin(rng: np.random.Generator) -> None:
    print("The SVM. Minimise |w|^2/2 + C mean(slack), with y f(x) >= 1 - slack and slack >= 0.")
    X, C = rng.normal(size=(40, 2)), 40.0
    y = np.sign(X.sum(axis=1) + rng.normal(size=40))
    fit = svm.fit(X, y, C)
    model, alpha, cost = fit.model, np.asarray(fit.dual), C / len(y)
    margins, slack = y * model(X), svm.slack(model, X, y)
    check("The least slack that a row allows is its hinge.", slack, np.maximum(0, 1 - margins))
    check(
        "So this is the hinge objective.", model.w @ model.w / 2 + C * slack.mean(), fit.objective
    )
    check("At the optimum, w = sum(alpha y x)...", model.w, (alpha * y) @ X)
    check("...and sum(alpha y) = 0.", alpha @ y, 0)
    check("Rows with 0 < alpha < C/n lie on the margin.", margins[(alpha > 0) & (alpha < cost)], 1)
    check(
        "The dual value sum(alpha) - |w|^2/2 meets the objective.",
        alpha.sum() - model.w @ model.w / 2,
        fit.objective,
    )


if __name__ == "__main__":
    with jax.enable_x64(True):
        least_squares(np.random.default_rng(0))
        geometry()
        soft_margin(np.random.default_rng(1))
