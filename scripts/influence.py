"""Find the training rows that most affect one prediction of an SVM, and check them by refitting.

The derivative of the prediction with respect to a row's weight estimates what removing that row
does. One backward pass gives it for all rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from experiment import read_config, save
from jax import Array
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from sklearn.datasets import load_digits

from jaxlin import svm


def main(
    digits: list[int], loss: str, cost: float, test_rows: int, shown: int, seed: int, plot: str
) -> None:
    X, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(labels, digits)))
    X, y = X[order] / 16, labels[order] == digits[1]
    candidates, X, y = X[:test_rows], X[test_rows:], y[test_rows:]

    @jax.jit
    def scores(weight: Array) -> Array:
        # C grows with the weights, so that removing a row leaves the others' costs alone.
        return svm.fit(X, y, cost * weight.sum(), sample_weight=weight, loss=loss).model(candidates)

    ones = jnp.ones(len(y))
    before = scores(ones)
    doubtful = int(jnp.argmin(abs(before)))
    estimated = -np.asarray(jax.grad(lambda weight: scores(weight)[doubtful])(ones))
    refitted = np.array(
        [scores(weight)[doubtful] - before[doubtful] for weight in 1 - np.eye(len(y))]
    )
    top = np.argsort(-abs(estimated))[:shown]

    print(
        f"The least certain digit scores {before[doubtful]:+.3f}. Removing a row changes that by:"
    )
    print("  row  digit  estimated  refitted")
    for row in top:
        print(f"{row:5}{digits[int(y[row])]:7}{estimated[row]:+11.4f}{refitted[row]:+10.4f}")
    matter = abs(estimated) > 1e-3 * abs(estimated).max()
    agreement = spearmanr(estimated[matter], refitted[matter])[0]
    print(f"Rank correlation over the {matter.sum()} rows that matter: {agreement:.3f}.")

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    axes = left.subplots()
    axes.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=1)
    axes.plot(estimated, refitted, "o", markersize=4)
    axes.set(xlabel="change estimated from the gradient", ylabel="change on refitting")
    pictures = [
        ("test digit", candidates[doubtful]),
        *((f"{refitted[row]:+.3f}", X[row]) for row in top),
    ]
    for place, (title, picture) in enumerate(pictures, start=1):
        axes = right.add_subplot(2, (len(pictures) + 1) // 2, place, title=title)
        axes.imshow(picture.reshape(8, 8), cmap="gray_r")
        axes.set_axis_off()
    save(figure, plot)


if __name__ == "__main__":
    main(**read_config("influence", __doc__))
