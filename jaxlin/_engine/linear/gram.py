"""The weighted Gram matrix of a design's columns, in one pass over blocks of rows."""

import itertools
from typing import Any

import numpy as np
from jax import Array

from jaxlin._arrays.control import take, take_slice
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import epsilon, inner, matmul
from jaxlin._arrays.rows import fold_blocks, fold_chosen, gram_block
from jaxlin._core.design import Design, block_rows, window
from jaxlin._engine.linear.factor import Gram

# XLA computes both halves of a symmetric product, so wide ones are cut into panels of this width.
PANEL = 192
# A product over fewer rows than this spends its time writing the result.
LEAST_BLOCK = 2048
# Columns whose means are within this many standard deviations of zero need no centring.
OFFSET = 4.0


def _panels(size: int) -> list[slice]:
    count = 1 if on_host() else min(max(size // PANEL, 1), 4)
    edges = [size * index // count for index in range(count + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _upper_tiles(rows: Array) -> list[Array]:
    panels = [rows[:, part] for part in _panels(rows.shape[1])]
    return [matmul(a.T, b) for a, b in itertools.combinations_with_replacement(panels, 2)]


def _mirror(tiles: list[Array], size: int) -> Array:
    if len(tiles) == 1:
        return tiles[0]
    places = range(len(_panels(size)))
    upper = dict(zip(itertools.combinations_with_replacement(places, 2), tiles, strict=True))
    return xp.block([[upper[i, j] if i <= j else upper[j, i].T for j in places] for i in places])


def column_gram(design: Design, weight: Array, *, few_rows: bool = False) -> Gram:
    """`Σ weight x xᵀ`. With `few_rows`, only rows of positive weight are read."""
    if not few_rows:
        return normal_equations(design, weight, xp.zeros((0, len(weight)), weight.dtype))[0]

    def through(transform: Array | None) -> Array:
        def add_few(total: list[Array], design: Design, root: Array) -> list[Array]:
            def add_rows(total: list[Array], index: Array, real: Array) -> list[Array]:
                rows = design.rows(index, real) * take(root, index)[:, None]
                return _add(total, rows, transform)

            return fold_chosen(add_rows, total, root > 0, gram_block(design.width))

        return _mirror(design.fold(add_few, _no_rows(design), xp.sqrt(weight)), design.width)

    return Gram(through(None), through, design.penalty, design.metric, _noise(design, weight))


def normal_equations(
    design: Design, weight: Array, y: Array, *, narrow: bool = False, in_place: bool = False
) -> tuple[Gram, Array]:
    """`Σ weight x xᵀ` and, from the same pass, `Σ weight y x` for each row of `y`.

    With `narrow`, the host multiplies each block in the float type of `X`. With `in_place` it may
    shift the sums instead of the rows, which costs a digit at most.
    """
    size = max(block_rows(design.width), LEAST_BLOCK)

    def sums(transform: Array | None, y: Array) -> tuple[Array, Array]:
        def add_rows(totals: Any, design: Design, root: Array, y: Array) -> Any:
            def add_block(totals: Any, start: Array, fresh: Array) -> Any:
                scale = window(root, start, fresh)
                rows = design.block(start, scale, narrow=narrow and transform is None)
                targets = take_slice(y, start, len(fresh), axis=1)
                if not (on_host() and (scale == 1).all()):
                    targets = targets * scale[None]
                pull = matmul(xp.asarray(targets, rows.dtype), rows)
                return _add(totals[0], rows, transform), totals[1] + pull

            return fold_blocks(add_block, totals, len(root), size)

        zeros = _no_rows(design), xp.zeros((len(y), design.width), weight.dtype)
        tiles, pull = design.fold(add_rows, zeros, xp.sqrt(weight), y)
        return _mirror(tiles, design.width), pull

    if in_place := in_place and on_host() and (narrow or design.X.dtype == weight.dtype):
        centred = design.shift**2 <= OFFSET**2 * design.variance
        in_place = bool(centred.all() and (weight == 1).all())
    matrix, pull = _unshifted(design, y) if in_place else sums(None, y)
    cancelled: Any = 0.0
    if narrow or in_place:
        offsets = design.extend(len(weight) * design.shift**2, 0) * in_place
        cancelled = epsilon(design.X.dtype) * (narrow * matrix.diagonal() + offsets)
    norms, noise = (design.penalty, design.metric), _noise(design, weight)
    return Gram(matrix, lambda T: sums(T, y[:0])[0], *norms, noise, cancelled), pull


def _unshifted(design: Design, y: Any) -> tuple[Any, Any]:
    """The same sums on the host, for weights of 1, from products of `X` as it lies."""
    X, shift, d = design.X, design.shift, design.features
    products, sums = np.zeros((design.width, design.width)), np.zeros((len(y) + 1, d))
    # Long blocks are quicker, but no product may keep an interrupt waiting.
    size = max(block_rows(d), LEAST_BLOCK * (4 if d <= LEAST_BLOCK else 1))
    for start in range(0, len(X), size):
        rows = X[start : start + size]
        products[:d, :d] += rows.T @ rows
        sums[:-1] += y[:, start : start + size].astype(X.dtype, copy=False) @ rows
        sums[-1] += np.ones(len(rows), X.dtype) @ rows
    half, totals = np.outer(shift, sums[-1] - len(X) * shift / 2), y.sum(axis=1)
    products[:d, :d] -= half + half.T
    if design.intercept:
        products[d] = products[:, d] = np.append(sums[-1] - len(X) * shift, len(X))
    return products, design.extend(sums[:-1] - np.outer(totals, shift), totals)


def _no_rows(design: Design) -> list[Array]:
    return _upper_tiles(xp.zeros((0, design.width), design.shift.dtype))


def _add(total: list[Array], rows: Array, transform: Array | None) -> list[Array]:
    tiles = _upper_tiles(rows if transform is None else inner(rows, transform))
    for place, tile in enumerate(tiles):
        total[place] += tile
    return total


def _noise(design: Design, weight: Array) -> Array:
    return design.extend(weight.sum() * (epsilon(answer_type(weight.dtype)) * design.shift) ** 2, 0)
