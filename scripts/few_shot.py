"""Train an Equinox feature network and C through a multiclass head, on few-shot digit episodes.

Each episode asks which of up to five classes a digit shows, given a few examples of each. The
network trains on some classes and is tested on others, which it has never seen. What carries over
is learning to ignore where on the canvas a digit lies.
"""

from functools import partial
from typing import Any, NamedTuple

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

from jaxlin import logistic, svm

HEADS = {
    "crammer_singer": partial(svm.fit, loss="crammer_singer"),
    "softmax": partial(logistic.fit, loss="softmax"),
}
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


class Learner(NamedTuple):
    network: Features
    log_C: Array


def draw_images(
    rng: np.random.Generator, classes: list[np.ndarray], count: int, ways: int, each: int
) -> np.ndarray:
    """`(count, each, ways, SIDE, SIDE)`: for every episode, `each` examples of `ways` classes."""
    choices = (rng.choice(len(classes), ways, replace=False) for _ in range(count))
    images = np.array(
        [[rng.choice(classes[c], each, replace=False) for c in choice] for choice in choices]
    )
    spare = SIDE - 8
    padded = np.pad(images.reshape(-1, 8, 8), ((0, 0), (spare, spare), (spare, spare)))
    top, left = rng.integers(spare + 1, size=(2, len(padded)))
    placed = sliding_window_view(padded, (SIDE, SIDE), axis=(1, 2))[
        np.arange(len(padded)), top, left
    ]
    return placed.reshape(count, ways, each, SIDE, SIDE).swapaxes(1, 2)


def main(
    head: str,
    C: float,
    train_digits: list[int],
    test_digits: list[int],
    ways: int,
    shots: int,
    queries: int,
    channels: int,
    features: int,
    episodes_per_step: int,
    test_episodes: int,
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
    unseen = [images[digit] for digit in test_digits]
    held_out = draw_images(rng, unseen, test_episodes, ways, shots + queries)
    shot, label = np.divmod(np.arange((shots + queries) * ways), ways)
    support, Y = shot < shots, svm.one_vs_rest(label[: shots * ways], ways)

    def query_scores(learner: Learner, episode: Array, mask: Array) -> Array:
        X = jax.vmap(learner.network)(episode.reshape(-1, SIDE, SIDE))
        C = jnp.exp(learner.log_C)
        return HEADS[head](X[support], Y, C, sample_weight=mask[support]).model(X[~support])

    def loss(learner: Learner, episodes: Array, masks: Array) -> tuple[Array, Array]:
        """And each episode's accuracy."""
        scores = jax.vmap(query_scores, (None, 0, 0))(learner, episodes, masks)
        labels, asked = np.tile(label[~support], (len(masks), 1)), masks[:, ~support]
        losses = optax.softmax_cross_entropy_with_integer_labels(3 * scores, labels)
        return losses.mean(where=asked), (scores.argmax(axis=2) == labels).mean(1, where=asked)

    @eqx.filter_jit
    def accuracies(learner: Learner, episodes: Array) -> Array:
        return loss(learner, episodes, np.ones((len(episodes), len(label)), bool))[1]

    optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, steps))

    @eqx.filter_jit
    def step(learner: Learner, state: optax.OptState, *batch: Array) -> tuple[Learner, Any]:
        gradient = eqx.filter_grad(loss, has_aux=True)(learner, *batch)[0]
        updates, state = optimizer.update(gradient, state)
        return eqx.apply_updates(learner, updates), state

    learner = Learner(Features(channels, features, jax.random.key(seed)), jnp.log(np.float32(C)))
    state = optimizer.init(eqx.filter(learner, eqx.is_array))
    curve = {0: np.asarray(accuracies(learner, held_out))}
    for done in range(1, steps + 1):
        episodes = draw_images(rng, seen, episodes_per_step, ways, shots + queries)
        # Episodes of every size share one shape, and so one program.
        some_ways = rng.integers(min(3, ways), ways + 1, size=(episodes_per_step, 1))
        some_shots = rng.integers(1, shots + 1, size=(episodes_per_step, 1))
        masks = (label < some_ways) & ((shot < some_shots) | ~support)
        learner, state = step(learner, state, episodes, masks)
        if done % max(steps // 5, 1) == 0 or done == steps:
            curve[done] = np.asarray(accuracies(learner, held_out))
            accuracy, learned = curve[done].mean(), np.exp(learner.log_C)
            print(f"step {done:5}: {accuracy:.1%} on unseen classes, C = {learned:.3g}", flush=True)
    gain = curve[steps] - curve[0]
    print(
        f"Untrained {curve[0].mean():.1%}, trained {curve[steps].mean():.1%}: "
        f"a gain of {gain.mean():.1%} ± {gain.std() / len(gain) ** 0.5:.1%} (standard error)."
    )

    figure = Figure(figsize=(5, 3.2))
    axes = figure.subplots()
    axes.plot(
        list(curve),
        [100 * episodes.mean() for episodes in curve.values()],
        "o-",
        label=f"trained through the {head} head",
    )
    axes.axhline(100 * curve[0].mean(), color="grey", linestyle="--", label="untrained features")
    axes.set(xlabel="training step", ylabel=f"{ways}-way {shots}-shot accuracy, unseen digits (%)")
    axes.legend(frameon=False)
    save(figure, plot)


if __name__ == "__main__":
    main(**read_config("few_shot", __doc__))
