"""CSV output in which text stays text when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
# Labels such as -1 and + compute nothing, and must come back as they were written.
HARMLESS = re.compile(r"[-+]?[\d.,]*([eE][-+]?\d+)?")


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if risky and not HARMLESS.fullmatch(cell) else cell
