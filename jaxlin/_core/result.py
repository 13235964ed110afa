"""What a solver returns, and how it says that it failed."""

import enum
import inspect
import itertools
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxlin._arrays.checks import is_hidden, is_traced
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.running import rearrange
from jaxlin._core.model import pick_lanes
from jaxlin._core.printing import Printed, Table, lane_name, readable

_quiet = ContextVar("quiet", default=False)


class Status(enum.IntEnum):
    """How a lane ended. `Status(int(fit.status)).message` gives the cause and the remedy."""

    CONVERGED = 0
    ONE_CLASS = 1
    NO_BOUND = 2
    MAX_STEPS = 3
    PRECISION = 4
    DIVERGED = 5
    INVALID_INPUT = 6
    NO_ROWS = 7

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The gap is within the tolerance.",
    Status.ONE_CLASS: "All weighted rows have one label, so w = 0 and the bias predicts it.",
    Status.NO_BOUND: "A user's own objective has no bound on its distance from the optimum.",
    Status.MAX_STEPS: (
        "The steps ran out before the gap met the tolerance. Allow more steps; "
        "after `train`, `fit` gives the exact optimum."
    ),
    Status.PRECISION: (
        "This float type cannot hold an answer that proves the tolerance. Standardise the columns "
        "of X, use float64 (`with jax.enable_x64(True):`), or raise tol."
    ),
    Status.DIVERGED: "The objective grew or overflowed. Lower the optimizer's learning rate.",
    Status.INVALID_INPUT: (
        "An input is not finite, or a label, weight or strength is out of range. "
        "Call outside `jit` and `vmap` for an error that names it."
    ),
    Status.NO_ROWS: "Every row has a weight of zero, so the lane holds the zero model.",
}


class ConvergenceWarning(UserWarning):
    """A lane of a concrete result did not reach its tolerance."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Printed):
    """A solver's result, by lane. A pytree; `fit[k]` and `fit[k, t]` pick lanes."""

    model: Any
    """A `Linear`; from `jaxlin.train`, the user's own parameters."""
    strength: Float[Array, "*lanes"]
    objective: Float[Array, "*lanes"]
    gap: Float[Array, "*lanes"]
    """An upper bound on `(objective - optimum) / objective`."""
    status: Int[Array, "*lanes"]
    steps: Int[Array, "*lanes"]
    dual: Float[Array, "*lanes n"] | None = None
    rank: Int[Array, "*lanes"] | None = None
    history: Float[Array, "*lanes steps"] | None = None

    @property
    def converged(self) -> Bool[Array, "*lanes"]:
        return _compare(self.status, lambda status: status <= Status.ONE_CLASS.value)

    @property
    def support(self) -> Bool[Array, "*lanes n"]:
        """Which rows are support vectors."""
        if self.dual is None:
            raise AttributeError("Ridge and the softmax have no support vectors.")
        return _compare(self.dual, lambda dual: abs(dual) > 0)

    def __getitem__(self, index: Any) -> "Fit":
        return pick_lanes(self, self.status.shape, index)

    def _tables(self) -> tuple[tuple[int, ...], Callable[[Any], Table]]:
        columns = readable(self.strength, self.objective, self.gap, self.steps, self.status)
        strength, objective, gap, steps, status = columns

        def row(index: int) -> list[str]:
            at: Any = np.unravel_index(index, status.shape)
            numbers = f"{strength[at]:.4g} {objective[at]:.7g} {gap[at]:.1e} {steps[at]:.0f}"
            return [lane_name(at) or "-", *numbers.split(), Status(int(status[at])).name.lower()]

        header = "lane", "strength", "objective", "gap", "steps", "status"
        failed = np.flatnonzero(status > Status.NO_BOUND).tolist()
        return (), lambda _: Table(header, ">>>>><", status.size, row, kept=failed)


def _compare(values: Any, test: Callable[[Any], Any]) -> Any:
    return rearrange(test, values) if isinstance(values, Array) else test(values)


def first_status(*cases: tuple[Array, Status], otherwise: Status) -> Array:
    """The status of the first case that holds."""
    status = xp.int32(otherwise.value)
    for holds, outcome in reversed(cases):
        status = xp.where(holds, xp.int32(outcome.value), status)
    return status


def void_unless(valid: Array, fit: Fit, empty: Any = False) -> Fit:
    """Turn the numbers of each lane with bad input into NaN, so that none looks plausible.

    A lane that is not valid only because it is `empty` of rows gets zeros, which are safe to mask.
    """
    if on_host() and valid.all():
        return fit

    def void(leaf: Array) -> Array:
        spare = tuple(range(valid.ndim, leaf.ndim))
        filler = xp.where(xp.broadcast_to(empty, valid.shape), 0, xp.nan).astype(leaf.dtype)
        return xp.where(xp.expand_dims(valid, spare), leaf, xp.expand_dims(filler, spare))

    numbers = {
        name: getattr(fit, name) for name in ("model", "objective", "gap", "dual", "history")
    }
    failure = first_status((empty, Status.NO_ROWS), otherwise=Status.INVALID_INPUT)
    status = xp.where(valid, fit.status, failure)
    return replace(fit, status=status, **jax.tree.map(void, numbers))


def warn_on_failure(status: Array, gap: Array, caller: str) -> None:
    """Warn the caller of a public function about concrete lanes that failed."""
    if is_hidden(status):
        return
    codes = np.asarray(status)
    failed = codes > Status.NO_BOUND
    if not failed.any():
        return
    worst = "" if is_traced(gap) else f" (worst gap {np.asarray(gap)[failed].max():.1e})"
    remedies = " ".join(Status(code).message for code in np.unique(codes[failed]))
    message = f"{caller}: {failed.sum()} of {failed.size} lanes did not converge{worst}. {remedies}"
    warn_caller(message, ConvergenceWarning)


@contextmanager
def quietly() -> Iterator[None]:
    """For an interface that reports failures in its own words. No other thread is affected."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into jaxlin."""
    if _quiet.get():
        return
    stack = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    inside = itertools.takewhile(lambda name: name.startswith("jaxlin."), modules)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)
