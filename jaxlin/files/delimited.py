"""From the records of a CSV or TSV file to named columns, with no row lost on the way."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence

from jaxlin.files.cells import is_value
from jaxlin.files.columns import TextTable
from jaxlin.files.errors import InputError, listing, log
from jaxlin.files.header import find_header, has_row_names, usual_width
from jaxlin.files.numeric import NumericTable, plain_matrix
from jaxlin.files.records import Record, split
from jaxlin.files.sniffing import SAMPLE, Syntax, sniff_syntax
from jaxlin.files.spaces import is_spaced
from jaxlin.files.table import Dialect, plain

SUMMARIES = {"total", "totals", "grandtotal", "sum", "average"}


def read_delimited(
    text: str, source: str, dialect: Dialect, expected: Sequence[str], keep_blank: bool
) -> TextTable:
    """`expected` holds names that the caller will ask for, which prove a line to be the header."""
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")
    lines = text.rstrip("\n ").split("\n")
    syntax = _syntax(lines, source, dialect, expected)
    records = split(lines, syntax, source, trust_quotes=dialect.quote is not None)
    records, ahead = itertools.tee(records)
    head = list(itertools.islice((record for record in ahead if any(record.cells)), SAMPLE))
    if not head:
        raise InputError(f"{source} is empty.")
    header, first = find_header(head, source, dialect.header, expected)
    titles = header.cells if header else [str(place + 1) for place in range(usual_width(head))]
    names = [title or _unnamed(place, titles) for place, title in enumerate(titles)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has several columns named {listing(repeated)}; rename them.")
    unnamed = {name for name, title in zip(names, titles, strict=True) if not title}
    if syntax.separator == "," and dialect.decimal != ",":
        matrix = plain_matrix(lines[first - 1 :], len(names))
        if matrix is not None:
            return NumericTable(source, names, lines[first - 1 :], matrix, dialect, first, unnamed)
    named_rows = header is not None and has_row_names(header, head)
    if named_rows and syntax.separator == "," and not lines[head[-1].line - 1].startswith('"'):
        named_rows = not _could_be_decimals(head)
    width = len(titles) + named_rows
    body = [record for record in records if first <= record.line <= len(lines)]
    rows = [record for record in body if any(record.cells)]
    _check_rows(rows, width, source)
    if keep_blank:
        # An empty line is a record only where a record has no separator to show.
        blank = (r for r in body if not any(r.cells) and (width == 1 or len(r.cells) > 1))
        rows = sorted([*rows, *(Record(record.line, [""] * width) for record in blank)])
    columns = list(zip(*(row.cells for row in rows), strict=False))[named_rows:width]
    if named_rows:
        log.info(f"{source}: the header is one cell short, so each row's first cell is its name.")
    # Spreadsheets pad a table with columns that have neither a name nor a value.
    kept = {
        name: column
        for name, column in zip(names, columns, strict=True)
        if (header and name not in unnamed) or any(column)
    }
    return TextTable(source, kept, dialect, syntax.separator, [row.line for row in rows], unnamed)


def _syntax(lines: list[str], source: str, dialect: Dialect, expected: Sequence[str]) -> Syntax:
    syntax = Syntax(dialect.separator) if dialect.separator else sniff_syntax(lines, source)
    if dialect.quote is not None:
        syntax = syntax._replace(quote=dialect.quote or None)
    if dialect.separator is None and is_spaced(lines[:SAMPLE], syntax, expected):
        return syntax._replace(separator=" ")
    return syntax


def _could_be_decimals(head: list[Record]) -> bool:
    """Whether the cell too many could come from a bare decimal comma, as in 1,5."""
    names = [record.cells[0] for record in head[1:]]
    counted = len(names) > 2 and names == [str(number + 1) for number in range(len(names))]
    return is_value(names[-1]) and not counted


def _unnamed(place: int, titles: list[str]) -> str:
    return f"Unnamed: {place}" if str(place + 1) in titles else str(place + 1)


def _check_rows(records: list[Record], width: int, source: str) -> None:
    if not records:
        raise InputError(f"{source} has no rows below its header.")
    for line, cells in records:
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{source}, line {line} has {len(cells)} cells, but the table has {width} columns. "
                "Mend or delete the line, or pass --separator."
            )
    line, cells = records[-1]
    label = next(cell for cell in cells if cell)
    closing = plain(label).rstrip(":") in SUMMARIES and len(records) > 2
    if closing and all(label not in record.cells for record in records[:-1]):
        raise InputError(f"{source}, line {line} looks like a {label!r} row, not data; delete it.")
