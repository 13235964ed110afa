"""Progress on standard error, once the work has lasted long enough to need it."""

import sys
import threading
import time

# In seconds. A log gets a line now and then; a terminal has one line, redrawn.
LOG_INTERVAL = 10.0
TERMINAL_INTERVAL = 1.0


class Progress:
    """A thread does the writing, because a solver's call reports nothing until it returns."""

    def __init__(self, total: int) -> None:
        self.total, self.number, self.task = total, 0, ""
        self.finished = threading.Event()
        self.thread = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> "Progress":
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.finished.set()
        self.thread.join()

    def start(self, task: str) -> None:
        self.number, self.task = self.number + 1, task

    def _report(self) -> None:
        began, terminal, line = time.monotonic(), sys.stderr.isatty(), ""
        while not self.finished.wait(TERMINAL_INTERVAL if terminal else LOG_INTERVAL):
            text = (
                f"Fit {self.number} of {self.total} ({self.task}), {time.monotonic() - began:.0f} s"
            )
            line = text.ljust(len(line)) if terminal else text
            print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
        if terminal and line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)
