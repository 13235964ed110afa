"""What the estimators and the command line add to the functions they call."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Case
from benchmarks.data import Library
from benchmarks.sweeps import GRID, grid_search
from jaxlin import estimators, ridge, svm


def cases(library: Library) -> Iterator[Case]:
    a9a = partial(library.binary, "a9a")
    for loss in "hinge", "squared_hinge":
        contestants = {
            "jaxlin LinearSVC": lambda X, y, loss=loss: partial(
                estimators.LinearSVC(loss=loss).fit, X, y
            ),
            "svm.fit": lambda X, y, loss=loss: partial(svm.fit, X, y, len(y), loss=loss),
        }
        yield Case(f"a9a, estimator, {loss}", a9a, contestants)
        search = estimators.LinearSVCCV(Cs=GRID, loss=loss)
        contestants = {
            "jaxlin LinearSVCCV": lambda X, y, search=search: partial(search.fit, X, y),
            "GridSearchCV": grid_search(loss),
        }
        yield Case(f"a9a, 5-fold estimator, {loss}", a9a, contestants)
    contestants = {
        "jaxlin Ridge": lambda X, y: partial(estimators.Ridge().fit, X, y),
        "ridge.fit": lambda X, y: partial(ridge.fit, X, y, 1.0),
    }
    yield Case("a9a, estimator, ridge", a9a, contestants)

    def command(*_: np.ndarray) -> Callable[[], Any]:
        def run() -> None:
            with tempfile.TemporaryDirectory() as out:
                arguments = (
                    "sweep",
                    library.folder / "libsvm/heart_scale",
                    "--model",
                    "svm",
                    "--out",
                    out,
                )
                subprocess.run(
                    [sys.executable, "-m", "jaxlin", *arguments], check=True, capture_output=True
                )

        return run

    yield Case(
        "heart_scale, command line",
        partial(library.binary, "heart_scale"),
        {"jaxlin sweep": command},
    )
