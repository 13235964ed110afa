"""A small, wide problem by guessing its support vectors: the primal-dual active set method.

A projected gradient step on the dual says which duals lie at a bound, and one n×n Cholesky
factorisation puts the other rows at their kink (Hintermüller, Ito and Kunisch, 2002).
A few steps usually reach the exact optimum, and none of them reads `X`, so thousands of tasks
batch well. Nothing guarantees it: the caller hands an unproved lane to the Newton solver.
"""

from dataclasses import replace
from typing import NamedTuple

from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import add_diagonal, in_any_lane, while_loop
from jaxlin._arrays.matrix import combine_rows, times_rows
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import divide, epsilon, inner
from jaxlin._core.design import Design
from jaxlin._engine.linear.kernel import make_kernel
from jaxlin._engine.problem import Goal, Setup
from jaxlin._engine.solvers.box import Box, make_box
from jaxlin._engine.solvers.method import Attempt, Restart
from jaxlin._engine.solvers.polish import polish

# Guesses that have not settled by now are going round in a cycle.
STEP_LIMIT = 25
# A projected step that moves no dual by more than this many roundings is no step.
STILL = 16.0
# The kernel's rounding may shift `w` by this times the root of a rounding: 1e-4 in float32.
DRIFT = 0.3


class _Dual(NamedTuple):
    kernel: Array
    """With the softness on its diagonal."""
    y: Array
    box: Box

    def residual(self, beta: Array) -> Array:
        return self.y - xp.sum(self.kernel * beta[None], axis=1)

    def project(self, beta: Array, guess: Array) -> tuple[Array, Array]:
        """A gradient step before its clip, and the bias that makes the clipped duals balance."""
        rate = 1 / xp.diagonal(self.kernel)
        moved = beta + rate * self.residual(beta)
        bias = self.box.balance(moved, rate, guess)
        return moved - rate * bias, bias

    def factorise(self, free: Array) -> Array:
        identity = xp.eye(len(free), dtype=self.kernel.dtype)
        return lapack.cholesky(xp.where(free[:, None] & free[None], self.kernel, identity))

    def solve(
        self, lower: Array, free: Array, scores: Array, total: Array | float
    ) -> tuple[Array, Array]:
        """The duals of the `free` rows that sum to `total`, and a bias, that give `scores`."""
        sides = xp.where(free[:, None], xp.stack([scores, xp.ones_like(scores)], axis=1), 0)
        beta, by_bias = lapack.solve_cholesky(lower, sides).T
        bias = divide(beta.sum() - total, by_bias.sum()) * float(self.box.intercept)
        return beta - bias * by_bias, bias


class _Guess(NamedTuple):
    beta: Array
    trial: Array
    bias: Array
    side: Array
    """-1 at the lower bound, 1 at the upper, and 0 between them."""
    lower: Array
    steps: Array
    settled: Array


def _iterate(dual: _Dual, limit: Array) -> _Guess:
    box = dual.box

    def side_of(trial: Array) -> Array:
        return xp.where(
            (trial <= box.low) | (box.low == box.high), -1, (trial >= box.high).astype(int)
        )

    def step(old: _Guess) -> _Guess:
        # A dual that jumps from one bound to the other is what starts a cycle.
        side = side_of(old.trial)
        side = xp.where(old.settled, old.side, xp.where(side * old.side < 0, 0, side))
        free = side == 0
        held = xp.where(free, 0, xp.where(side < 0, box.low, box.high))
        lower = dual.factorise(free)
        beta, bias = dual.solve(lower, free, dual.residual(held), -held.sum())
        beta += held
        trial, bias = dual.project(beta, bias)
        move = abs(box.clip(trial) - beta).max()
        still = ~(move > STILL * epsilon(beta.dtype) * abs(beta).max())
        settled = old.settled | still | (side_of(trial) == side).all()
        return _Guess(
            beta, trial, bias, side, lower, old.steps + (~old.settled).astype(xp.int32), settled
        )

    zero = xp.zeros_like(dual.y)
    trial, bias = dual.project(zero, zero[0])
    first = _Guess(zero, trial, bias, zero.astype(int), 0 * dual.kernel, xp.int32(0), limit <= 0)
    return while_loop(
        lambda guess: in_any_lane(~guess.settled & (guess.steps < limit)), step, first
    )


class ActiveSet:
    rounds = 1

    def __init__(self, design: Design, setup: Setup) -> None:
        self.setup, self.kernel = setup, make_kernel(design, setup.weight)
        squares, rows = xp.diagonal(self.kernel.products), (setup.weight > 0).sum()
        # Any column may be as long as the longest row, for all that the certificate knows.
        self.design = replace(design, variance=xp.full_like(design.shift, squares.max()))
        self.typical = squares.sum() / rows.astype(squares.dtype)
        # Balanced duals do not feel this constant, which fills the direction that centring removed.
        self.filled = self.kernel.products + self.typical / rows.astype(squares.dtype) * float(
            design.intercept
        )

    def remember_nothing(self) -> None:
        return None

    def solve(self, memory: None, cost: Array, own: Restart, goal: Goal) -> tuple[None, Attempt]:
        problem, rows = self.setup.problem(self.design, cost), self.kernel.rows
        box, live, y = make_box(problem), problem.weight > 0, own.residual
        dual = _Dual(add_diagonal(self.filled, xp.where(live, box.softness, self.typical)), y, box)
        guess = _iterate(dual, xp.minimum(goal.max_steps, STEP_LIMIT))
        # A singular kernel gives NaN, which a caller who limits the steps would otherwise get.
        beta, bias = box.clip(xp.nan_to_num(guess.beta)), xp.nan_to_num(guess.bias)
        w = combine_rows(beta, rows)
        theta = own.theta + self.design.extend(w, bias)
        residual = y - (times_rows(w, rows) + bias)
        off = residual - box.softness * beta
        drift = inner(off, dual.solve(guess.lower, guess.side == 0, off, 0.0)[0])
        drift += epsilon(y.dtype) ** 2 * inner(y, y) / self.typical
        settled = guess.settled & (drift <= DRIFT**2 * goal.rounding * inner(w, w))
        theta, shares = polish(problem, theta, residual, divide(beta, cost * problem.weight))
        return None, Attempt(theta, shares, None, own.stiffness, guess.steps, settled)
