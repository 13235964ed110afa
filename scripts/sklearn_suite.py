"""Run scikit-learn's own installed tests, with jaxlin's estimators under its names.

    python scripts/sklearn_suite.py [test_ridge.py ...] [pytest's options]

It needs the `test` extra, and takes the first case of each test that names one. Many fail, being
about scikit-learn's solvers, messages or penalised bias: see docs/estimators.md.
"""

import ast
import inspect
import os
import sys
import textwrap
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pytest
import sklearn
from sklearn import linear_model, svm

from jaxlin import estimators

ROOT = Path(sklearn.__file__).parent
FILES = {
    "test_svm.py": "svm",
    "test_base.py": "linear_model",
    "test_ridge.py": "linear_model",
    "test_logistic.py": "linear_model",
    "test_coordinate_descent.py": "linear_model",
}


class Substitution:
    """A pytest plugin."""

    def __init__(self) -> None:
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)

    def pytest_configure(self) -> None:
        for name in estimators.__all__:
            for package in linear_model, svm:
                if theirs := getattr(package, name, None):
                    for module in package, sys.modules[theirs.__module__]:
                        setattr(module, name, getattr(estimators, name))

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        first: dict[Any, Any] = {}
        for item in items:
            if item.function not in first and _uses_ours(item):
                first[item.function] = item
        items[:] = first.values()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.counts[Path(report.location[0]).name][report.outcome] += 1


def _uses_ours(item: Any) -> bool:
    function = ast.parse(textwrap.dedent(inspect.getsource(item.function))).body[0]
    nodes = (node for statement in function.body for node in ast.walk(statement))
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    for value in item.callspec.params.values() if hasattr(item, "callspec") else ():
        value = getattr(value, "func", value)
        names.add(getattr(value, "__name__", type(value).__name__))
    return not names.isdisjoint(estimators.__all__)


def main(*arguments: str) -> None:
    chosen = [name for name in FILES if name in arguments] or FILES
    paths = [str(ROOT / FILES[name] / "tests" / name) for name in chosen]
    options = [argument for argument in arguments if argument not in FILES]
    plugin = Substitution()
    quiet = ["-q", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider"]
    pytest.main(["-c", os.devnull, f"--rootdir={ROOT}", *quiet, *options, *paths], [plugin])
    for name, counts in plugin.counts.items():
        print(f"{name}: {counts['passed']} of {counts['passed'] + counts['failed']} pass")


if __name__ == "__main__":
    main(*sys.argv[1:])
