"""Run many short cases in one shared process, and print them as a Markdown table."""

import re
from collections import defaultdict
from functools import cache
from statistics import geometric_mean
from typing import NamedTuple

import jax
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor, get_reusable_executor

from benchmarks.contest import NOT_PEERS, Case, Pace, Suite, Timing, measure
from benchmarks.data import Library

COMMANDS = "commands"
BRISK = Pace(least=1, seconds=0.4)
# Every run of a command is a first call.
ONCE = Pace(once_above=0)
# No case needs this many seconds, but qpax can hang on JAX 0.10.
LONGEST = 60.0


class Row(NamedTuple):
    case: Case
    ours: Timing
    peer_name: str
    peer: Timing

    @property
    def speed_up(self) -> float:
        return self.peer.warm / self.ours.warm

    def __str__(self) -> str:
        return (
            f"| {self.case.title} | {_milliseconds(self.ours.warm)} | {self.ours.first:.2f} "
            f"| {self.peer_name} | {_milliseconds(self.peer.warm)} | {_digits(self.speed_up, 2)}× "
            f"| {self.ours.note} | {self.peer.note} |"
        )


def _digits(value: float, count: int) -> str:
    return np.format_float_positional(value, count, fractional=False, trim="-")


def _milliseconds(seconds: float) -> str:
    return _digits(1000 * seconds, 3)


@cache
def _cases(suite: Suite, library: Library) -> list[Case]:
    """The worker keeps its cases, so that a case's contestants share its reference answer."""
    return list(suite(library))


def _measure(suite: Suite, library: Library, index: int, name: str) -> Timing:
    case = _cases(suite, library)[index]
    # The first call must compile, even if an earlier case had the same shapes.
    jax.clear_caches()
    with jax.enable_x64(case.load()[0].dtype == np.float64):
        timing = measure(case, name, ONCE if case.group == COMMANDS else BRISK)
    # The workers that GridSearchCV leaves behind would otherwise outlive this process.
    get_reusable_executor(reuse=True).shutdown()
    return timing


def run_survey(suite: Suite, library: Library, pattern: str, skip: str, timeout: float) -> None:
    rows, pool = [], ProcessPoolExecutor(1)
    try:
        for index, case in enumerate(suite(library)):
            if not re.search(pattern, case.title):
                continue
            timings = {}
            for name in (name for name in case.contestants if not re.search(skip, name)):
                try:
                    job = pool.submit(_measure, suite, library, index, name)
                    timings[name] = job.result(min(timeout, LONGEST))
                except (TimeoutError, ImportError, FileNotFoundError) as error:
                    print(f"{case.title}: {name} did not run: {error!r}")
                    if isinstance(error, TimeoutError):
                        pool.shutdown(kill_workers=True)
                        pool = ProcessPoolExecutor(1)
            times = (f"{name} {_milliseconds(timing.warm)} ms" for name, timing in timings.items())
            print(f"{case.title}: {', '.join(times)}", flush=True)
            peers = [name for name in timings if not re.match(NOT_PEERS, name)]
            if peers and "jaxlin" in timings:
                fastest = min(peers, key=lambda name: timings[name].warm)
                rows.append(Row(case, timings["jaxlin"], fastest, timings[fastest]))
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()
    _print_table(rows)


def _print_table(rows: list[Row]) -> None:
    print(
        "\n| Case | Warm, ms | First call, s | Fastest peer | Its ms | Speed-up "
        "| jaxlin's accuracy | The peer's |\n|---|--:|--:|---|--:|--:|---|---|"
    )
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.speed_up):
        print(row)
        groups[row.case.group].append(row.speed_up)
    print()
    for group in sorted(filter(None, groups)):
        ratios = groups[group]
        print(f"Geometric mean of {len(ratios)} {group}: {geometric_mean(ratios):.2f}×")
