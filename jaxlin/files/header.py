"""Where the table begins: below any titles, with or without a line of names."""

import statistics
from collections.abc import Iterable, Sequence

from jaxlin.files.cells import is_empty, is_value
from jaxlin.files.errors import log
from jaxlin.files.records import Record
from jaxlin.files.sniffing import COMMENTS, sniff_header
from jaxlin.files.table import plain


def _usual(counts: Iterable[int]) -> int:
    return max(statistics.multimode(counts))


def usual_width(records: Iterable[Record]) -> int:
    return _usual(len(record.cells) for record in records)


def find_header(
    head: list[Record], source: str, stated: bool | None, expected: Sequence[str]
) -> tuple[Record | None, int]:
    """The header among a file's first records, and the line on which the rows begin."""
    width, filled = usual_width(head), _usual(record.filled for record in head)
    start = 0
    while start + 1 < len(head) and _is_title(head[start], width, filled, expected):
        start += 1
    found = stated is not False and _is_header(head[start:], source, expected)
    if not found and stated is not False and start and has_row_names(head[start - 1], head):
        above = head[start - 1]
        named = names_expected(above, expected) or not _is_remark(above, width)
        if named and not any(map(is_value, above.cells)):
            start, found = start - 1, True
    if not found and not stated:
        # With no header below them, odd lines may be damaged rows, so only remarks are skipped.
        start = next((n for n in range(start) if not _is_remark(head[n], width)), start)
    line, cells = head[start]
    if start:
        log.info(f"{source}: skipped the text above line {line}.")
    if found or stated:
        # NumPy writes its header as a comment.
        return Record(
            line, cells[1:] if cells[0] == "#" and len(cells) > width else cells
        ), line + 1
    if stated is None:
        log.info(
            f"{source}: line {line} looks like data, so the columns are named 1 to {width}. "
            "If it holds their names, pass --header."
        )
    return None, line if start else 1


def has_row_names(header: Record, head: list[Record]) -> bool:
    """Whether each row begins with a name that the header omits, as in R's write.table."""
    rows = [record.cells for record in head if record.line > header.line]
    if not rows or _usual(map(len, rows)) != len(header.cells) + 1:
        return False
    return len({row[0] for row in rows}) == len(rows) and any(row[-1] for row in rows)


def names_expected(record: Record, expected: Sequence[str]) -> bool:
    # A number or two could be in any row of data.
    telling = len(expected) > 2 or not all(map(is_value, expected))
    return telling and set(map(plain, expected)) <= set(map(plain, record.cells))


def _is_title(record: Record, width: int, filled: int, expected: Sequence[str]) -> bool:
    if 1 < record.filled <= width + 1 and names_expected(record, expected):
        return False
    return len(record.cells) < width or 2 * record.filled <= filled or _is_remark(record, width)


def _is_remark(record: Record, width: int) -> bool:
    first, count = record.cells[0], len(record.cells)
    if first.startswith("|") or (first.startswith(COMMENTS) and count != width):
        return True
    # A spreadsheet pads a title to the table's width.
    alone = record.filled == 1 and (count < width or width > 2)
    return alone and not is_value(first) and not is_empty(first)


def _is_header(records: list[Record], source: str, expected: Sequence[str]) -> bool:
    first, width = records[0], len(records[0].cells)
    # pandas numbers unnamed columns from 0, and leaves its index without a name.
    counting = [str(place) for place in range(width)]
    numbered = width > 2 and first.cells in (counting, ["", *counting[:-1]])
    if numbered or names_expected(first, expected):
        return True
    rows = [record.cells for record in records if len(record.cells) == width]
    # A line that only repeats the categories below it is one of their rows.
    columns = zip(*rows, strict=True)
    repeats = all(is_value(top) or is_empty(top) or top in rest for top, *rest in columns)
    return not repeats and sniff_header(rows, source)
