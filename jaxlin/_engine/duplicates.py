"""Repeated rows of a mostly zero `X` as one row with their total weight, on the host.

Such rows reach a kink together, so each would be a support vector of its own.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlin._core.design import Design
from jaxlin._core.written_design import CompressedDesign
from jaxlin._engine.problem import Setup
from jaxlin.losses._piecewise import BoxTerms


def merge(design: Design, setup: Setup) -> tuple[Setup, Any]:
    """The same problem with no weight on the repeats, and the row that stands for each row."""
    terms, live = setup.terms, np.flatnonzero(setup.weight)
    if not (isinstance(design, CompressedDesign) and isinstance(terms, BoxTerms)):
        return setup, slice(None)
    X, y, leader = design.nonzeros.X.csr, terms.origin, np.arange(len(setup.weight))
    key = X @ np.random.default_rng(0).normal(size=design.features) + y
    _, first, group = np.unique(key[live], return_index=True, return_inverse=True)
    leader[live] = live[first[group]]
    # Different rows can share a key.
    different = np.flatnonzero(np.diff((X - X[leader]).indptr) | (y != y[leader]))
    leader[different] = different
    weight = np.bincount(leader, np.asarray(setup.weight), len(leader))
    box: Any = {name: np.where(weight > 0, getattr(terms, name), 0) for name in ("low", "high")}
    merged: Any = {"terms": replace(terms, **box), "weight": weight}
    return setup._replace(**merged), leader
