"""svmlight files, through scikit-learn."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlin.files import limits
from jaxlin.files.errors import InputError, listing, log, optional
from jaxlin.files.matrices import MatrixTable

_NUMBER = rb"[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?"
LABELS = re.compile(rb"%s(?:,%s)*" % (_NUMBER, _NUMBER))
PAIR = re.compile(rb"(?:qid|\d+):[^\s:,;]+")
CLOCK = re.compile(rb"\d\d?:[0-5]\d")
# This many bytes show the format.
SAMPLE = 2**16
SPACE_IN_PAIR = re.compile(rb":[ \t]+")
UNLABELLED = re.compile(rb"^[ \t]*\w+:", re.MULTILINE)
LABELLED = re.compile(rb"^[ \t]*[^\s:#]+(?:\s|$)", re.MULTILINE)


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
    content = SPACE_IN_PAIR.sub(b":", content)
    labelled = LABELLED.search(content) is not None
    if not labelled:
        content = UNLABELLED.sub(rb"0 \g<0>", content)
    try:
        X, y = _load(content)
    except OverflowError as error:
        raise limits.too_wide(source, "2**31 or more") from error
    except ValueError as error:
        raise _fault(content, source, error) from error
    if X.shape[1] > limits.MAX_COLUMNS:
        raise limits.too_wide(source, f"{X.shape[1] - 1:,}")
    wanted = [int(name) for name in needed if name.isdecimal() and int(name) < limits.MAX_COLUMNS]
    if wanted and (unseen := np.setdiff1d(X.indices, wanted)).size:
        log.info(f"{source}: ignored features that the model lacks: {listing(map(str, unseen))}.")
    # A file leaves out its zeros, even whole columns of them.
    X.resize(X.shape[0], max(X.shape[1], max(wanted, default=0) + 1))
    first = 0 if 0 in wanted or (X.indices == 0).any() else 1
    names = [str(index) for index in range(first, X.shape[1])]
    return MatrixTable(source, X[:, first:], y if labelled else None, names)


def _load(content: bytes) -> Any:
    datasets = optional("sklearn.datasets", "sklearn", "Reading svmlight files")
    return datasets.load_svmlight_file(io.BytesIO(content), zero_based=True)


def _fault(content: bytes, source: str, error: ValueError) -> InputError:
    """scikit-learn's error names no line, so find the first bad one by halving."""
    lines = content.split(b"\n")
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _load(b"\n".join(lines[low:middle]))
            low = middle
        except (ValueError, OverflowError):
            high = middle
    label, place = b"".join(lines[low].split()[:1]), f"{source}, line {low + 1}"
    if b":" in label:
        return InputError(f"{place} has no label, though other lines have; add one.")
    if b"," in label and LABELS.fullmatch(label):
        return InputError(
            f"{place} has several labels, and jaxlin does not fit multilabel data. "
            "Write a file for each label."
        )
    return InputError(
        f"{place} is not in svmlight format: {error}. For a table, pass --format csv."
    )
