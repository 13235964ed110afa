"""Open a data file in whichever format it has."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxlin.files import limits, matrices, svmlight
from jaxlin.files.delimited import read_delimited
from jaxlin.files.errors import InputError, decoded
from jaxlin.files.parquet import read_parquet
from jaxlin.files.table import Dialect, Table

DIGITS = "digits"
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".npz": "npz",
    ".svm": "svmlight",
    ".libsvm": "svmlight",
    ".parquet": "parquet",
    ".pq": "parquet",
}
UNREAD = ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npy", ".zip"


def read(
    source: str, dialect: Dialect, expected: Sequence[str] = (), *, keep_blank: bool = False
) -> Table:
    """`expected` holds the names of columns that the caller will ask for.

    `keep_blank` keeps the records that are only separators, so that later rows do not shift.
    """
    path = Path(source)
    if source == DIGITS and not path.is_file():
        return matrices.read_digits()
    opener = OPENERS.get(path.suffix.lower())
    suffix = Path(path.stem if opener else path.name).suffix.lower()
    form = dialect.format or FORMATS.get(suffix)
    if form is None and suffix in UNREAD:
        raise InputError(
            f"{source}: jaxlin does not read {suffix} files; save the data as CSV or Parquet."
        )
    if form == "npz":
        return matrices.read_npz(path, dialect.encoding)
    if form == "parquet":
        return read_parquet(path, dialect)
    content = _content(path, opener).removeprefix(codecs.BOM_UTF8)
    if form == "svmlight" or (form is None and svmlight.is_svmlight(content)):
        return svmlight.read_svmlight(content, source, expected)
    text = decoded(content, dialect.encoding, source)
    return read_delimited(text, source, dialect, expected, keep_blank)


def _content(path: Path, opener: Any) -> bytes:
    too_large = InputError(
        f"{path} holds more than the limit of {limits.MAX_BYTES / 2**20:g} MiB of text. "
        "Use fewer rows, or save X and y in an npz file."
    )
    if path.stat().st_size > limits.MAX_BYTES:
        raise too_large
    with (opener or open)(path, "rb") as file:
        try:
            content = file.read(limits.MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
    if len(content) > limits.MAX_BYTES:
        raise too_large
    return content
