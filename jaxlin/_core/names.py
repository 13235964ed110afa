"""The names of a pandas, polars or Arrow frame's columns, read without importing any of them."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

Names = tuple[Hashable, ...]

# A message lists up to this many names.
LISTED = 20


def column_names(frame: Any) -> Names | None:
    # An Arrow table's `columns` are the data.
    names = getattr(frame, "column_names" if hasattr(frame, "num_columns") else "columns", None)
    return None if names is None else tuple(names)


def target_names(y: Any) -> Names | None:
    if len(getattr(y, "shape", ())) != 1:
        return column_names(y)
    name = getattr(y, "name", None)
    return None if name is None or name == "" else (name,)


def listed(names: list[str]) -> str:
    more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
    return ", ".join(names[:LISTED]) + more


def by_name(name: str, frame: Any, wanted: Names | None) -> Any:
    """The `wanted` columns of a frame, or of a pandas row. Anything else is left as it is."""
    is_row = hasattr(frame, "iloc") and frame.ndim == 1
    found = tuple(frame.index) if is_row else column_names(frame)
    if wanted is None or found is None or found == wanted:
        return frame
    counts, asked = Counter(found), Counter(wanted)
    remedy = "Pass the fitted columns, or an array of them in their order."
    if missing := [repr(column) for column in asked if column not in counts]:
        raise ValueError(f"{name} lacks the columns {listed(missing)}. {remedy}")
    if repeated := [repr(column) for column in asked if counts[column] + asked[column] > 2]:
        raise ValueError(f"{name} cannot be matched, as {listed(repeated)} repeats. {remedy}")
    places = {column: place for place, column in enumerate(found)}
    order = [places[column] for column in wanted]
    if hasattr(frame, "iloc"):
        return frame.iloc[order] if is_row else frame.iloc[:, order]
    return frame.select(order) if hasattr(frame, "num_columns") else frame[:, order]
