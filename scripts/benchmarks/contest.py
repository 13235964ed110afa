"""Run contestants one at a time, each in its own process, and print them side by side."""

import re
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from benchmarks.data import Library

MOST_REPEATS = 50
# Adam has no stopping rule, so its time is whatever number of steps it is given.
NOT_PEERS = "jaxlin|vmapped Adam"

Contestant = Callable[..., Callable[[], Any]]
"""From a case's data to the call that is timed. Whatever it does first is not."""


class Case(NamedTuple):
    title: str
    load: Callable[[], tuple[Any, ...]]
    contestants: dict[str, Contestant]
    """Names that start with "jaxlin" are compared with the fastest peer."""
    judge: Callable[..., str] = lambda *_: ""
    """From a result and the data to a note on its accuracy."""
    group: str = ""
    """The survey gives the geometric mean of each group's speed-ups."""


Suite = Callable[[Library], Iterator[Case]]


class Pace(NamedTuple):
    """Warm calls repeat `least` times, and then until `seconds` are spent. The median counts."""

    least: int = 3
    seconds: float = 1.5
    once_above: float = 15.0
    """A peer that takes this many seconds is timed once."""


class Timing(NamedTuple):
    warm: float
    first: float
    memory: float
    """The peak above the process with its data loaded and JAX started, in MB."""
    note: str


def _memory(field: str) -> float:
    """A figure from Linux's account of this process, in bytes."""
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * float(found[1]) if found else np.nan


def measure(case: Case, name: str, pace: Pace) -> Timing:
    warnings.simplefilter("ignore")
    data = case.load()
    call = case.contestants[name](*data)
    jax.jit(lambda x: x @ x)(np.eye(2)).block_until_ready()
    before = _memory("VmRSS")

    def timed() -> tuple[float, Any]:
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        return time.perf_counter() - start, result

    first, result = timed()
    memory = (_memory("VmHWM") - before) / 1e6
    times = []
    # jaxlin's first call includes compiling, however long that takes.
    once = first > pace.once_above and not name.startswith("jaxlin")
    while not once and len(times) < MOST_REPEATS:
        times.append(timed()[0])
        if len(times) >= pace.least and sum(times) > pace.seconds:
            break
    return Timing(float(np.median(times or first)), first, memory, case.judge(result, *data))


def run_case(case: Case, skip: str, timeout: float) -> None:
    timings = {}
    for name in case.contestants:
        if re.search(skip, name):
            continue
        pool = ProcessPoolExecutor(1)
        try:
            timings[name] = pool.submit(measure, case, name, Pace()).result(timeout)
        except (TimeoutError, ImportError, FileNotFoundError) as error:
            print(f"{case.title}: {name} did not run: {error!r}")
        finally:
            pool.shutdown(kill_workers=True)
    peers = [timing.warm for name, timing in timings.items() if not re.match(NOT_PEERS, name)]
    print(f"\n{case.title:<34}{'warm s':>9}{'first s':>9}{'peak MB':>10}{'speed-up':>10}  accuracy")
    for name, (warm, first, memory, note) in timings.items():
        ratio = f"{min(peers) / warm:.1f}x" if peers and name.startswith("jaxlin") else ""
        print(f"  {name:<32}{warm:9.4f}{first:9.2f}{memory:10.0f}{ratio:>10}  {note}", flush=True)
