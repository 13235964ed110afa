"""Which exact solver runs, and what takes over the lanes that it cannot settle."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array

from jaxlin._arrays import device
from jaxlin._arrays.control import only_if, select_lanes
from jaxlin._arrays.fallback import can_call_back, redo_on_host
from jaxlin._arrays.matrix import Matrix
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import least_gap
from jaxlin._arrays.rows import is_small
from jaxlin._arrays.sharded import ShardedMatrix, by_strength
from jaxlin._arrays.sparse import DIRECT_SIDE, SparseMatrix, is_matrix_free
from jaxlin._core.result import Fit, Status
from jaxlin._engine.batching import LANE_MATRICES, LANE_VECTORS, in_runs, with_frugal_vmap
from jaxlin._engine.joint import path as joint
from jaxlin._engine.linear.kernel import is_wide
from jaxlin._engine.path import solve_path
from jaxlin._engine.problem import Goal, Options, Start, Task
from jaxlin._engine.solvers.active_set import ActiveSet
from jaxlin._engine.solvers.dual_gradients import DualGradients
from jaxlin._engine.solvers.forward_backward import ForwardBackward
from jaxlin._engine.solvers.newton_path import Newton
from jaxlin._engine.solvers.proximal_path import ProximalNewton
from jaxlin.losses import PiecewiseQuadratic

SOLVERS: dict[str, Any] = {
    "active_set": ActiveSet,
    "dual_gradients": DualGradients,
    "forward_backward": ForwardBackward,
    "newton": Newton,
    "proximal_newton": ProximalNewton,
}
MAX_STEPS = 3000
# A first-order solve aims this much further when a derivative needs its support vectors.
SHARP_ACCURACY = 1e-3
# Up to this many entries in X, steps are so cheap that every fit finds the exact support vectors.
ALWAYS_SHARP = 2**15
# Up to this many rows a column, many steps on the kernel cost less than a few factorisations.
NEARLY_SQUARE = 2

Solver = Callable[[Task, Array, Start | None, Array, Array], tuple[Fit, Array]]
"""From a task, a grid of C, a warm start, the tolerance and the step limit, to the fit and which
of its lanes the host could do better."""


def choose(
    options: Options, X: Matrix, *, sharp: bool = False, warm: bool = False, selects: bool = False
) -> str:
    """The solver to try first. Those on the dual are quick, but only Newton's has a guarantee."""
    loss = options.loss
    if options.only is not None:
        return options.only
    if selects:
        return "proximal_newton"
    if warm or not isinstance(loss, PiecewiseQuadratic) or loss.insensitivity:
        return "newton"
    if isinstance(X, SparseMatrix):
        return "forward_backward" if on_host() else "dual_gradients"
    if isinstance(X, ShardedMatrix) or is_matrix_free(X):
        return "newton"
    if is_small(len(X)):
        return "active_set" if is_wide(X) else "newton"
    square = len(X) <= min(NEARLY_SQUARE * X.shape[1], DIRECT_SIDE)
    return "dual_gradients" if square and not sharp else "newton"


def exact_solver(options: Options, *, sharp: bool) -> Solver:
    """With `sharp`, the support vectors are exact, as a derivative needs."""

    def is_sharp(task: Task) -> bool:
        return sharp or math.prod(task.X.shape) <= ALWAYS_SHARP

    def calls_back(task: Task) -> bool:
        # JAX may not run inside a callback.
        return can_call_back(task.X) and not options.loss.autodiff and options.only is None

    def run(name: str, task: Task, C: Array, start: Start | None, *limits: Array) -> Fit:
        tol, exact = limits[0], is_sharp(task)
        goal = Goal(
            tol, limits[1], exact, tol * (SHARP_ACCURACY if exact else 1), backed=calls_back(task)
        )
        if options.loss.joint:
            return by_strength(
                partial(joint.solve_path, options, task, goal=goal), task.X, C, start
            )
        return in_runs(partial(solve_path, SOLVERS[name], options, task, goal=goal), task, C, start)

    def finish(task: Task, C: Array, known: tuple[Fit, Array], *limits: Array) -> Fit:
        fit, unfinished = known

        def solve_rest(fit: Fit) -> Fit:
            # A C of NaN takes no steps.
            new = run("newton", task, xp.where(unfinished, C, xp.nan), None, *limits)
            return select_lanes(unfinished & (new.converged | (new.gap <= fit.gap)), new, fit)

        return only_if(unfinished.any(), solve_rest, fit)

    def solve(task: Task, C: Array, start: Start | None, *limits: Array) -> tuple[Fit, Array]:
        tol, max_steps = limits
        selects = task.penalty is not None
        name = choose(
            options, task.X, sharp=is_sharp(task), warm=start is not None, selects=selects
        )
        on_dual = not name.endswith("newton")
        batches = on_dual or (options.loss.joint and is_small(len(task.X)))
        first = with_frugal_vmap(partial(run, name), batches=batches)
        fit = first(task, C, start, *limits)
        backed = calls_back(task)
        if on_dual and options.only is None and not backed:
            fit = with_frugal_vmap(finish)(task, C, (fit, _unfinished(fit, max_steps)), *limits)
        # A tolerance within the answer's rounding is beyond the host too.
        doubtful = _unfinished(fit, max_steps) & (tol > 2 * least_gap(tol.dtype))
        if backed:
            arguments = task, xp.where(doubtful, C, xp.nan), None, *limits
            fit = redo_on_host(doubtful, lambda *same: solve(*same)[0], arguments, fit)
        return fit, doubtful & (not on_host() and not backed and options.only is None)

    return solve


def _unfinished(fit: Fit, max_steps: Array) -> Array:
    """The lanes that failed, unless a limit on the steps that the caller lowered did it."""
    limited = (fit.steps >= max_steps) & (max_steps < MAX_STEPS)
    return ((fit.status == Status.MAX_STEPS.value) & ~limited) | (
        fit.status == Status.PRECISION.value
    )


def targets_at_once(options: Options, X: Matrix, targets: int, grid: int) -> int:
    """How many targets to solve in step."""
    name = choose(options, X)
    if name == "newton":
        return 1
    entries = LANE_VECTORS * len(X) + 4 * X.shape[1]
    if name == "active_set":
        entries = grid * (entries + LANE_MATRICES * len(X) ** 2)
    return device.lanes_at_once(targets, entries * X.dtype.itemsize)
