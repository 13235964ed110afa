"""Weighted Gram matrices of a design: of its columns when tall, and of its rows when wide."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._core.design import Design, block_rows, window
from jaxlin._core.precision import epsilon, inner, matmul
from jaxlin._core.rows import fold_blocks, fold_chosen, take
from jaxlin._solvers.factor import Gram

# XLA computes both halves of a symmetric product, so wide ones are cut into panels of this width.
PANEL = 192
# A product over fewer rows than this spends its time writing the result.
LEAST_BLOCK = 2048


def is_wide(X: Array) -> bool:
    return X.shape[1] >= X.shape[0]


def _panels(size: int) -> list[slice]:
    count = min(max(size // PANEL, 1), 4)
    edges = [size * index // count for index in range(count + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _upper_panels(rows: Array) -> list[Array]:
    return [matmul(rows[:, part].T, rows[:, part.start :]) for part in _panels(rows.shape[1])]


def _mirror(panels: list[Array]) -> Array:
    if len(panels) == 1:
        return panels[0]
    size = panels[0].shape[1]
    upper = jnp.concatenate([jnp.pad(part, ((0, 0), (size - part.shape[1], 0))) for part in panels])
    return jnp.where(jnp.tri(size, dtype=bool), upper.T, upper)


def column_gram(design: Design, weight: Array, *, few_rows: bool = False) -> Gram:
    """`Σ weight x xᵀ`. With `few_rows`, only rows of positive weight are read."""
    root = jnp.sqrt(weight)

    def through(transform: Array | None) -> Array:
        def add(total: list[Array], rows: Array, scale: Array) -> list[Array]:
            rows = rows * scale[:, None]
            panels = _upper_panels(rows if transform is None else inner(rows, transform))
            return [old + new for old, new in zip(total, panels, strict=True)]

        def add_block(total: list[Array], start: Array, fresh: Array) -> list[Array]:
            scale = window(root, start, fresh)
            return add(total, design.block(start, scale > 0), scale)

        def add_rows(total: list[Array], index: Array, real: Array) -> list[Array]:
            return add(total, design.rows(index), jnp.where(real, take(root, index), 0))

        zeros = _upper_panels(jnp.zeros((0, design.width), weight.dtype))
        if few_rows:
            return _mirror(fold_chosen(add_rows, zeros, weight > 0))
        size = max(block_rows(design.width), LEAST_BLOCK)
        return _mirror(fold_blocks(add_block, zeros, len(weight), size))

    noise = design.extend(weight.sum() * (epsilon(weight.dtype) * design.shift) ** 2, 0)
    return Gram(through(None), through, design.penalised, noise)


class CentredRows(NamedTuple):
    """`Z = √weight · (X - mean)`, the whole of a wide problem. Without a bias the mean is 0."""

    Z: Array
    root: Array
    offset: Array
    """The mean, less the design's shift."""
    constant: Array
    """The unit vector along `√weight`, which centring makes null; zeros without a bias."""

    def centre(self, vectors: Array) -> Array:
        return vectors - inner(vectors, self.constant)[..., None] * self.constant[None, None]

    def gram(self) -> Gram:
        """`Z Zᵀ`, with a typical eigenvalue in place of the zero that centring causes."""
        kernel = inner(self.Z, self.Z)
        typical = jnp.trace(kernel) / jnp.sum(self.root > 0)
        filler = self.constant * jnp.sqrt(jnp.where(typical > 0, typical, 1))

        def through(transform: Array) -> Array:
            rows, extra = matmul(transform, self.Z), matmul(transform, filler)
            return inner(rows, rows) + jnp.outer(extra, extra)

        ones = jnp.ones_like(self.root)
        return Gram(kernel + jnp.outer(filler, filler), through, ones, 0 * ones)


def centred_rows(design: Design, weight: Array) -> CentredRows:
    root, zero = jnp.sqrt(weight), jnp.zeros_like(design.shift)
    rows = jnp.where(weight[:, None] > 0, design.X - design.shift[None], 0)
    if not design.intercept:
        return CentredRows(root[:, None] * rows, root, zero, 0 * root)
    offset = matmul(weight / weight.sum(), rows)
    constant = root / jnp.sqrt(weight.sum())
    return CentredRows(root[:, None] * (rows - offset[None]), root, offset, constant)
