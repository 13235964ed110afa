"""Choose a strength on held-out rows, and fit it to all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxlin._arrays import checks
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.running import hand_over, is_concrete, rearrange, resident, runs_on_host
from jaxlin._core.data import Data, check_data, check_strength
from jaxlin._core.mesh import on_mesh
from jaxlin._core.model import Linear
from jaxlin._core.printing import Printed, Table
from jaxlin._core.result import Fit, warn_on_failure
from jaxlin._engine.problem import Options
from jaxlin._verbs.fit import MAX_STEPS, solve
from jaxlin._verbs.folds import Folds, Splits, make_folds
from jaxlin._verbs.grid import C_COUNT, default_C
from jaxlin._verbs.joint import check_classes
from jaxlin._verbs.score_table import score_table
from jaxlin._verbs.scoring import (
    CLASSIFICATION,
    LOGISTIC,
    REGRESSION,
    NegLoss,
    Scorer,
    check_scorer,
    find_scorer,
    is_built_in,
    needs_labels,
)
from jaxlin._verbs.search import Search, Trial, search
from jaxlin._verbs.selection import Ties, held_out, reweighted, score_lanes
from jaxlin._verbs.target_blocks import Run, TargetBlocks
from jaxlin.losses import Loss, as_loss, logistic
from jaxlin.penalty import Penalty


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Printed):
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
    """Lanes `(F, K)` or `(F, K, T)`. Leave-one-out has neither of these two, and
    `fold_models=False` leaves this one out."""
    status: Int[Array, "K *T"]
    """The highest `Status` of the fits behind each score."""

    def _tables(self) -> tuple[tuple[int, ...], Callable[[Any], Table]]:
        return self.strengths.shape[:-1], partial(score_table, self)


class Family(NamedTuple):
    """What differs between the public functions."""

    caller: str
    strength: str
    """Its name: "C" weighs the loss, and "alpha" the penalty."""
    labels: bool
    default_grid: Callable[[Data], Array]
    solve: Callable[[Data, Any], Fit]
    leave_one_out: Callable[[Data, Any], tuple[Fit, Array]] | None = None
    """The fits to all rows and their scores, for `folds=None`."""
    shortcut: Callable[[Data], Callable[[Folds, Any, bool], Trial | None]] | None = None
    """A quicker way to some folds' trials, given the grid and whether to keep the models."""


@on_mesh
def cross_validate(
    loss: Loss | Callable[[Array, Array], Array],
    X: Float[ArrayLike, "n d"],
    y: ArrayLike,
    C: Float[ArrayLike, " K"] | None = None,
    *,
    folds: Splits = 5,
    scoring: str | Scorer | None = None,
    fold_models: bool = True,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    penalty: Penalty | None = None,
    tol: float | None = None,
    max_steps: int = MAX_STEPS,
) -> CrossValidation:
    """Score `jaxlin.fit` for each `C` on held-out rows, and refit the best on all rows.

    `C=None` picks a grid that follows the data's scale. `folds` is as in `svm.cross_validate`,
    and stratified only for labels.

    `scoring` is "neg_loss", a name that `svm.cross_validate` takes for a loss of labels or
    `ridge.cross_validate` for another, or a JAX function of `(scores, y, weight)`. It defaults to
    "accuracy" for labels, and otherwise to "neg_loss", which is minus the mean loss. The scores are
    differentiable where the scorer is.
    """
    loss = as_loss(loss)
    data = check_data(X, y, sample_weight, labels=loss.labels, penalty=penalty)
    of_labels = LOGISTIC if loss == logistic else CLASSIFICATION
    known = (*of_labels, NegLoss(loss)) if loss.labels else (NegLoss(loss), *REGRESSION)
    scorer = find_scorer(known[0] if scoring is None else scoring, known)
    family = loss_family("jaxlin.cross_validate", loss, data, fit_intercept, tol, max_steps)
    return validate(family, data, C, folds, scorer, fold_models=fold_models)


def loss_family(
    caller: str, loss: Loss, data: Data, fit_intercept: Any, tol: Any, max_steps: Any
) -> Family:
    check_classes(loss, data)
    options = Options(loss, checks.flag("fit_intercept", fit_intercept))
    limits = checks.tolerance(tol, data.X.dtype), np.int32(checks.count("max_steps", max_steps))
    return Family(
        caller,
        "C",
        loss.labels,
        default_grid=lambda data: default_C(data, options.intercept, C_COUNT, loss),
        solve=lambda data, grid: solve(options, data, grid, None, *limits),
    )


def validate(
    family: Family,
    data: Data,
    strengths: Any,
    folds: Any,
    scorer: Scorer,
    per_target: bool = False,
    *,
    fold_models: bool = True,
) -> CrossValidation:
    """`cross_validate` on checked data."""
    check_scorer(scorer, data, per_target=per_target)
    keep = checks.flag("fold_models", fold_models)
    found, fit = select(family, data, strengths, folds, scorer, per_target, keep=keep)
    status = found.status_to_report(default_grid=strengths is None)
    warn_on_failure(status, found.trials.gap, family.caller)
    if folds is not None or strengths is None:
        warn_on_failure(fit.status, fit.gap, family.caller)
    if strengths is not None:
        found.warn_at_edge(f"the grid of {family.strength}", f"{family.strength}=None")

    def assemble(grid: Array, scores: Array, best: Array, ends: Array, *rest: Any) -> Any:
        worst = ends.max(axis=0).reshape(*scores.shape, -1).max(axis=-1)
        rest += (worst,)
        return CrossValidation(grid, scores, best, grid[best], *rest)

    by_fold = (None, None) if folds is None else (found.trials.scores, found.trials.kept)
    by_strength = found.strengths, found.scores, found.best, found.trials.status
    result = rearrange(assemble, *by_strength, fit, by_fold[0], None)
    return replace(result, fold_models=hand_over(by_fold[1], result.scores))


def select(
    family: Family,
    data: Data,
    strengths: Any,
    folds: Any,
    scorer: Scorer,
    per_target: bool,
    *,
    keep: bool = True,
) -> tuple[Search, Fit]:
    """The search over the grid, and the fit to all rows at the strength that it chose.

    Without `keep`, no trial holds on to its models.
    """
    data = replace(data, X=resident(data.X))
    penalty, default = family.strength == "alpha", strengths is None
    if not default:
        grid = check_strength(family.strength, strengths, data.y.dtype, zero_allowed=penalty)
        grid = rearrange(lambda grid: grid.reshape(-1), grid)
    else:
        grid = family.default_grid(data)
    ties: Ties = "largest" if penalty else "smallest"
    apart = penalty and not keep and (per_target or scorer in REGRESSION)
    blocks = TargetBlocks.of(data, grid, split=apart)

    def run_fold(data: Data, fold: Folds, grid: Any) -> Trial:
        fit = family.solve(reweighted(data, fold.train), grid)
        # A user's scorer is promised every row.
        rows = (held_out if is_built_in(scorer) else reweighted)(data, fold.validation)
        scores = score_lanes(scorer, fit.model, rows, labels=family.labels, per_target=per_target)
        return Trial(scores, fit.status, fit.gap, fit.model if keep else None)

    def by_folds(data: Data) -> Run:
        if family.shortcut is None:
            return partial(run_fold, data)
        quickly = family.shortcut(data)
        return lambda fold, grid: quickly(fold, grid, keep) or run_fold(data, fold, grid)

    def leave_one_out(data: Data, _: None, grid: Any) -> Trial:
        assert family.leave_one_out is not None
        fits, scores = family.leave_one_out(data, grid)
        scores = rearrange(lambda scores: scores[0], scores)
        return Trial(scores, fits.status, fits.gap, fits if keep else None)

    if folds is None and family.leave_one_out is not None:
        run = blocks.runner(partial(partial, leave_one_out))
        found = search(run, [None], grid, ties=ties, grows=default)
        if keep:
            return found, _pick(jax.tree.map(lambda leaf: leaf[0], found.trials.kept), found.best)
    else:
        splits = make_folds(folds, data, stratified=family.labels or needs_labels(scorer))
        # Taken in turn, the folds and the final fit share one compiled solver.
        each = splits.each() if is_concrete(data, grid) else splits
        found = search(blocks.runner(by_folds), each, grid, ties=ties, grows=default)
    return found, blocks.fit(partial(_refit, family, found.strengths), found.best)


def _refit(family: Family, grid: Any, data: Data, best: Any) -> Fit:
    if runs_on_host(data, best):
        return family.solve(data, grid[best][None])[0]
    # Weights and a grid of the folds' length reuse their program. Repeats take a step each.
    data, grid = reweighted(data, np.ones(len(data.X), bool)), xp.asarray(grid)
    if best.ndim:
        return _pick(family.solve(data, grid), best)
    return family.solve(data, xp.full_like(grid, grid[best]))[0]


def _pick(fits: Fit, best: Any) -> Fit:
    """The `best` strength's lane, or each target's own."""

    def pick(fits: Fit, best: Array) -> Fit:
        index = (best, xp.arange(len(best))) if best.ndim else best
        return jax.tree.map(lambda leaf: leaf[index], fits)

    return rearrange(pick, fits, best)
