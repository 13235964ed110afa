"""From the optimum to a model in the caller's float type, and what that costs.

Where large columns nearly cancel, rounding each coefficient alone can cost much of the objective.
The floats near the optimum form a lattice, so the host then looks for the nearest point in the
objective's own metric: Babai's (1986) nearest planes, on a basis reduced as by Lenstra, Lenstra
and Lovász (1982).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxlin._arrays import lapack
from jaxlin._arrays.control import select_lanes
from jaxlin._arrays.namespace import answer_type, on_host, rounded, xp
from jaxlin._arrays.precision import epsilon, inner, sum_squares
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.design import Design, block_rows
from jaxlin._core.model import Linear
from jaxlin._engine.ridge.corrections import NEGLIGIBLE, W_TOLERANCE
from jaxlin._engine.ridge.system import System

# The search moves at most this many coefficients, and swaps this many times for each.
SEARCHED = 256
SWAPS = 64


class Rounded(NamedTuple):
    model: Linear
    cost: Array
    """A bound on what rounding adds to the objective."""
    added: Array
    """What it does add, where that was worth measuring."""
    moved: Array
    """The squared distance by which a search moved `w`."""


def round_model(
    system: System, theta: Array, level: Array, size: Array, objective: Array
) -> Rounded:
    """`size` bounds the sum of the squared lengths of the scores' terms."""
    design, total, dtype = _placed(system), system.weight.sum(), answer_type(theta.dtype)
    eps, zero = epsilon(dtype), xp.zeros_like(size)
    allowed = NEGLIGIBLE * eps * objective
    if system.quick:
        w = xp.asarray(theta[..., : design.features], dtype)
        bias, squares = design.bias(theta), zero
        if design.intercept:
            offset = (
                xp.einsum("ktd,d->kt", w, design.shift) if on_host() else inner(w, design.shift)
            )
            bias = rounded(bias + level[None] - offset)
        if design.intercept and dtype == theta.dtype:
            squares = sum_squares(w, design.shift**2)
        cost = eps**2 * total * (squares + bias**2)
        if dtype != theta.dtype:
            # Each coefficient moves by under half a rounding.
            reach = total * design.variance.sum() * sum_squares(w)
            cost += eps**2 * (xp.minimum(design.width * size, reach) + objective)
        if not on_host() or (cost <= allowed).all():
            return Rounded(Linear(w, bias), cost, zero, zero)
    nearest = _measured(system, theta, level, design.to_model(theta, level[None]))
    costly = nearest.cost > allowed
    if dtype == theta.dtype or isinstance(design.X, SparseMatrix) or not costly.any():
        return nearest
    found = _measured(system, theta, level, _search(system, theta, level, objective, costly))
    near = found.moved <= (W_TOLERANCE / 2) ** 2 * sum_squares(found.model.w)
    return select_lanes(near & (found.cost < nearest.cost), found, nearest)


def _placed(system: System) -> Design:
    return replace(system.design, shift=system.design.shift + system.origin)


def _measured(system: System, theta: Array, level: Array, model: Linear) -> Rounded:
    design, weight = system.design, system.weight
    change = _placed(system).from_model(model, level[None]) - theta
    moved = sum_squares(change[..., : design.features])
    if answer_type(theta.dtype) == theta.dtype:
        # Only the bias was rounded, which shifts every residual by the same amount.
        cost = weight.sum() * design.bias(change) ** 2
    else:
        scores = xp.where(weight > 0, design.scores(change), 0)
        cost = sum_squares(scores, weight) + system.strength * sum_squares(change, design.penalty)
    return Rounded(model, cost, cost, moved)


def _search(system: System, theta: Array, level: Array, objective: Array, lanes: Array) -> Linear:
    design, dtype = _placed(system), answer_type(theta.dtype)
    d, shift = design.features, design.shift
    effect = abs(theta[lanes][:, :d]) * np.sqrt(design.variance + shift**2)
    free = np.sort(np.argsort(-(effect / effect.max(axis=1)[:, None]).max(axis=0))[:SEARCHED])
    root = _root(system, free)
    if design.intercept:
        root[:, :-1] += np.outer(root[:, -1], shift[free])
    model = design.to_model(theta, level[None])
    w, b = xp.array(model.w), xp.array(model.b)
    alpha = np.broadcast_to(system.strength, lanes.shape)
    for k, t in np.argwhere(lanes):
        exact = w[k, t].copy()
        exact[free] = theta[k, t, free]
        wanted = design.extend(exact[free], level[t] + design.bias(theta[k, t]) - exact @ shift)
        # A penalty on moving keeps `w` near the optimum along directions that cost nothing.
        keep = (
            NEGLIGIBLE * epsilon(dtype) * objective[k, t] / (W_TOLERANCE / 4) ** 2 / (exact @ exact)
        )
        penalty = np.sqrt(alpha[k, t] * design.penalty[free, None] + keep) * np.eye(
            len(free), len(wanted)
        )
        start = rounded(wanted)
        unit = np.spacing(abs(start).astype(dtype)).astype(float)
        steps = _nearest_integers(np.concatenate([root, penalty]) * unit, (wanted - start) / unit)
        found = rounded(start + unit * steps)
        w[k, t, free], b[k, t] = found[: len(free)], design.bias(found)
    return Linear(w, b)


def _root(system: System, columns: np.ndarray) -> np.ndarray:
    """The triangular factor of these columns of the weighted design, and the bias's."""
    design, scale = system.design, xp.sqrt(system.weight)
    columns = np.append(columns, np.arange(design.features, design.width))
    root, size = np.zeros((0, len(columns))), block_rows(design.width)
    for start in xp.arange(0, len(scale), size):
        rows = design.block(start, scale[start : start + size])[:, columns]
        root = lapack.triangle(np.concatenate([root, rows]))
    return root


def _nearest_integers(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Integers `z` for which `‖basis (z - target)‖` is nearly the least."""
    size, order = len(target), np.argsort(np.linalg.norm(basis, axis=0))
    R, change = lapack.triangle(basis[:, order]), np.eye(size)[:, order]
    image, k, swaps = R @ target[order], 1, SWAPS * size
    while k < size and swaps:
        multiple = np.rint(R[k - 1, k] / R[k - 1, k - 1])
        above = R[k - 1, k] - multiple * R[k - 1, k - 1]
        if not above**2 + R[k, k] ** 2 < 0.75 * R[k - 1, k - 1] ** 2:
            k += 1
            continue
        # Large multiples would make the other entries grow, unless those are reduced too.
        for row in range(k - 1, -1 if abs(multiple) > 1 else k - 2, -1):
            if multiple := np.rint(R[row, k] / R[row, row]):
                R[:, k] -= multiple * R[:, row]
                change[:, k] -= multiple * change[:, row]
        pair, swapped = [k - 1, k], [k, k - 1]
        R[:, pair], change[:, pair] = R[:, swapped], change[:, swapped]
        cosine, sine = R[pair, k - 1] / np.hypot(*R[pair, k - 1])
        rotation = np.array([[cosine, sine], [-sine, cosine]])
        R[pair], image[pair] = rotation @ R[pair], rotation @ image[pair]
        k, swaps = max(k - 1, 1), swaps - 1
    z = np.zeros(size)
    for k in reversed(range(size)):
        z[k] = np.rint((image[k] - R[k, k + 1 :] @ z[k + 1 :]) / R[k, k])
    return change @ z
