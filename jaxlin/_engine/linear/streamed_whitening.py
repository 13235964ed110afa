"""`whiten` for rows that are read from a file: the Gram matrix is summed a slab at a time."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._arrays.running import compiled
from jaxlin._core import slabs
from jaxlin._core.design import Design, describe
from jaxlin._core.mapped import MappedRows
from jaxlin._engine.linear.factor import factorise
from jaxlin._engine.linear.gram import column_gram
from jaxlin._engine.linear.whitening import Whitening


def whiten(rows: MappedRows, damping: np.ndarray, *, intercept: bool) -> tuple[Design, Whitening]:
    """Also checks the rows. The design holds a sample of them, and a shift that suits all.

    Targets share one whitening, from the mean of their weights.
    """

    def weight(index: slice | np.ndarray) -> np.ndarray:
        return rows.share[:, index].mean(axis=0).astype(rows.dtype)

    sample = rows.sample_index()
    design = _describe(intercept, rows.take(sample), weight(sample))
    size = min(slabs.slab_rows(design.width), len(rows.X))
    total = np.zeros((design.width, design.width))
    for index, X in rows.checked_slabs(size):
        slab = replace(design, X=slabs.pad_rows(X, size))
        total += np.asarray(_gram(slab, slabs.pad_rows(weight(index), size)))
    return design, _from_gram(design, total.astype(rows.dtype), damping)


@compiled(0)
def _describe(intercept: bool, X: Array, weight: Array) -> Design:
    return describe(X, weight, intercept=intercept)


@compiled()
def _gram(design: Design, weight: Array) -> Array:
    return column_gram(design, weight).matrix


@compiled()
def _from_gram(design: Design, matrix: Array, damping: Array) -> Whitening:
    share = jnp.full(len(design.X), 1 / len(design.X), matrix.dtype)
    gram = column_gram(design, share)._replace(matrix=matrix)
    factor = factorise(gram, damping.min(), many=len(damping) > 1, exact=False)
    return Whitening(factor.basis, jax.lax.rsqrt(factor.diagonal(damping)))
