"""Ask DuckDB for the separator, the quotes and the header of delimited text.

Its sniffer is all that is used: its reader takes the rows above a long one for a preamble, and
cannot say which line a cell came from.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from jaxlin.files import duck
from jaxlin.files.cells import is_empty, is_number, is_value

# This many rows stand for the file.
SAMPLE = 200
# The sniffer's time grows with the width, so it gets fewer lines of a wide table, and cut ones.
MAX_CHARACTERS = 2**17
MAX_LINE = 2**15
MAX_HEADER_COLUMNS = 200
COMMENTS = "#", "|", "%"
# The sniffer's other separators, its quotes and its escape.
RIVALS = re.compile(r"""[;|\t"'\\]""")
BESIDE_A_SEPARATOR = re.compile(r"^[^;|\t\n]+(?=[;|\t])|(?<=[;|\t])[^;|\t\n]+", re.MULTILINE)


class Syntax(NamedTuple):
    separator: str | None
    """None where each line is one cell. A space stands for any run of spaces and tabs."""
    quote: str | None = '"'
    escape: str | None = None


def sniff_syntax(lines: Sequence[str], source: str) -> Syntax:
    sample = _sample(lines)
    commas = {line.count(",") for line in sample.splitlines()}
    if len(commas) == 1 and 0 not in commas and not RIVALS.search(sample):
        # There is nothing to choose between, and starting DuckDB takes a tenth of a short run.
        return Syntax(",")
    if any(other in sample for other in ";|\t"):
        # It would split 1,5;2,5 at the commas.
        sample = BESIDE_A_SEPARATOR.sub(lambda m: "0" if is_number(m[0].strip()) else m[0], sample)
    with duck.opened(lambda path: path.write_bytes(sample.encode()), source) as (connection, file):
        # First as a clean table, then as one with titles or faults.
        for options in ("skip = 0", "null_padding = true"):
            with suppress(duck.failure()):
                ((separator, quote, escape, width),) = connection.execute(
                    "SELECT Delimiter, Quote, Escape, len(Columns) "
                    f"FROM sniff_csv({file}, comment = '', all_varchar = true, {options})"
                ).fetchall()
                if width > 1:
                    quote = "'" if quote == "'" and '"' not in sample else '"'
                    escaped = escape == "\\" and escape + quote in sample
                    return Syntax(separator, quote, escape if escaped else None)
    return Syntax(None)


def _sample(lines: Sequence[str]) -> str:
    def closed(text: str) -> str:
        """A cut may fall inside a quoted cell."""
        return text + '"' * (text.replace('\\"', "").count('"') % 2) + "\n"

    sample = ""
    start = next((n for n, line in enumerate(lines) if not line.startswith(COMMENTS)), 0)
    for count, line in enumerate(filter(str.strip, lines[start:])):
        if count == SAMPLE or (count >= 5 and len(sample) > MAX_CHARACTERS):
            return closed(sample[:-1])
        sample += closed(line[:MAX_LINE]) if len(line) > MAX_LINE else line + "\n"
    return sample


def sniff_header(rows: Sequence[Sequence[str]], source: str) -> bool:
    """Whether the first row's types set it apart. It is true of any table that is all text."""
    # DuckDB knows nothing of 1,5 or $2 or ?, so it gets each cell's type alone.
    sample = "".join(",".join(map(_stand_in, row[:MAX_HEADER_COLUMNS])) + "\n" for row in rows)
    with duck.opened(lambda path: path.write_bytes(sample.encode()), source) as (connection, file):
        query = f"SELECT HasHeader FROM sniff_csv({file}, delim = ',', skip = 0)"
        return bool(connection.execute(query).fetchall()[0][0])


def _stand_in(cell: str) -> str:
    return "" if is_empty(cell) else "2.5" if is_value(cell) else "text"
