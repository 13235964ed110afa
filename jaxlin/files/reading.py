"""Open a data file in whichever format it has."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxlin.files import limits, matrices
from jaxlin.files.delimited import DelimitedTable
from jaxlin.files.errors import InputError
from jaxlin.files.table import Dialect, Table

DIGITS = "digits"
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
FORMATS = {".csv": "csv", ".tsv": "csv", ".npz": "npz", ".svm": "svmlight", ".libsvm": "svmlight"}
UNREAD = ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".npy", ".zip"
SVMLIGHT_ROW = re.compile(rb"^[-+.\deE]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+.\deE]+(\s|$)", re.MULTILINE)


def read(source: str, dialect: Dialect, expected: Sequence[str] = ()) -> Table:
    """`expected` holds the names of columns that the caller will ask for."""
    path = Path(source)
    if source == DIGITS and not path.is_file():
        return matrices.read_digits()
    opener = OPENERS.get(path.suffix.lower())
    suffix = Path(path.stem if opener else path.name).suffix.lower()
    form = dialect.format or FORMATS.get(suffix)
    if form is None and suffix in UNREAD:
        raise InputError(f"{source}: jaxlin does not read {suffix} files; save the data as CSV.")
    if form == "npz":
        return matrices.read_npz(path)
    content = _content(path, opener)
    if form == "svmlight" or (form is None and SVMLIGHT_ROW.search(content[: 2**16])):
        return matrices.read_svmlight(content.removeprefix(codecs.BOM_UTF8), source, expected)
    try:
        text = content.decode(dialect.encoding)
    except LookupError as error:
        raise InputError(f"--encoding {dialect.encoding} is not a known encoding.") from error
    except UnicodeError as error:
        raise InputError(
            f"{source} is in another encoding ({error}). Name it, such as --encoding cp1252, "
            "--encoding gbk or --encoding utf-16."
        ) from error
    return DelimitedTable(text, source, dialect, expected)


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
