"""Tables whose cells are parted by spaces, which DuckDB's sniffer never considers."""

from collections.abc import Sequence
from contextlib import suppress

from jaxlin.files import dates
from jaxlin.files.cells import is_number
from jaxlin.files.errors import InputError
from jaxlin.files.header import names_expected, usual_width
from jaxlin.files.records import Record, split
from jaxlin.files.sniffing import Syntax


def is_spaced(lines: Sequence[str], sniffed: Syntax, expected: Sequence[str]) -> bool:
    records = _records(lines, sniffed)
    single = not records or usual_width(records) == 1
    if not single and sniffed.separator != "\t":
        return False
    spaced = _records(lines, sniffed._replace(separator=" "))
    if not records or not spaced or (width := usual_width(spaced)) == 1:
        return False
    if single:
        # One column can hold spaces too, as in "New York" or "2020-01-01 10:00".
        cell = records[0 if len(spaced[0].cells) == width else -1].cells[0]
        named = any(names_expected(record, expected) for record in records)
        return not (named or is_number(cell) or dates.readings([cell], None))
    # Tabs beside spaces: the tabs alone leave rows ragged, or several numbers in one cell.
    ragged = len({len(record.cells) for record in records[1:]}) > 1
    crowded = any(
        len(parts := cell.split()) > 1 and all(map(is_number, parts)) and not is_number(cell)
        for cell in records[-1].cells
    )
    return (ragged or crowded) and all(len(record.cells) == width for record in spaced)


def _records(lines: Sequence[str], syntax: Syntax) -> list[Record]:
    """Those before the first fault, which is for the reading of the whole file to report."""
    records: list[Record] = []
    with suppress(InputError):
        records.extend(record for record in split(lines, syntax, "") if any(record.cells))
    return records
