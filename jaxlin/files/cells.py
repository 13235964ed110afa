"""Numbers and empty cells as people and spreadsheets spell them."""

import re
import unicodedata
from typing import Any

import numpy as np

from jaxlin.files.dates import DATE, TIME

# In a column of text only "" is empty: "NA" may be Namibia, and "?" is a category like another.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"})
# Among labels, these may well be classes.
EMPTY = MISSING | {"none", "-", "–", "—", "."}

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


def is_empty(cell: str) -> bool:
    return cell.lower() in EMPTY


def number(cell: str, decimal: str) -> float | None:
    """The value of a cell whose decimal mark is `decimal`, or None if it has none."""
    if cell[:1] == "(" and cell[-1:] == ")":
        cell = f"-{cell[1:-1]}"
    elif cell[-1:] == "-":
        cell = f"-{cell[:-1]}"
    match = _NUMBER[decimal].fullmatch(cell.translate(_NARROW))
    if match is None:
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
    value = float(digits + match["power"]) / (100 if match["percent"] else 1)
    return -value if "-" in (match["sign"], match["inner"]) else value


def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_value(cell: str) -> bool:
    return is_number(cell) or bool(DATE.fullmatch(cell) or TIME.fullmatch(cell))


def spelt(value: Any) -> str:
    """A Python or NumPy value as a cell, with "" for None, NaN and pandas' NA and NaT."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    if isinstance(value, bytes | bytearray):
        return spelt(value.decode(errors="backslashreplace"))
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None or str(value) in ("<NA>", "NaT") else str(value).strip()
