"""Columns that only number the rows. In a sorted file they give the target away."""

import re

import numpy as np

from jaxlin.files.table import Table

# What pandas, R, readr, Arrow and Spark call an index that had no name.
INDEX = re.compile(r"unnamed: ?\d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__|_c0|row\.?names", re.I)
ID = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|rowid|编号|序号)|.*[a-z]I[dD]")
# These can name a quantity too.
COUNTER = re.compile(
    r"(row|record|line|serial|s|sr|sl)?[\W_]*(index|idx|no|nr|num|number|#|n°|№)\.?"
    r"|row|obs|instant|level_0",
    re.I,
)
# Fewer values than this differ by chance.
MIN_ROWS = 3


def is_row_number(table: Table, name: str) -> bool:
    """Whether both the column's name and its values say so."""
    is_index = name in table.unnamed or INDEX.fullmatch(name) is not None
    if table.size < MIN_ROWS or not (is_index or ID.fullmatch(name) or COUNTER.fullmatch(name)):
        return False
    cells = table.text(name)
    distinct = len(set(cells)) == len(cells)
    if not all(re.fullmatch(r"\d{1,18}(\.0+)?", cell) for cell in cells):
        return is_index and distinct and table.kind(name) == "text"
    values = np.array([int(cell.partition(".")[0]) for cell in cells])
    if is_index:
        # An index starts again where frames were joined.
        return distinct or bool(np.mean(np.diff(values) == 1) > 0.8)
    return distinct and (ID.fullmatch(name) is not None or bool(np.ptp(values) < 2 * len(values)))
