"""Train an Equinox feature network through an SVM or ridge head, on few-shot digit tasks.

Each task asks which of two classes a digit shows, given a few examples of each. The network
trains on some classes and is tested on others, which it has never seen. What carries over is
learning to ignore where on the canvas a digit lies.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from experiment import read_config, save
from jax import Array
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

from jaxlin import ridge, svm

HEADS = {"svm": svm.fit, "ridge": ridge.fit}
# Quarter turns of a digit count as new classes, which keeps the network from memorising five.
TURNS = 4
# Each 8 by 8 digit lies at a random place on a canvas of this side.
SIDE = 10


class Features(eqx.Module):
    convolution: eqx.nn.Conv2d
    mixing: eqx.nn.Linear

    def __init__(self, channels: int, size: int, key: Array) -> None:
        first, second = jax.random.split(key)
        self.convolution = eqx.nn.Conv2d(1, channels, 3, key=first)
        self.mixing = eqx.nn.Linear(channels * 4 * 4, size, key=second)

    def __call__(self, image: Array) -> Array:
        maps = eqx.nn.AvgPool2d(2, 2)(jax.nn.relu(self.convolution(image[None])))
        features = self.mixing(maps.ravel())
        return features / jnp.linalg.norm(features)


def draw_tasks(
    rng: np.random.Generator, classes: list[np.ndarray], count: int, each: int
) -> np.ndarray:
    """`(count, each, 2, SIDE, SIDE)`: for every task, `each` examples of two classes."""
    pairs = (rng.choice(len(classes), 2, replace=False) for _ in range(count))
    images = np.array(
        [[rng.choice(classes[c], each, replace=False) for c in pair] for pair in pairs]
    )
    spare = SIDE - 8
    padded = np.pad(images.reshape(-1, 8, 8), ((0, 0), (spare, spare), (spare, spare)))
    top, left = rng.integers(spare + 1, size=(2, len(padded)))
    placed = sliding_window_view(padded, (SIDE, SIDE), axis=(1, 2))[
        np.arange(len(padded)), top, left
    ]
    return placed.reshape(count, 2, each, SIDE, SIDE).swapaxes(1, 2)


def main(
    head: str,
    strength: float,
    train_digits: list[int],
    test_digits: list[int],
    shots: int,
    queries: int,
    channels: int,
    features: int,
    tasks_per_step: int,
    test_tasks: int,
    steps: int,
    learning_rate: float,
    seed: int,
    plot: str,
) -> None:
    digits, rng = load_digits(), np.random.default_rng(seed)
    images = [digits.images[digits.target == digit].astype(np.float32) / 16 for digit in range(10)]
    seen = [
        np.rot90(images[digit], turn, (1, 2)) for digit in train_digits for turn in range(TURNS)
    ]
    held_out = draw_tasks(
        rng, [images[digit] for digit in test_digits], test_tasks, shots + queries
    )
    y = jnp.tile(jnp.array([1.0, -1.0]), shots + queries)

    def margins(network: Features, task: Array) -> Array:
        X = jax.vmap(network)(task.reshape(-1, SIDE, SIDE))
        model = HEADS[head](X[: 2 * shots], y[: 2 * shots], strength).model
        return y[2 * shots :] * model(X[2 * shots :])

    @eqx.filter_jit
    def accuracies(network: Features, tasks: Array) -> Array:
        return jnp.mean(jax.vmap(margins, (None, 0))(network, tasks) > 0, axis=1)

    def loss(network: Features, tasks: Array) -> Array:
        return jnp.mean(jax.nn.softplus(-3 * jax.vmap(margins, (None, 0))(network, tasks)))

    optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, steps))

    @eqx.filter_jit
    def step(
        network: Features, state: optax.OptState, tasks: Array
    ) -> tuple[Features, optax.OptState]:
        updates, state = optimizer.update(eqx.filter_grad(loss)(network, tasks), state)
        return eqx.apply_updates(network, updates), state

    network = Features(channels, features, jax.random.key(seed))
    state = optimizer.init(eqx.filter(network, eqx.is_array))
    curve = {0: np.asarray(accuracies(network, held_out))}
    for done in range(1, steps + 1):
        network, state = step(
            network, state, draw_tasks(rng, seen, tasks_per_step, shots + queries)
        )
        if done % max(steps // 10, 1) == 0 or done == steps:
            curve[done] = np.asarray(accuracies(network, held_out))
            print(f"step {done:5}: {curve[done].mean():.1%} on held-out classes", flush=True)
    gain = curve[steps] - curve[0]
    print(
        f"Untrained {curve[0].mean():.1%}, trained {curve[steps].mean():.1%}: "
        f"a gain of {gain.mean():.1%} ± {gain.std() / len(gain) ** 0.5:.1%} (standard error)."
    )

    figure = Figure(figsize=(5, 3.2))
    axes = figure.subplots()
    axes.plot(
        list(curve),
        [100 * tasks.mean() for tasks in curve.values()],
        "o-",
        label=f"trained through the {head} head",
    )
    axes.axhline(100 * curve[0].mean(), color="grey", linestyle="--", label="untrained features")
    axes.set(xlabel="training step", ylabel=f"{shots}-shot accuracy on unseen digits (%)")
    axes.legend(frameon=False)
    save(figure, plot)


if __name__ == "__main__":
    main(**read_config("few_shot", __doc__))
