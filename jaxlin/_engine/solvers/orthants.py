"""The least of a quadratic plus an elastic net, by Newton steps on one orthant's face at a time.

A step that leaves its orthant is cut short or projected back, whichever is lower, and the entries
that reach zero leave the face (Moré and Toraldo, 1991). Once a face is solved, the entries that
gain most by leaving zero join it. The value never rises.
"""

from typing import NamedTuple

from jax import Array

from jaxlin._arrays.control import masked_if, while_loop
from jaxlin._arrays.namespace import xp
from jaxlin._arrays.precision import epsilon
from jaxlin._engine.linear.faces import Hessian
from jaxlin.penalty import ElasticNet

# The lengths that a projected step tries, beside that to the first zero.
LENGTHS = 1.0, 0.5, 0.2, 0.05
# At most this many entries join at once, or as many as the face has.
LEAST_ENTRANTS = 16
# Factorisations for one quadratic; and solves by conjugate gradients, with their reduction.
DIRECT_STEPS = 40
ITERATIVE_STEPS = 3
REDUCTION = 1e-3


class Point(NamedTuple):
    x: Array
    moved: Array
    """`x` less its start, with the digits that `x` is too large to hold."""
    slope: Array
    """The quadratic's gradient at `x`, with the penalty's square."""
    sign: Array
    """0 for the entries that are held at zero, and for those that may take either sign."""
    solved: Array
    steps: Array


def excess(penalty: ElasticNet, pull: Array) -> Array:
    """By how much `pull` exceeds what holds an entry at zero, with its sign; else 0."""
    least = xp.where(penalty.floor == 0, -xp.inf, -penalty.slope)
    return pull - xp.minimum(xp.maximum(pull, least), penalty.slope)


def least_subgradient(penalty: ElasticNet, x: Array, slope: Array) -> Array:
    return xp.where(x == 0, -excess(penalty, -slope), slope + penalty.slope * xp.sign(x))


def minimise(hessian: Hessian, penalty: ElasticNet, start: Array, slope: Array) -> Point:
    """`hessian` and `slope`, the gradient at `start`, both include the penalty's square."""
    bounded, direct = penalty.is_bounded, hessian.gram is not None
    curvature, lengths = hessian.diagonal, xp.asarray(LENGTHS, start.dtype)
    rounding = 8 * epsilon(start.dtype) * (penalty.slope + abs(slope))

    def admit(face: Point) -> Point:
        wish = xp.where(bounded & (face.sign == 0), excess(penalty, -face.slope), 0)
        gain = xp.where(abs(wish) > rounding, wish**2 / curvature, 0)
        most = xp.maximum(xp.count_nonzero(face.sign), LEAST_ENTRANTS)
        least = masked_if(
            xp.count_nonzero(gain) > most,
            lambda _: xp.sort(gain)[-xp.minimum(most, len(gain))],
            0 * gain[0],
        )
        joins = (gain > 0) & (gain >= least)
        sign = xp.where(joins, xp.sign(wish), face.sign)
        return face._replace(sign=sign, solved=face.solved & ~joins.any())

    def step(face: Point) -> Point:
        x, free = face.x, (face.sign != 0) | ~bounded
        wanted, inverse = -(face.slope + penalty.slope * face.sign), hessian.inverse(free)
        move = inverse(wanted) if direct else hessian.iterate(free, inverse, wanted, REDUCTION)
        leaves = (x + move) * face.sign < 0

        def project(_: tuple[Array, Array]) -> tuple[Array, Array]:
            reach = xp.where(leaves, -x / xp.where(leaves, move, 1), xp.inf)
            tried = xp.append(lengths, xp.minimum(reach.min(), 1))[:, None]
            stopped = tried >= reach[None]
            moves = xp.where(stopped, -x[None], tried * move[None])
            best = xp.argmin(xp.sum(moves * (hessian.times(moves) / 2 - wanted[None]), axis=1))
            return moves[best], xp.where(stopped[best], 0, face.sign)

        cut = leaves.any()
        move, sign = masked_if(cut, project, (move, face.sign))
        new = Point(
            x + move,
            face.moved + move,
            face.slope + hessian.times(move),
            sign,
            ~cut,
            face.steps + 1,
        )
        return masked_if(~cut, admit, new) if direct else new

    first = Point(
        start, 0 * start, slope, xp.where(bounded, xp.sign(start), 0), xp.bool_(False), xp.int32(0)
    )
    limit = DIRECT_STEPS if direct else ITERATIVE_STEPS
    # A factorisation is cheap enough to see first how far the present face goes.
    first = first if direct else admit(first)
    return while_loop(lambda face: ~face.solved & (face.steps < limit), step, first)
