"""DuckDB, shut in with one local file."""

import glob
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxlin.files.errors import optional

SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # Else it may spill into the working directory.
    "temp_directory": "",
}


@contextmanager
def opened(write: Callable[[Path], object], source: str) -> Iterator[tuple[Any, str]]:
    """A connection, and the SQL literal for the scratch file that `write` has filled.

    DuckDB takes a path for a URL, a pattern or a list of partitions, so it never sees the user's.
    """
    duckdb = optional("duckdb", "tables", f"Reading {source}")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=SETTINGS) as connection:
        path = Path(folder, "table")
        write(path)
        # Not a parameter: some versions import pandas to bind one.
        yield connection, "'" + glob.escape(str(path)).replace("'", "''") + "'"


def failure() -> type[Exception]:
    """What DuckDB raises for a file that it cannot read."""
    return optional("duckdb", "tables", "Reading tables").Error
