"""The weighted Gram matrix of a design's columns, in one pass over blocks of rows."""

import itertools

from jax import Array

from jaxlin._arrays.control import take
from jaxlin._arrays.namespace import answer_type, on_host, xp
from jaxlin._arrays.precision import epsilon, inner, matmul
from jaxlin._arrays.rows import fold_blocks, fold_chosen, gram_block
from jaxlin._core.design import Design, block_rows, window
from jaxlin._engine.linear.factor import Gram

# XLA computes both halves of a symmetric product, so wide ones are cut into panels of this width.
PANEL = 192
# A product over fewer rows than this spends its time writing the result.
LEAST_BLOCK = 2048


def _panels(size: int) -> list[slice]:
    count = 1 if on_host() else min(max(size // PANEL, 1), 4)
    edges = [size * index // count for index in range(count + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _upper_tiles(rows: Array) -> list[Array]:
    panels = [rows[:, part] for part in _panels(rows.shape[1])]
    return [matmul(a.T, b) for a, b in itertools.combinations_with_replacement(panels, 2)]


def _mirror(tiles: list[Array], size: int) -> Array:
    places = range(len(_panels(size)))
    upper = dict(zip(itertools.combinations_with_replacement(places, 2), tiles, strict=True))
    return xp.block([[upper[i, j] if i <= j else upper[j, i].T for j in places] for i in places])


def column_gram(design: Design, weight: Array, *, few_rows: bool = False) -> Gram:
    """`Σ weight x xᵀ`. With `few_rows`, only rows of positive weight are read."""
    root = xp.sqrt(weight)

    def through(transform: Array | None) -> Array:
        def add(total: list[Array], rows: Array) -> list[Array]:
            tiles = _upper_tiles(rows if transform is None else inner(rows, transform))
            return [old + new for old, new in zip(total, tiles, strict=True)]

        def add_all(total: list[Array], design: Design, root: Array) -> list[Array]:
            def add_block(total: list[Array], start: Array, fresh: Array) -> list[Array]:
                return add(total, design.block(start, window(root, start, fresh)))

            size = max(block_rows(design.width), LEAST_BLOCK)
            return fold_blocks(add_block, total, len(root), size)

        def add_few(total: list[Array], design: Design, root: Array) -> list[Array]:
            def add_rows(total: list[Array], index: Array, real: Array) -> list[Array]:
                return add(total, design.rows(index, real) * take(root, index)[:, None])

            return fold_chosen(add_rows, total, root > 0, gram_block(design.width))

        zeros = _upper_tiles(xp.zeros((0, design.width), weight.dtype))
        return _mirror(design.fold(add_few if few_rows else add_all, zeros, root), design.width)

    noise = design.extend(
        weight.sum() * (epsilon(answer_type(weight.dtype)) * design.shift) ** 2, 0
    )
    return Gram(through(None), through, design.penalised, noise)
