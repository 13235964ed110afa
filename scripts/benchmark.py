"""Time jaxlin beside its peers: `python scripts/benchmark.py DATA_FOLDER [SUITE ...]`.

The headline is a first call in a fresh process, after imports, with nothing of JAX started. Those
processes are forked from one that has only imported, which costs each side a few milliseconds of
page faults; `--spawn` starts Python anew for each.
"""

import argparse
import math
import multiprocessing
import os
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    accelerator,
    headline,
    heads,
    inference,
    interfaces,
    lasso,
    multiclass,
    other_losses,
    regression,
    streaming,
    survey,
    sweeps,
    table,
    text,
)
from benchmarks.contest import Case, Job, Launcher, NoResultError, Suite, Timing
from benchmarks.data import Library

import jaxlin

SUITES: dict[str, Suite] = {
    "headline": headline.cases,
    "sweep": sweeps.hinge,
    "squared": sweeps.squared_hinge,
    "single": sweeps.single_fits,
    "cross-validation": sweeps.cross_validation,
    "certificates": sweeps.certificates,
    "scaling": sweeps.scaling,
    "logistic": other_losses.logistic,
    "multiclass": multiclass.cases,
    "svr": other_losses.svr,
    "ridge": regression.cases,
    "inference": inference.cases,
    "lasso": lasso.cases,
    "heads": heads.cases,
    "sparse": text.cases,
    "interfaces": interfaces.cases,
    "survey": survey.cases,
    "streaming": streaming.cases,
    "accelerator": accelerator.cases,
}
# These hold OpenBLAS to old kernels or to few threads, or would spare JAX from compiling.
UNSET = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "JAX_COMPILATION_CACHE_DIR"
# In a race, a peer is stopped at this multiple of the best peer's time.
HOPELESS = 1.5


def run_case(
    suite: Suite, library: Library, case: Case, options: argparse.Namespace
) -> dict[str, Timing]:
    launcher = Launcher("spawn" if options.spawn else "forkserver", options.timeout)
    entries = [(name, name, launcher) for name in case.contestants]
    if options.baseline and re.search(options.baseline_cases, case.title):
        other = Launcher("spawn", options.timeout, options.baseline.resolve())
        ours = (name for name in case.contestants if name.startswith("jaxlin"))
        entries += [(table.BASELINE + name, name, other) for name in ours]
    table.print_title(case)
    timings: dict[str, Timing] = {}
    for label, name, launcher in entries:
        if re.search(options.skip, label):
            continue
        best = min((peer.first for peer in table.peers_of(timings).values()), default=0)
        cutoff = HOPELESS * best if case.race and not re.match(table.NOT_PEERS, label) else 0
        if options.lead and "jaxlin" in timings and not re.match(table.NOT_PEERS, label):
            cutoff = min(cutoff or math.inf, options.lead * timings["jaxlin"].first)
        job = Job(suite, library, case.title, name, seconds=options.seconds, cutoff=cutoff)
        try:
            timings[label] = launcher.time(job, case.contestants[name])
            table.print_timing(label, timings[label])
        except NoResultError as error:
            print(f"  {label:<30}  {error}", flush=True)
    return timings


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder described in docs/benchmarks.md")
    add("suites", nargs="*", default=["headline"], help=f"any of {', '.join(SUITES)}")
    add("--list", action="store_true", help="print the cases' titles, and run nothing")
    add("--cases", default="", help="run the cases whose title or group matches this pattern")
    add("--skip", default="^$", help="leave out the contestants that match this")
    add("--baseline", type=Path, metavar="CHECKOUT", help="another jaxlin to compare with")
    add("--baseline-cases", default="jit", help="the cases that it runs (default: jit)")
    add("--seconds", type=float, default=1.5, help="repeat first calls that are shorter")
    add("--lead", type=float, help="stop a peer at this multiple of jaxlin's time")
    add("--spawn", action="store_true", help="start Python anew for every process")
    add("--timeout", type=float, default=400, help="seconds for one process")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}")
    if options.baseline and not (options.baseline / "jaxlin/__init__.py").exists():
        parser.error(f"{options.baseline} is not a checkout of jaxlin")
    return options


def main() -> None:
    options = parse()
    for name in UNSET:
        os.environ.pop(name, None)
    # JAX would claim most of a card in every process, and leave PyTorch none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # The fork server does not take over this process's search path.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    os.environ["PYTHONSAFEPATH"] = "1"
    multiprocessing.set_forkserver_preload([Path(__file__).stem, "snapml", "rehline"])
    print(f"JAX {version('jax')}, scikit-learn {version('scikit-learn')}, {os.cpu_count()} cores")
    print(f"jaxlin from {Path(jaxlin.__file__).parent}")
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        library = Library(options.data, Path(cache))
        for suite in map(SUITES.get, options.suites):
            for case in suite(library):
                if not any(re.search(options.cases, name) for name in (case.title, case.group)):
                    continue
                if options.list:
                    print(f"{case.title}  [{case.group}]")
                else:
                    rows += table.rows_of(case, run_case(suite, library, case, options))
    if rows:
        table.print_tables(rows)


if __name__ == "__main__":
    main()
