"""A bar on standard error for a loop on the host, once it has run long enough to need one."""

import sys
import threading
import time
from contextvars import ContextVar
from typing import Any, Self

# In seconds: the wait before a bar appears, and between its redrawings on a terminal and in a log.
DELAY = 2.0
TERMINAL_INTERVAL = 0.2
LOG_INTERVAL = 5.0

_outermost: ContextVar["Progress | None"] = ContextVar("progress", default=None)
# Threads would draw over each other.
_screen = threading.Lock()


class Progress:
    """Follow a loop of `total` rounds. Loops inside it draw nothing, and keep its clock running.

    By default it shows on a terminal only; with `logged`, on any stream. `shown=True` shows it
    at once, and `shown=False` never.
    """

    def __init__(
        self,
        label: str = "jaxlin",
        total: int | None = None,
        *,
        shown: bool | None = None,
        logged: bool = False,
    ) -> None:
        self.label, self.total, self.shown, self.logged = label, total, shown, logged
        self.done, self.text = 0, ""
        self.bar: Any = None
        self.began = time.monotonic()
        self.due = self.began + (0 if shown else DELAY)

    def __enter__(self) -> Self:
        self.owner = _outermost.get() or self
        self.token = _outermost.set(self.owner)
        return self

    def __exit__(self, *_: object) -> None:
        _outermost.reset(self.token)
        if self.bar is not None:
            _screen.release()
            self.bar.close()

    def advance(self) -> None:
        self.done += 1
        self.owner._draw()

    def report(self, text: str) -> None:
        self.text = text
        self.owner._draw()

    def finish(self, text: str) -> None:
        """A last word, if anything was shown."""
        if self.bar is not None:
            self.bar.set_postfix_str(text)

    def _draw(self) -> None:
        if self.shown is False or (now := time.monotonic()) < self.due:
            return
        terminal = sys.stderr is not None and sys.stderr.isatty()
        self.due = now + (TERMINAL_INTERVAL if terminal else LOG_INTERVAL)
        if self.bar is None and (self.logged or (terminal and not _is_worker())):
            self._open()
        if self.bar is not None:
            self.bar.n = self.done
            self.bar.set_postfix_str(self.text)

    def _open(self) -> None:
        from tqdm import tqdm  # Most calls end too soon to repay its import.

        if not _screen.acquire(blocking=False):
            return
        layout = None if self.total else "{desc}: {elapsed}{postfix}"
        self.bar = tqdm(
            desc=self.label, total=self.total, leave=self.logged, bar_format=layout, smoothing=0
        )
        self.bar.start_t -= time.monotonic() - self.began


def _is_worker() -> bool:
    """The processes of a pool share one terminal."""
    processes = sys.modules.get("multiprocessing")
    return processes is not None and processes.parent_process() is not None
