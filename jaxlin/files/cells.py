"""Numbers and dates as people and spreadsheets spell them."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

# In a column of text only "" is empty: "NA" may be Namibia, and "?" is a category like another.
EMPTY = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "–", "—", "."})

_NARROW = str.maketrans("０１２３４５６７８９．，＋－−％", "0123456789.,+--%")
_CURRENCY = r"\s?[$€£¥₹]?\s?"
_NUMBER = {
    mark: re.compile(
        rf"(?P<sign>[-+]?){_CURRENCY}(?P<inner>-?)"
        rf"(?P<digits>(?:[1-9]\d{{0,2}}(?:[{group}\s'’]\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d*)?)(?P<power>(?:[eE][-+]?\d+)?){_CURRENCY}(?P<percent>%?)"
    )
    for mark, group in (".,", ",.")
}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ]\d.*)?",
    re.IGNORECASE,
)
_DAYS = [
    *(
        mark.join(order)
        for mark in "/.-"
        for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
]
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"


def is_empty(cell: str) -> bool:
    return cell.lower() in EMPTY


def number(cell: str, decimal: str) -> float | None:
    """The value of a cell whose decimal mark is `decimal`, or None if it has none."""
    if cell[:1] == "(" and cell[-1:] == ")":
        cell = f"-{cell[1:-1]}"
    match = _NUMBER[decimal].fullmatch(cell.translate(_NARROW))
    if match is None:
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
    value = float(digits + match["power"]) / (100 if match["percent"] else 1)
    return -value if "-" in (match["sign"], match["inner"]) else value


def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_value(cell: str) -> bool:
    return is_number(cell) or DATE.fullmatch(cell) is not None


def date(cell: str, pattern: str | None) -> float:
    """Unix time by a strptime pattern, or by ISO 8601 for None. Without a zone, UTC."""
    time = datetime.fromisoformat(cell) if pattern is None else datetime.strptime(cell, pattern)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def date_readings(cells: Collection[str], pattern: str | None) -> list[dict[str, float]]:
    """Every different way in which one pattern reads all of `cells`."""
    patterns = [pattern] if pattern else [None, *(day + time for day in _DAYS for time in _TIMES)]
    readings: list[dict[str, float]] = []
    for candidate in [*patterns, None] if pattern else patterns:
        with suppress(ValueError, re.error):
            reading = {cell: date(cell, candidate) for cell in cells}
            if pattern or candidate is None:
                return [reading]
            if reading not in readings:
                readings.append(reading)
    return readings
