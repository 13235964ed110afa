"""The cases behind the headline figures, with no contestant that those do not need."""

from collections.abc import Iterator
from itertools import chain

from benchmarks import heads, interfaces, regression, survey, sweeps
from benchmarks.contest import Case
from benchmarks.data import Library
from benchmarks.inputs import ONE, Generated


def _only(case: Case, *names: str) -> Case:
    return case._replace(contestants={name: case.contestants[name] for name in names})


def _compiled(library: Library) -> Iterator[Case]:
    """These are compared with a baseline, not with a peer. A first call is mostly compiling."""
    fits = (
        sweeps.svm_case(library, Generated(8000, 60), ONE, interface="jit"),
        sweeps.svm_case(library, Generated(8000, 60), interface="jit"),
        sweeps.svm_case(library, Generated(200, 5000), interface="jit"),
        regression.ridge_case(library, Generated(20000, 200, real_targets=1), interface="jit"),
    )
    cases = chain(fits, heads.gradients(library))
    return (_only(case, "jaxlin")._replace(group="compiled") for case in cases)


def cases(library: Library) -> Iterator[Case]:
    yield from sweeps.hinge(library, with_training=False)
    yield from survey.dense_sweeps(library)
    yield from sweeps.single_fits(library)
    yield from regression.cases(library)
    yield from interfaces.wrappers()
    yield from survey.sweep_commands(library)
    yield from _compiled(library)
