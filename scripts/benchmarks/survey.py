"""Every feature through every interface, beside its fastest peer.

The cases sample the cross product of features, interfaces, sizes, shapes and float types. They are
sized so that a peer takes a few seconds at most. "vmap" is over the strengths, inside `jit`.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import commands
from benchmarks.calls import heads_case, objective_case, predict_case, scores_case, strength_case
from benchmarks.contest import Case
from benchmarks.data import Library
from benchmarks.inputs import ONE, SEARCH_GRID, Generated, Public
from benchmarks.regression import ridge_case, ridge_search
from benchmarks.sweeps import SQUARED, svm_case, svm_search

DOUBLE = "float64"
real = partial(Generated, real_targets=1)


def dense_sweeps(library: Library) -> Iterator[Case]:
    for source in (
        Generated(150, 10),
        Generated(8000, 60),
        Generated(10000, 150),
        Generated(30000, 100),
        Generated(800, 800),
        Generated(200, 5000, DOUBLE),
        Public(library, "letter.scale", 26, rows=5000),
        Public(library, "dna.scale", 3, DOUBLE),
    ):
        yield svm_case(library, source)
    yield svm_case(library, Generated(12000, 80), loss=SQUARED)


def sweep_commands(library: Library) -> Iterator[Case]:
    yield commands.sweep_case("svm", Generated(5000, 30, DOUBLE), library.cache)
    yield commands.sweep_case("ridge", real(20000, 30, DOUBLE), library.cache)


def cases(library: Library) -> Iterator[Case]:
    letter, dna = partial(Public, library, "letter.scale"), partial(Public, library, "dna.scale")
    svm, ridge = partial(svm_case, library), partial(ridge_case, library)

    yield from dense_sweeps(library)
    yield svm(Generated(10000, 50000, entries_a_row=50))
    yield svm(dna(3, DOUBLE), interface="jit")
    yield svm(Generated(12000, 80), loss=SQUARED, interface="vmap")
    yield svm(Generated(100000, 50), ONE)
    yield svm(Generated(5000, 200, DOUBLE), ONE, SQUARED, interface="estimator")
    yield svm(letter(26, DOUBLE), ONE, SQUARED, interface="estimator")
    yield svm(Generated(10000, 150), verb="train")
    yield svm(dna(2), SEARCH_GRID, verb="train", interface="jit")
    yield svm_search("eager", Generated(10000, 40))
    yield svm_search("estimator", dna(3, DOUBLE), SQUARED)

    yield ridge(real(100, 8, DOUBLE), ONE)
    yield ridge(real(100000, 200), ONE)
    yield ridge(real(1500, 1500), ONE, interface="jit")
    yield ridge(real(300, 10000, DOUBLE))
    yield ridge(real(20000, 300, real_targets=26), interface="vmap")
    yield ridge(real(10000, 50000, entries_a_row=50), SEARCH_GRID[2:])
    yield ridge(real(20000, 100, DOUBLE), ONE, interface="estimator")
    yield ridge(real(30000, 120), verb="train")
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

    yield from sweep_commands(library)
    yield commands.news_case(library)
    yield commands.predict_case(real(20000, 30, DOUBLE), library.cache)
