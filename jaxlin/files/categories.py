"""When two cells name the same category."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import numpy as np

from jaxlin.files.errors import listing, log

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
WHOLE_WITH_POINT = re.compile(r"^(-?\d+)\.0+$")


def spelling(cell: str) -> str:
    """What is left without case, character width, extra spaces and the .0 of a whole number."""
    words = unicodedata.normalize("NFKC", cell).casefold().split()
    return WHOLE_WITH_POINT.sub(r"\1", " ".join(words))


def meaning(cell: str) -> Hashable:
    """What survives a spreadsheet or pandas, which read 01001 as a number and retype dates."""
    text = spelling(cell).strip("'")
    if NUMBER.fullmatch(text):
        return Decimal(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper())
    return text


def merge_spellings(name: str, cells: np.ndarray) -> np.ndarray:
    """The column with each category in its most common spelling."""
    groups: dict[str, list[str]] = {}
    for cell, _ in Counter(cells).most_common():
        groups.setdefault(spelling(cell), []).append(cell)
    merged = [group for group in groups.values() if len(group) > 1]
    if not merged:
        return cells
    more = f", and likewise {len(merged) - 1:,} more" if len(merged) > 1 else ""
    log.warning(
        f"Column {name!r}: took {listing(merged[0])} for one value{more}. "
        "If they differ, pass --no-merge-spellings."
    )
    usual = {cell: group[0] for group in merged for cell in group}
    return np.array([usual.get(cell, cell) for cell in cells], object)


def category_codes(cells: Sequence[str] | np.ndarray, values: Sequence[str]) -> np.ndarray:
    """Each cell's index in `values`, or -1. A spelling counts only where it tells two apart."""
    index = {value: code for code, value in enumerate(values)}
    keys: tuple[Callable[[str], Hashable], ...] = (str.casefold, spelling, meaning)
    distinct = set(cells)
    for key in keys:
        if unknown := distinct.difference(index):
            codes = {key(value): code for code, value in enumerate(values)}
            # 001 could be either of 01 and 1.
            twins = shared_meanings(values) if key is meaning else set()
            index |= {
                cell: codes[k] for cell in unknown if (k := key(cell)) in codes and k not in twins
            }
    return np.array([index.get(cell, -1) for cell in cells], int)


def shared_meanings(values: Sequence[str]) -> set[Hashable]:
    return {key for key, count in Counter(map(meaning, values)).items() if count > 1}


def unseen_message(name: str, cells: np.ndarray, values: Sequence[str]) -> str | None:
    distinct = sorted(set(cells) - {""})
    codes = category_codes(distinct, values)
    if not (unseen := [cell for cell, code in zip(distinct, codes, strict=True) if code < 0]):
        return None
    return (
        f"Column {name!r} has values that the sweep never saw, which add nothing to the score: "
        f"{listing(unseen)}."
    )
