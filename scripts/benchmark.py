"""Time jaxlin beside its peers: `python scripts/benchmark.py DATA_FOLDER [SUITE ...]`.

Every contestant runs alone in a fresh process, so its first call and its peak memory are its own.
The survey is too broad for that, and shares one process.
"""

import argparse
import os
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import accelerator, heads, interfaces, regression, streaming, survey, sweeps, text
from benchmarks.contest import Suite, run_case
from benchmarks.data import Library
from benchmarks.survey_table import run_survey

SUITES: dict[str, Suite] = {
    "sweep": sweeps.hinge,
    "squared": sweeps.squared_hinge,
    "single": sweeps.single_fits,
    "cross-validation": sweeps.cross_validation,
    "certificates": sweeps.certificates,
    "scaling": sweeps.scaling,
    "ridge": regression.cases,
    "heads": heads.cases,
    "sparse": text.cases,
    "interfaces": interfaces.cases,
    "survey": survey.cases,
    "streaming": streaming.cases,
    "accelerator": accelerator.cases,
}
# One writes 8 GB and the other wants a GPU.
ON_REQUEST = "streaming", "accelerator"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder described in docs/benchmarks.md")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--cases", default="", help="run the cases that match this pattern")
    parser.add_argument("--skip", default="^$", help="leave out the contestants that match this")
    parser.add_argument("--timeout", type=float, default=400, help="seconds for one contestant")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}")
    # These pin OpenBLAS to old kernels, which would slow the peers.
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    print(f"JAX {version('jax')}, scikit-learn {version('scikit-learn')}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as cache:
        library = Library(options.data, Path(cache))
        for suite in options.suites or [name for name in SUITES if name not in ON_REQUEST]:
            if suite == "survey":
                run_survey(SUITES[suite], library, options.cases, options.skip, options.timeout)
                continue
            for case in SUITES[suite](library):
                if re.search(options.cases, case.title):
                    run_case(case, options.skip, options.timeout)


if __name__ == "__main__":
    main()
