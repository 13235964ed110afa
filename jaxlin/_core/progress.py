"""A line on standard error that follows a loop on the host."""

import sys
import time

# In seconds. A log gets a line now and then; a terminal has one line, redrawn.
LOG_INTERVAL = 5.0
TERMINAL_INTERVAL = 0.5


class Progress:
    """`shown` is True, False, or None for work that outlasts one interval."""

    def __init__(self, caller: str, shown: bool | None) -> None:
        self.caller, self.shown, self.line = caller, shown, ""
        self.terminal = shown is not False and sys.stderr.isatty()
        self.interval = TERMINAL_INTERVAL if self.terminal else LOG_INTERVAL
        self.began = time.monotonic()
        self.due = self.began + (0 if shown else self.interval)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self.terminal and self.line:
            print(file=sys.stderr, flush=True)

    def report(self, text: str) -> None:
        if self.shown is not False and time.monotonic() >= self.due:
            self._write(text)

    def finish(self, text: str) -> None:
        if self.line:
            self._write(text)

    def _write(self, text: str) -> None:
        now = time.monotonic()
        line = f"{self.caller}: {text} ({now - self.began:.0f} s)"
        self.line = line.ljust(len(self.line)) if self.terminal else line
        self.due = now + self.interval
        print(self.line, end="\r" if self.terminal else "\n", file=sys.stderr, flush=True)
