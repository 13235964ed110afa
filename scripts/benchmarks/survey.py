"""Every feature through every interface, beside its fastest peer, on inputs new to the solvers.

The cases sample the cross product of features, interfaces, sizes, shapes and float types. They are
sized so that a peer takes a few seconds at most. "vmap" is over the strengths, inside `jit`.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import survey_commands as commands
from benchmarks.contest import Case
from benchmarks.data import Library
from benchmarks.survey_calls import (
    heads_case,
    objective_case,
    predict_case,
    scores_case,
    strength_case,
)
from benchmarks.survey_fits import ONE, SEARCH_GRID, ridge_case, ridge_search, svm_case, svm_search
from benchmarks.survey_inputs import Generated, Public

DOUBLE = "float64"
SQUARED = "squared_hinge"


def cases(library: Library) -> Iterator[Case]:
    letter, dna = partial(Public, library, "letter.scale"), partial(Public, library, "dna.scale")
    real = partial(Generated, real_targets=1)

    yield svm_case("fit", "eager", Generated(150, 10))
    yield svm_case("fit", "eager", Generated(8000, 60))
    yield svm_case("fit", "eager", Generated(30000, 100))
    yield svm_case("fit", "eager", Generated(800, 800))
    yield svm_case("fit", "eager", Generated(200, 5000, DOUBLE))
    yield svm_case("fit", "eager", Generated(10000, 50000, entries_a_row=50))
    yield svm_case("fit", "eager", letter(26, rows=5000))
    yield svm_case("fit", "jit", dna(3, DOUBLE))
    yield svm_case("fit", "vmap", Generated(12000, 80), loss=SQUARED)
    yield svm_case("fit", "eager", Generated(100000, 50), ONE)
    yield svm_case("fit", "estimator", Generated(5000, 200, DOUBLE), ONE, SQUARED)
    yield svm_case("fit", "estimator", letter(26, DOUBLE), ONE, SQUARED)
    yield svm_case("train", "eager", Generated(10000, 150))
    yield svm_case("train", "jit", dna(2), SEARCH_GRID)
    yield svm_search("eager", Generated(10000, 40))
    yield svm_search("estimator", dna(3, DOUBLE), SQUARED)

    yield ridge_case("fit", "eager", real(100, 8, DOUBLE), ONE)
    yield ridge_case("fit", "eager", real(100000, 200), ONE)
    yield ridge_case("fit", "jit", real(1500, 1500), ONE)
    yield ridge_case("fit", "eager", real(300, 10000, DOUBLE))
    yield ridge_case("fit", "vmap", real(20000, 300, real_targets=26))
    yield ridge_case("fit", "eager", real(10000, 50000, entries_a_row=50), SEARCH_GRID[2:])
    yield ridge_case("fit", "estimator", real(20000, 100, DOUBLE), ONE)
    yield ridge_case("train", "eager", real(30000, 120))
    yield ridge_search("eager", real(20000, 200))
    yield ridge_search("jit", real(10000, 100), folds=5)
    yield ridge_search("estimator", real(400, 3000, DOUBLE))

    yield heads_case("svm", Generated(40, 96, tasks=128))
    yield heads_case("ridge", real(40, 96, tasks=128))
    yield strength_case("svm", Generated(20000, 64))
    yield strength_case("ridge", real(20000, 256))

    yield objective_case("svm", "eager", Generated(150, 10))
    yield objective_case("svm", "jit", Generated(100000, 200))
    yield objective_case("ridge", "eager", real(100000, 200, DOUBLE))
    yield scores_case("eager", Generated(100000, 200))
    yield scores_case("jit", letter(26), 26)
    yield scores_case("eager", Generated(10000, 50000, entries_a_row=50), 16)
    yield predict_case(letter(26, DOUBLE))

    yield commands.sweep_case("svm", Generated(5000, 30, DOUBLE), library.cache)
    yield commands.sweep_case("ridge", real(20000, 30, DOUBLE), library.cache)
    yield commands.predict_case(real(20000, 30, DOUBLE), library.cache)
