"""Time contestants one at a time, each call of record in a fresh process."""

import gc
import multiprocessing
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import jax
import numpy as np
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

from benchmarks.data import Library

MOST_PROCESSES = 5
MOST_WARM_CALLS = 50
THREADS = sorted({1, os.cpu_count() or 1})

Contestant = Callable[..., Callable[[], Any]]
"""From a case's data to the call that is timed. Whatever it does first is not."""


class Variants(NamedTuple):
    """One peer on several input formats or thread counts. The quickest in a trial competes."""

    calls: dict[str, Contestant]
    trials: dict[str, Contestant] | None = None
    """Shorter jobs to choose by, under the same names."""


class Case(NamedTuple):
    title: str
    load: Callable[[], tuple[Any, ...]]
    contestants: dict[str, Contestant | Variants]
    """Names that start with "jaxlin" are compared with the fastest peer."""
    judge: Callable[..., str] = lambda *_: ""
    """From a result and the data to a note on its accuracy."""
    group: str = ""
    """The speed-ups of a group have a geometric mean."""
    race: bool = False
    """Whether to stop a peer once it is clearly slower than an earlier one."""
    warm: bool = True
    """Whether a second call differs from the first."""


Suite = Callable[[Library], Iterator[Case]]


class Job(NamedTuple):
    """A contestant by name, since a baseline must build the case from its own jaxlin."""

    suite: Suite
    library: Library
    title: str
    name: str
    variant: str = ""
    trial: bool = False
    full: bool = False
    """Whether to make warm calls too, and judge the result."""
    seconds: float = 1.5
    """First calls repeat until they have taken this long, and warm calls a third of it."""
    cutoff: float = 0.0
    """If positive, the seconds after which the first call is stopped."""


class Timing(NamedTuple):
    first: float
    warm: float
    memory: float
    """The peak above the imports, with the data, in bytes."""
    data_size: float
    """The bytes of a dense `X`."""
    note: str


class NoResultError(Exception):
    """A contestant was stopped, or could not run."""


def on_best_threads(contestant: Contestant) -> Variants:
    def prepare(threads: int, *data: Any) -> Callable[[], Any]:
        threadpool_limits(threads)
        return contestant(*data)

    return Variants({f"{count} threads": partial(prepare, count) for count in THREADS})


def memory(field: str) -> float:
    """A figure from Linux's account of this process, in bytes."""
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * float(found[1]) if found else np.nan


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def _measure(job: Job) -> Timing:
    imports = memory("VmRSS")
    case = next(case for case in job.suite(job.library) if case.title == job.title)
    contestant = case.contestants[job.name]
    if isinstance(contestant, Variants):
        contestant = ((job.trial and contestant.trials) or contestant.calls)[job.variant]
    data = case.load()
    with jax.enable_x64(data[0].dtype == np.float64):
        call = contestant(*data)
        # This also makes a forked process copy the pages that it would copy during the call.
        gc.collect()
        # Linux lets a process forget its peak so far.
        if (forget := Path("/proc/self/clear_refs")).exists():
            forget.write_text("5")
        # The signal's default action ends the process, even inside compiled code.
        signal.setitimer(signal.ITIMER_REAL, job.cutoff)
        first, result = _timed(call)
        signal.setitimer(signal.ITIMER_REAL, 0)
        peak, times = memory("VmHWM") - imports, []
        # A slow peer is timed once, unless most of its first call may be compiling.
        compiles = re.match("jaxlin|qpax|plain JAX|vmapped", job.name)
        again = job.full and case.warm and (first < job.seconds or compiles)
        while again and len(times) < MOST_WARM_CALLS and sum(times) < job.seconds / 3:
            times.append(_timed(call)[0])
        note = case.judge(result, *data) if job.full else ""
    return Timing(first, median(times or [first]), peak, getattr(data[0], "nbytes", np.nan), note)


def _serve(job: Job, pipe: Connection) -> None:
    os.setpgrp()
    warnings.simplefilter("ignore")
    try:
        answer: Timing | str = _measure(job)
    except (ImportError, FileNotFoundError) as error:
        answer = repr(error)
    # Left to be killed, GridSearchCV's workers would leak their semaphores.
    if multiprocessing.active_children():
        get_reusable_executor(reuse=True).shutdown()
    pipe.send(answer)


class Launcher(NamedTuple):
    """Starts fresh processes: by "spawn", or from a "forkserver" that has only imported."""

    method: str
    timeout: float
    checkout: Path | None = None
    """Where to import jaxlin from, which needs "spawn"."""

    def run(self, job: Job) -> Timing:
        context = multiprocessing.get_context(self.method)
        receiver, sender = context.Pipe(duplex=False)
        process, path = context.Process(target=_serve, args=(job, sender)), sys.path
        # A new process takes over this one's search path.
        sys.path = [str(self.checkout), *path] if self.checkout else path
        try:
            process.start()
        finally:
            sys.path = path
        sender.close()
        try:
            answer = receiver.recv() if receiver.poll(self.timeout) else "out of time"
        except EOFError:
            process.join()
            stopped = process.exitcode == -signal.SIGALRM
            answer = f"stopped after {job.cutoff:.2g} s" if stopped else "FAILED"
        finally:
            # Its group holds the workers and commands that a stopped contestant leaves behind.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.kill()
            process.join()
        if isinstance(answer, str):
            raise NoResultError(answer)
        return answer

    def best_variant(self, job: Job, variants: Variants) -> str:
        if len(variants.calls) == 1:
            return next(iter(variants.calls))
        times: dict[str, float] = {}
        for variant in variants.calls:
            cutoff = min(times.values(), default=job.cutoff)
            try:
                trial = job._replace(variant=variant, trial=True, cutoff=cutoff)
                times[variant] = self.run(trial).first
            except NoResultError as error:
                failure = error
        if not times:
            raise failure
        return min(times, key=times.__getitem__)

    def time(self, job: Job, contestant: Contestant | Variants) -> Timing:
        """With the median of several processes' first calls, if those are short."""
        if isinstance(contestant, Variants):
            job = job._replace(variant=self.best_variant(job, contestant))
        timing = self.run(job._replace(full=True))
        firsts = [timing.first]
        while len(firsts) < MOST_PROCESSES and sum(firsts) < job.seconds:
            firsts.append(self.run(job._replace(cutoff=0)).first)
        note = timing.note + (f" ({job.variant})" if job.variant else "")
        return timing._replace(first=median(firsts), note=note)
