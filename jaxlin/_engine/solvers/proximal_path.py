"""Proximal Newton along the path: where each lane starts, and which columns its steps read.

The host steps on a working set of columns: those in use, and those nearest to entering. One product
with all of `X` then shows whether any other column should enter.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlin._arrays.control import masked_if, pick
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import divide
from jaxlin._arrays.sparse import DENSE_ENTRIES, DENSE_SIDE, SparseMatrix
from jaxlin._core.design import Design
from jaxlin._core.written_design import written_if_small
from jaxlin._engine.problem import Goal, Problem, Setup
from jaxlin._engine.solvers import lagrangian, orthants, proximal_newton
from jaxlin._engine.solvers.method import Attempt, Restart
from jaxlin._engine.solvers.newton_path import WARM_STIFFNESS
from jaxlin._engine.solvers.polish import polish
from jaxlin._engine.solvers.proximal_newton import State
from jaxlin.losses._piecewise import BoxTerms

# A working set has this many times the columns in use, and at least this many more.
SPARE = 1.5
LEAST_SPARE = 48
# Tall data with up to this many columns needs none, as one Gram matrix serves many lanes.
ALL_COLUMNS = 1024
# A path reads its rows so often that it writes them out in float64, up to this many entries.
WRITTEN_ENTRIES = 2**23


class _Set(NamedTuple):
    places: np.ndarray
    design: Design
    gram: Array
    held: Array


class _Memory(NamedTuple):
    state: State
    cost: Array
    """Of the lane that left this state, or 0."""
    columns: _Set | None = None


class ProximalNewton:
    rounds = 1
    kernel = None

    def __init__(self, design: Design, setup: Setup) -> None:
        self.design, self.setup, self.rows = design, setup, design
        self.unit = lagrangian.unit_stiffness(
            setup.problem(design, xp.ones_like(setup.costs[0])),
            setup.level() * float(design.intercept),
        )
        most = 2 * LEAST_SPARE if design.features > len(design.X) else ALL_COLUMNS
        self.in_sets = on_host() and (isinstance(design.X, SparseMatrix) or design.features > most)
        if on_host():
            self.rows = written_if_small(design, setup.weight > 0, WRITTEN_ENTRIES)

    def remember_nothing(self) -> _Memory:
        none = 0 * self.setup.weight
        theta, problem = (
            xp.zeros(self.rows.width, none.dtype),
            self.setup.problem(self.rows, none[0]),
        )
        point = lagrangian.Iterate(theta, none, none, none, none, none[0] + 1)
        return _Memory(proximal_newton.begin(problem, point, theta), none[0])

    def solve(self, memory: _Memory, cost: Array, own: Restart, goal: Goal) -> tuple[Any, Attempt]:
        problem, state, columns = self.setup.problem(self.rows, cost), memory.state, memory.columns
        lonely = own.binding | (memory.cost == 0)

        def alone(_: Any) -> Any:
            return self._from_own(problem, own)

        beginning = masked_if(lonely, alone, self._follow(problem, memory))
        point = lagrangian.restart(problem, *beginning)
        # A smooth problem's duals depend on its scores alone.
        known = on_host() and not lonely and lagrangian.is_own_problem(problem, point.stiffness)
        dual_sum = state.dual_sum if known else proximal_newton.sum_duals(problem, point)
        state = State(point, dual_sum, *state[2:])
        if self.in_sets:
            state, steps, done, columns = self._solve_in_sets(problem, goal, state, columns)
        else:
            state, steps, done = proximal_newton.solve(problem, goal, state)
        end = state.point
        theta, dual = polish(problem, end.theta, end.residual, end.dual)
        trial = None if isinstance(problem.terms, BoxTerms) else end.trial
        attempt = Attempt(theta, dual, trial, end.stiffness, steps, done)
        return _Memory(state, pick(done, cost, 0 * cost), columns), attempt

    def _from_own(self, problem: Problem, own: Restart) -> tuple[Array, ...]:
        theta = xp.maximum(own.theta, proximal_newton.with_bias(problem).floor)
        residual = masked_if(
            (theta != own.theta).any(), lambda _: problem.residual(theta), own.residual
        )
        stiffness = self.unit
        if isinstance(problem.terms, BoxTerms) and not problem.has_kinks:
            stiffness = xp.ones_like(stiffness) / problem.terms.softness
        return theta, residual, own.dual, stiffness

    def _follow(self, problem: Problem, memory: _Memory) -> tuple[Array, ...]:
        point, terms = memory.state.point, problem.terms
        if not problem.has_kinks:
            return point.theta, point.residual, point.dual, point.stiffness
        # With every dual inside its box the rows are fitted, and the duals no longer grow with C.
        share = divide(abs(point.dual), xp.maximum(terms.high, -terms.low)).max()
        ratio = pick(share < 1, memory.cost / problem.cost, share**0)
        warm = WARM_STIFFNESS * self.unit * pick(share > 0, share, share**0)
        stiffness = ratio * xp.minimum(point.stiffness, warm)
        return point.theta, point.residual, ratio * point.dual, stiffness

    def _solve_in_sets(
        self, problem: Problem, goal: Goal, state: Any, columns: Any
    ) -> tuple[State, Any, Any, _Set]:
        design, penalty, steps, done = problem.design, problem.penalty, xp.int32(0), xp.bool_(False)
        assert penalty is not None
        while steps < goal.max_steps:
            w, pull = state.point.theta[: design.features], state.dual_sum[: design.features]
            wanted = (w != 0) | (orthants.excess(penalty, problem.cost * pull) != 0)
            if columns is not None:
                wanted[columns.places] = False
            if columns is None or wanted.any():
                columns = self._choose(problem, state, w, problem.cost * pull)
            elif done:
                break
            places = np.append(columns.places, np.arange(design.features, design.width))
            few = jax.tree.map(lambda by_column, at=columns.places: by_column[at], penalty)
            point = state.point._replace(theta=state.point.theta[places])
            end, taken, done = proximal_newton.solve(
                replace(problem, design=columns.design, penalty=few),
                goal._replace(max_steps=goal.max_steps - steps),
                State(point, state.dual_sum[places], columns.gram, columns.held),
            )
            theta = xp.zeros(design.width)
            theta[places] = end.point.theta
            point, steps = end.point._replace(theta=theta), steps + taken
            state = state._replace(point=point, dual_sum=proximal_newton.sum_duals(problem, point))
            columns = columns._replace(gram=end.gram, held=end.held)
        return state, steps, done, columns

    def _choose(self, problem: Problem, state: State, w: Any, pull: Any) -> _Set:
        design, penalty = problem.design, problem.penalty
        assert penalty is not None
        # How far the duals are from making each column enter; negative once they do.
        room = penalty.slope - np.where(penalty.floor == 0, pull, abs(pull))
        room = np.where(design.variance > 0, room / np.sqrt(design.variance), np.inf)
        room[w != 0] = -np.inf
        used = np.count_nonzero(w)
        size = min(int(max(SPARE * used, used + LEAST_SPARE)), len(w))
        index = np.sort(np.argpartition(room, size - 1)[:size])
        if isinstance(design.X, SparseMatrix):
            X = self._by_column[:, index]
            # Kinks make the systems too ill-conditioned for iteration.
            dense = problem.has_kinks and size <= DENSE_SIDE
            dense = dense and size * X.shape[0] <= DENSE_ENTRIES
            X = X.toarray(order="C") if dense else SparseMatrix.from_csr(X.tocsr())
        else:
            X = self.design.X.take(index, axis=1)
        by_column = design.shift[index], design.reach[index], design.variance[index]
        part = Design(X, *by_column, design.intercept)
        part = written_if_small(part, problem.weight > 0, WRITTEN_ENTRIES)
        blank = proximal_newton.begin(replace(problem, design=part), *state[:2])
        return _Set(index, part, blank.gram, blank.held)

    @cached_property
    def _by_column(self) -> Any:
        return self.design.X.by_row.matrix.tocsc()
