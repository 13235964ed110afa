"""Tune one ridge penalty for each feature by gradient, beside a grid search over a single alpha.

The data is scikit-learn's diabetes set, with columns of noise added.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from experiment import read_config, save
from jax import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

from jaxlin import Penalty, ridge


def main(
    noise_columns: int, splits: int, steps: int, learning_rate: float, seed: int, plot: str
) -> None:
    rng = np.random.default_rng(seed)
    real, y = load_diabetes(return_X_y=True, scaled=False)
    X = np.c_[real, rng.normal(size=(len(y), noise_columns))]
    grid, optimizer = jnp.logspace(-1, 4, 32), optax.adam(learning_rate)

    @jax.jit
    def tune(order: Array) -> tuple[Array, Array, Array]:
        train, validation, test = jnp.array_split(order, 3)
        rows, target = jnp.asarray(X), jnp.asarray(y)
        rows = (rows - rows[train].mean(axis=0)) / rows[train].std(axis=0)

        def error(log_alpha: Array, held_out: Array) -> Array:
            penalty = Penalty(scale=jnp.exp(log_alpha))
            model = ridge.fit(rows[train], target[train], 1.0, penalty=penalty).model
            return jnp.mean((model(rows[held_out]) - target[held_out]) ** 2)

        sweep = ridge.fit(rows[train], target[train], grid).model
        best = grid[jnp.argmax(ridge.score(sweep, rows[validation], target[validation]))]

        def step(
            carry: tuple[Array, optax.OptState], _: None
        ) -> tuple[tuple[Array, optax.OptState], Array]:
            log_alpha, state = carry
            value, gradient = jax.value_and_grad(error)(log_alpha, validation)
            updates, state = optimizer.update(gradient, state)
            return (log_alpha + updates, state), jnp.stack([value, error(log_alpha, test)])

        start = jnp.full(X.shape[1], jnp.log(best))
        (log_alpha, _), errors = jax.lax.scan(
            step, (start, optimizer.init(start)), length=steps + 1
        )
        return errors, log_alpha, best

    runs = [tune(rng.permutation(len(y))) for _ in range(splits)]
    errors, log_alpha, best = (np.array(part) for part in zip(*runs, strict=True))
    gain = errors[:, 0, 1] - errors[:, -1, 1]
    print(f"Mean squared error over {splits} splits   validation   test")
    for name, at in ("grid search, one alpha", 0), ("gradient, one for each feature", -1):
        print(f"{name:<35}{errors[:, at, 0].mean():10.0f}{errors[:, at, 1].mean():7.0f}")
    doubt = gain.std() / splits**0.5
    print(f"The test error falls by {gain.mean():.0f} ± {doubt:.0f} (standard error).")

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(errors.mean(axis=0), label=["validation", "test"])
    left.axhline(errors[:, 0, 1].mean(), color="grey", linestyle="--", label="test, grid search")
    left.set(xlabel="gradient step", ylabel="mean squared error")
    alpha, index = np.exp(log_alpha.mean(axis=0)), np.arange(X.shape[1])
    for label, part in ("measured", index < real.shape[1]), ("noise", index >= real.shape[1]):
        right.semilogy(index[part], alpha[part], "o", markersize=4, label=label)
    right.axhline(np.exp(np.log(best).mean()), color="grey", linestyle="--", label="grid search")
    right.set(xlabel="feature", ylabel="tuned alpha (geometric mean)")
    for axes in left, right:
        axes.legend(frameon=False)
    save(figure, plot)


if __name__ == "__main__":
    main(**read_config("tune_penalties", __doc__))
