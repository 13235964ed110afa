"""svmlight files. scikit-learn has a reader, but importing it takes longer than most sweeps."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxlin.files import limits
from jaxlin.files.errors import InputError, listing, log
from jaxlin.files.matrices import MatrixTable

_NUMBER = rb"[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?"
LABELS = re.compile(rb"%s(?:,%s)*" % (_NUMBER, _NUMBER))
PAIR = re.compile(rb"(?:qid|\d+):[^\s:,;]+")
CLOCK = re.compile(rb"\d\d?:[0-5]\d")
# This many bytes show the format.
SAMPLE = 2**16
SPACE_IN_PAIR = re.compile(rb":[ \t]+")
COMMENT = re.compile(rb"#[^\n]*")
_VALUE = rb"[^\s:]++"
ROW = re.compile(
    rb"(?:(?P<label>%s)(?:\s++|$))?(?:qid:%s\s*+)?(?P<pairs>(?:\d++:%s(?:\s++|$))*)"
    % (_VALUE, _VALUE, _VALUE)
)


def is_svmlight(content: bytes) -> bool:
    """Whether an early line is a row of pairs, and not one of times such as "Monday 18:00"."""
    lines = (line.partition(b"#")[0] for line in io.BytesIO(content).readlines(SAMPLE))
    rows = (SPACE_IN_PAIR.sub(b":", line).split() for line in lines)
    telling = (row for row in rows if row[1:] or (row and b":" in row[0]))
    for place, row in enumerate(telling):
        pairs = row if b":" in row[0] else row[1:]
        if all(map(PAIR.fullmatch, pairs)):
            times = all(map(CLOCK.fullmatch, pairs))
            if place == 0 and LABELS.fullmatch(row[0]):
                return True
            if not times and (len(pairs) > 1 or (place == 0 and pairs == row)):
                return True
    return False


def read_svmlight(content: bytes, source: str, needed: Sequence[str]) -> MatrixTable:
    """Columns are named by the file's own indices, so 0- or 1-based is never guessed."""
    # LIBSVM allows a space after the colon.
    lines = SPACE_IN_PAIR.sub(b":", COMMENT.sub(b"", content)).split(b"\n")
    X, y = _matrix(lines, source)
    wanted = [int(name) for name in needed if name.isdecimal() and int(name) < limits.MAX_COLUMNS]
    if wanted and (unseen := np.setdiff1d(np.flatnonzero(np.bincount(X.indices)), wanted)).size:
        log.info(f"{source}: ignored features that the model lacks: {listing(map(str, unseen))}.")
    # A file leaves out its zeros, even whole columns of them.
    X.resize(X.shape[0], max(X.shape[1], max(wanted, default=0) + 1))
    first = 0 if 0 in wanted or (X.indices == 0).any() else 1
    names = [str(index) for index in range(first, X.shape[1])]
    return MatrixTable(source, X[:, first:], y, names)


def _matrix(lines: list[bytes], source: str) -> tuple[Any, np.ndarray | None]:
    places = [place for place, line in enumerate(lines) if line.strip()]
    labels, rows = [], [np.empty(0)]
    for place in places:
        try:
            label, numbers = _row(lines[place].strip())
        except ValueError as error:
            raise _fault(f"{source}, line {place + 1}", lines[place]) from error
        labels.append(label)
        rows.append(numbers)
    if None in labels and len(set(labels)) > 1:
        line = places[labels.index(None)] + 1
        raise InputError(f"{source}, line {line} has no label, though other lines have; add one.")
    indices, values = np.concatenate(rows).reshape(-1, 2).T
    if (last := indices.max(initial=0)) >= limits.MAX_COLUMNS:
        raise limits.too_wide(source, f"{last:,.0f}")
    ends = np.cumsum(list(map(len, rows)), dtype=np.int32) // 2
    X = sparse.csr_array(
        (values.copy(), indices.astype(np.int32), ends.copy()), (len(places), int(last) + 1)
    )
    X.sum_duplicates()  # This sorts the indices too.
    if X.nnz < len(values):
        line = places[np.argmax(X.indptr != ends) - 1] + 1
        raise InputError(f"{source}, line {line} gives one feature twice; keep one of its values.")
    return X, None if None in labels else np.array(labels)


def _row(line: bytes) -> tuple[float | None, np.ndarray]:
    """The label, and the indices and values in turn."""
    if (match := ROW.fullmatch(line)) is None:
        raise ValueError(line)
    numbers = np.array(match["pairs"].replace(b":", b" ").split(), float)
    return float(match["label"]) if match["label"] else None, numbers


def _fault(place: str, line: bytes) -> InputError:
    label = line.split()[0]
    if b"," in label and LABELS.fullmatch(label):
        return InputError(
            f"{place} has several labels, and jaxlin does not fit multilabel data. "
            "Write a file for each label."
        )
    return InputError(
        f"{place} is not in svmlight format, which is a number and then pairs such as 3:0.5. "
        "For a table, pass --format csv."
    )
