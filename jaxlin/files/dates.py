"""Dates, months and times of day as people and spreadsheets spell them, in Unix seconds."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

# A time without a date falls on this day, as it does in strptime.
MIDNIGHT = datetime(1900, 1, 1, tzinfo=UTC).timestamp()

_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WHOLE_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_YEAR, _MONTH = r"(?:1[6-9]|20)\d\d", r"(?:0?[1-9]|1[0-2])"
DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}|\d{{4}}年\d\d?月\d\d?日"
    rf"|\d\d?[- ]{_NAME}[- ]\d{{2,4}}|{_NAME} \d\d?,? \d{{4}})(?:[T ]\d.*)?"
    rf"|{_YEAR}(?:[-/M]{_MONTH}|年{_MONTH}月|[- ]{_WHOLE_NAME}|[- ]?Q[1-4])"
    rf"|(?:{_MONTH}[-/]|Q[1-4][- ]|{_WHOLE_NAME}[- ]){_YEAR}|{_WHOLE_NAME}-\d\d",
    re.IGNORECASE,
)
# Such as the season 2015-16, which shows that 2011-12 beside it is no month.
CODE = re.compile(r"\d{4}[-/]\d\d?")
TIME = re.compile(
    r"(?P<hour>[01]?\d|2[0-4])(?::|\.(?=\d\d\.))(?P<minute>[0-5]\d)"
    r"(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?\s?(?P<half>[ap]m)?",
    re.IGNORECASE,
)

_QUARTER = re.compile(r"[- ]?Q([1-4])[- ]?", re.IGNORECASE)
_ORDERS = ("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y")
_DAYS = [
    *(mark.join(order) for mark in "/.-" for order in _ORDERS),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%Y年%m月%d日"),
]
_TIMES = "", " %H:%M", " %H:%M:%S", " %H.%M.%S", " %I:%M %p", " %I:%M:%S %p"
_MONTHS = [
    *(f"%Y{mark}{month}" for mark in "-/ " for month in ("%m", "%b", "%B")),
    *(f"{month}{mark}%Y" for mark in "-/ " for month in ("%m", "%b", "%B")),
    *("%YM%m", "%Y年%m月", "%b-%y", "%B-%y"),
]
_PATTERNS = [*(day + time for day in _DAYS for time in _TIMES), *_MONTHS]


def readings(cells: Collection[str], pattern: str | None) -> list[dict[str, float]]:
    """Every different way in which one spelling reads all of `cells`."""
    for certain in (pattern, None) if pattern else (None,):
        if found := _reading(cells, certain):
            return found
    if all(map(TIME.fullmatch, cells)):
        # 06.01.15 is a day as well.
        days = _reading(cells, "%d.%m.%y") or _reading(cells, "%m.%d.%y")
        return [{cell: _time(cell) for cell in cells}, *days]
    found = []
    # A pattern that was given is for the days; months need none.
    for candidate in _MONTHS if pattern else _PATTERNS:
        found += [reading for reading in _reading(cells, candidate) if reading not in found]
    return found


def _reading(cells: Collection[str], pattern: str | None) -> list[dict[str, float]]:
    with suppress(ValueError, re.error):
        return [{cell: _date(cell, pattern) for cell in cells}]
    return []


def _date(cell: str, pattern: str | None) -> float:
    """By a strptime pattern, or by ISO 8601 for None. Without a zone, UTC."""
    if pattern in _MONTHS:
        cell = _QUARTER.sub(lambda quarter: f"-{3 * int(quarter[1]) - 2}-", cell).strip("-")
    time = datetime.fromisoformat(cell) if pattern is None else datetime.strptime(cell, pattern)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _time(cell: str) -> float:
    match = TIME.fullmatch(cell)
    assert match is not None
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    return MIDNIGHT + 3600 * hour + 60 * int(match["minute"]) + float(match["second"] or 0)
