"""Score a grid of strengths on folds, and choose the best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxlin._arrays.checks import is_traced
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide
from jaxlin._arrays.running import compiled, is_concrete, solver
from jaxlin._core.data import Data, by_target, check_strength
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status, warn_caller
from jaxlin._verbs import scoring
from jaxlin._verbs.evaluation import line_up
from jaxlin._verbs.folds import Folds


class GridEdgeWarning(UserWarning):
    """The best strength is at the edge of the user's grid, so a better one may lie outside."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CrossValidation:
    """A pytree. With `per_target`, scores and the best strength gain a last axis T."""

    strengths: Float[Array, " K"]
    scores: Float[Array, "K *T"]
    """The mean over the folds. Higher is better."""
    best_index: Int[Array, "*T"]
    best_strength: Float[Array, "*T"]
    fit: Fit
    """The fit to all rows at the best strength."""
    fold_scores: Float[Array, "F K *T"] | None
    fold_models: Linear | None
    """Lanes `(F, K)` or `(F, K, T)`. Leave-one-out has neither of these two."""


class Trial(NamedTuple):
    """One fold's models, by lane, and their scores."""

    model: Linear
    scores: Array
    status: Array
    gap: Array


def check_grid(name: str, grid: Any, data: Data, *, zero_allowed: bool) -> Any:
    return check_strength(name, grid, data.X.dtype, zero_allowed=zero_allowed).reshape(-1)


@compiled(1)
def column_scales(data: Data, intercept: bool) -> tuple[Array, Array, Array]:
    """The columns' total variance, their typical variance and the total weight."""
    clean = by_target(jax.lax.stop_gradient(data), labels=False)
    weight = jnp.atleast_2d(clean.weight).mean(axis=0)
    variance = describe(clean.X, weight, intercept=intercept).variance
    varies = variance > 0
    typical = jnp.exp(divide(jnp.log(jnp.where(varies, variance, 1)).sum(), varies.sum()))
    return jnp.where(varies.any(), variance.sum(), 1), typical, weight.sum()


@solver()
def reweighted(data: Data, uses: Array) -> Array:
    uses = uses.astype(data.y.dtype)
    if data.weight is None:
        return uses
    return data.weight * (uses if data.weight.ndim == 1 else uses[:, None])


def weighted(data: Data) -> Data:
    """The same data with explicit weights, so that it shares the folds' compiled solver."""
    return replace(data, weight=reweighted(data, np.ones(len(data.X), bool)))


def score_lanes(
    scorer: scoring.Scorer, model: Linear, data: Data, *, labels: bool, per_target: bool
) -> Array:
    return _score_lanes(scorer, labels, per_target, model, data)


@solver(0, 1, 2)
def _score_lanes(
    scorer: scoring.Scorer, labels: bool, per_target: bool, model: Linear, data: Data
) -> Array:
    lined = line_up(model, data, xp.ones((), data.y.dtype), labels=labels)
    joint = data.y.ndim == 2 and not per_target
    scores = scoring.by_lane(scorer, lined.scores, lined.y, lined.weight, joint=joint)
    # A fold whose rows have no weight has no score.
    return scores * (lined.poison.mean(axis=-1) if joint else lined.poison)


def run_folds(
    solve: Callable[[Data, Array], Fit],
    data: Data,
    grid: Array,
    folds: Folds,
    scorer: scoring.Scorer,
    *,
    labels: bool,
    per_target: bool = False,
) -> Trial:
    """Fit the grid on each fold. The results have a leading axis for the folds."""

    def run(fold: Folds) -> Trial:
        train, validation = (replace(data, weight=reweighted(data, uses)) for uses in fold)
        fit = solve(train, grid)
        scores = score_lanes(scorer, fit.model, validation, labels=labels, per_target=per_target)
        return Trial(fit.model, scores, fit.status, fit.gap)

    # A Python loop lets the folds and the final fit share one compiled solver.
    if not is_concrete(data, grid):
        return jax.lax.map(run, folds)
    return jax.tree.map(
        lambda *leaves: jnp.stack(leaves), *map(run, map(Folds, *jax.device_get(folds)))
    )


class Choice(NamedTuple):
    scores: Array
    best: Array
    strength: Array
    at_edge: Array


def best_lanes(scores: Any, status: Any) -> Any:
    """Which of the `(K, *T)` scores tie for the best among those that converged in every fold.

    `status` is `(F, K, ...)`. NumPy arrays stay in NumPy, which keeps float64 and compiles nothing.
    """
    xp: Any = np if isinstance(scores, np.ndarray) else jnp
    converged = (status <= Status.ONE_CLASS.value).all(axis=0)
    sound = converged.reshape(*scores.shape, -1).all(axis=-1) & ~xp.isnan(scores)
    # With no sound lane, the best of the others still beats an arbitrary one; the caller warns.
    eligible = xp.where(sound.any(axis=0, keepdims=True), sound, ~xp.isnan(scores))
    ranked = xp.where(eligible, scores, -np.inf)
    return ranked == ranked.max(axis=0, keepdims=True)


def is_at_edge(strengths: Any, best: Any) -> Any:
    """Whether some target has none of its `best` lanes, `(K, *T)`, inside the grid."""
    # Nothing lies beyond an alpha of zero.
    inside = (strengths < strengths.max()) & ((strengths > strengths.min()) | (strengths == 0))
    found = (best.reshape(len(strengths), -1) & inside[:, None]).any(axis=0)
    return ~found.all() & (len(strengths) > 2)


@partial(jax.jit, static_argnames="larger_is_simpler")
def choose(
    strengths: Array, fold_scores: Array, status: Array, *, larger_is_simpler: bool
) -> Choice:
    """The best lane that converged in every fold. A tie goes to the simpler model."""
    scores = jnp.nanmean(fold_scores, axis=0)
    best = best_lanes(scores, status)
    grid = strengths.reshape(-1, *(1,) * (scores.ndim - 1))
    index = jnp.argmax(jnp.where(best, grid if larger_is_simpler else -grid, -jnp.inf), axis=0)
    return Choice(scores, index, strengths[index], is_at_edge(strengths, best))


def warn_at_edge(choice: Choice, name: str) -> None:
    if not is_traced(choice.at_edge) and choice.at_edge:
        warn_caller(
            f"The best {name} is at the edge of the grid. Extend the grid, or pass "
            f"{name}=None for one that follows the data's scale.",
            GridEdgeWarning,
        )
