"""Split delimited text into records that know their line."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxlin.files.cells import is_empty, is_value
from jaxlin.files.errors import InputError
from jaxlin.files.sniffing import Syntax

STRAY_QUOTE = "If quotes are part of the text, pass --quote none."


class Record(NamedTuple):
    line: int
    cells: list[str]
    """An empty list for a blank line."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def split(
    lines: Sequence[str], syntax: Syntax, source: str, *, trust_quotes: bool = True
) -> Iterator[Record]:
    spaced = syntax.separator == " "
    tidied: Iterable[str] = (line.replace("\t", " ").strip() for line in lines) if spaced else lines
    # An open quote swallows the rest of the file, and with it the empty line that is added here.
    reader = csv.reader(
        (line + "\n" for line in itertools.chain(tidied, [""])),
        delimiter=syntax.separator or "\x1f",
        quotechar=syntax.quote,
        quoting=csv.QUOTE_MINIMAL if syntax.quote else csv.QUOTE_NONE,
        escapechar=syntax.escape,
        skipinitialspace=True,
    )
    line = 1
    try:
        for row in reader:
            if row and reader.line_num > len(lines):
                raise InputError(
                    f"{source}, line {line} opens a quote that is never closed. {STRAY_QUOTE}"
                )
            cells = list(map(str.strip, row))
            spanned = lines[line - 1 : reader.line_num]
            if len(spanned) > 1 and not trust_quotes and _are_rows(spanned, cells, syntax):
                raise InputError(
                    f"{source}, line {line} opens a quote that runs to line {reader.line_num}, "
                    f"over what look like rows. {STRAY_QUOTE} "
                    "If it is one cell, pass that character to --quote."
                )
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}. Is a quote left open?") from error


def _are_rows(lines: Sequence[str], cells: list[str], syntax: Syntax) -> bool:
    """Whether the first and last lines of one record would each pass for a whole record."""
    for line in (lines[0], lines[-1]):
        parts = line.split(None if syntax.separator == " " else syntax.separator or "\n")
        if len(parts) < len(cells):
            return False
        # Commas are common in prose, so there the numbers must fall into place too.
        alike = (
            is_value(part) or is_empty(part)
            for part, cell in zip((part.strip(' "') for part in parts), cells, strict=False)
            if is_value(cell)
        )
        if syntax.separator != "\t" and (len(parts) > len(cells) or not all(alike)):
            return False
    return True
