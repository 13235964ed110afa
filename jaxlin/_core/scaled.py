"""A penalty that only scales, as the plain one on scaled columns, which every solver can take."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax

from jaxlin._arrays.matrix import map_values
from jaxlin._arrays.namespace import on_host, xp
from jaxlin._arrays.precision import along
from jaxlin._arrays.sparse import SparseMatrix
from jaxlin._core.data import Data, in_range
from jaxlin._core.model import Linear, Tree


def in_scaled_columns(solve: Callable[[Data, Any], Tree], data: Data, start: Any = None) -> Tree:
    """`solve(data, start)` inside a solver, with every `Linear` converted on the way in and out."""
    if data.penalty is None or data.penalty.selects:
        return solve(data, start)
    scale = data.penalty.scale
    # A traced scale that is out of range spoils `X`, which gives each lane its status.
    factor = xp.where(in_range(scale, zero_allowed=False), scale**-0.5, xp.nan)
    if isinstance(data.X, SparseMatrix):
        X = data.X.scale_columns(factor)
    else:
        X = map_values(lambda values: values * factor[None], data.X)
    scaled = replace(data, X=X, penalty=None, finite=data.finite and on_host())
    return _times(factor, solve(scaled, _times(1 / factor, start)))


def _times(factor: Any, tree: Tree) -> Tree:
    def convert(node: Any) -> Any:
        return Linear(node.w * along(factor, node.w), node.b) if isinstance(node, Linear) else node

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, Linear))
