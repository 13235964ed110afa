"""Find the table in delimited text: its separator, its header and its rows."""

import csv
import io
import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from jaxlin.files.cells import is_empty, is_value
from jaxlin.files.errors import InputError, listing, log
from jaxlin.files.table import Dialect, plain

# On a tie the first wins: a comma beside one of the others is a decimal mark.
SEPARATORS = "\t", ";", "|", ","
# This many rows decide the separator, the width and the header.
SAMPLE = 200
SUMMARIES = {"total", "totals", "grandtotal", "sum", "average"}


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Layout(NamedTuple):
    names: list[str]
    records: list[Record]
    separator: str


def find_layout(text: str, source: str, dialect: Dialect, expected: Sequence[str]) -> Layout:
    """`expected` holds names that the caller will ask for, which help to tell a header."""
    text = unicodedata.normalize("NFC", text)
    separator = dialect.separator or _separator(text)
    records = list(_records(text, separator, source))
    if not records:
        raise InputError(f"{source} is empty.")
    width = _usual([len(record.cells) for record in records[:SAMPLE]])
    filled = _usual([record.filled for record in records[:SAMPLE]])
    start = 0
    while start + 1 < len(records) and _is_title(records[start], width, filled, expected):
        start += 1
    first, *rest = records[start:]
    header = _is_header(first, rest, expected) if dialect.header is None else dialect.header
    if not header:
        # With no header below them, the odd lines may be data, so none is skipped.
        start, rest = 0, records
        if dialect.header is None:
            log.info(
                f"{source}: line {first.line} looks like data, so the columns are named 1 to "
                f"{width}. If it holds their names, pass --header."
            )
    if start:
        log.info(f"{source}: skipped the text above the header on line {first.line}.")
    if not rest:
        raise InputError(f"{source} has no rows below its header.")
    titles = first.cells if header else [str(place + 1) for place in range(width)]
    _check_rows(rest, len(titles), source)
    # Spreadsheets pad a table with columns that have neither a name nor a value.
    kept = [
        place
        for place, title in enumerate(titles)
        if (header and title) or any(record.cells[place] for record in rest)
    ]
    names = [titles[place] or str(place + 1) for place in kept]
    if header and (unnamed := [str(place + 1) for place in kept if not titles[place]]):
        log.info(
            f"{source}: column {listing(unnamed)} has no name. "
            f"If it only numbers the rows, pass --drop {unnamed[0]}."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has several columns named {listing(repeated)}; rename them.")
    if len(kept) < len(titles):
        rest = [Record(line, [cells[place] for place in kept]) for line, cells in rest]
    return Layout(names, rest, separator)


def _records(text: str, separator: str, source: str) -> Iterator[Record]:
    # An open quote swallows the rest of the file, and with it the empty line that is added here.
    lines = itertools.chain(io.StringIO(text, newline=None), ["\n"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = began = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Record(line, cells[:-1] if separator == " " and not cells[-1] else cells)
            began, line = line, reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}. Is a quote left open?") from error
    if row:
        raise InputError(f"{source}, line {began} opens a quote that is never closed.")


def _usual(counts: list[int]) -> int:
    return max(Counter(counts).items(), key=lambda pair: pair[::-1])[0]


def _separator(text: str) -> str:
    head = text[: 2**22]

    def agreement(separator: str) -> float:
        widths = []
        with suppress(InputError):
            for record in itertools.islice(_records(head, separator, ""), SAMPLE):
                widths.append(len(record.cells))
        usual = _usual(widths or [0])
        return widths.count(usual) / len(widths) if usual > 1 else 0

    best = max(SEPARATORS, key=agreement)
    return " " if agreement(best) == 0 and agreement(" ") == 1 else best


def _names_expected(record: Record, expected: Sequence[str]) -> bool:
    # A number or two could be in any row of data.
    telling = len(expected) > 2 or not all(map(is_value, expected))
    return telling and set(map(plain, expected)) <= set(map(plain, record.cells))


def _is_title(record: Record, width: int, filled: int, expected: Sequence[str]) -> bool:
    if record.filled > 1 and _names_expected(record, expected):
        return False
    comment = record.cells[0].startswith("# ") and len(record.cells) != width
    return comment or len(record.cells) < width or 2 * record.filled <= filled


def _is_header(first: Record, rest: list[Record], expected: Sequence[str]) -> bool:
    width = len(first.cells)
    # pandas numbers unnamed columns from 0.
    counting = [str(place) for place in range(width)]
    if _names_expected(first, expected) or (width > 2 and first.cells == counting):
        return True
    sample = [record.cells for record in rest[:SAMPLE] if len(record.cells) == width]
    columns = list(zip(first.cells, *sample, strict=True))
    for top, *below in columns:
        if not is_value(top) and not is_empty(top) and any(map(is_value, below)):
            return True
    return not any(map(is_value, first.cells)) and not all(top in below for top, *below in columns)


def _check_rows(records: list[Record], width: int, source: str) -> None:
    for line, cells in records:
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{source}, line {line} has {len(cells)} cells, but the table has {width} columns. "
                "Mend or delete the line, or pass --separator."
            )
    line, cells = records[-1]
    label = next(cell for cell in cells if cell)
    alone = all(label not in record.cells for record in records[:-1])
    if plain(label).rstrip(":") in SUMMARIES and len(records) > 2 and alone:
        raise InputError(f"{source}, line {line} looks like a {label!r} row, not data; delete it.")
