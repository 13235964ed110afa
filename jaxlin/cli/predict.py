"""`jaxlin predict`: a saved model's answers for a data file, one line a row."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TextIO

import numpy as np
from scipy import sparse

from jaxlin import Predictor, load
from jaxlin.cli.rows import read_rows, warn_of_unseen
from jaxlin.files.errors import InputError, listing, log
from jaxlin.files.reading import read
from jaxlin.files.spreadsheet import write_csv
from jaxlin.files.table import Dialect

# Rows are encoded in blocks of about this many entries, however wide the one-hot columns are.
BLOCK = 2**22


class Request(NamedTuple):
    model: str
    data: str
    scores: bool
    probabilities: bool
    keep: Sequence[str] = ()
    missing: str | None = None


def predict(request: Request, dialect: Dialect, out: TextIO) -> None:
    predictor = _load(request)
    encoding, classes = predictor.encoding, predictor.classes
    texts = list(encoding.categories)
    table = read(request.data, dialect, [*encoding.numbers, *texts], keep_blank=True)
    kept = {name: table.text(name) for name in map(table.find, request.keep)}
    rows, usable = read_rows(
        table, encoding.numbers, encoding.dates, texts, request.missing or predictor.missing
    )
    warn_of_unseen(rows, encoding.categories)
    if not usable.all():
        log.info(f"{(~usable).sum():,} rows have empty cells, and get an empty prediction.")
    stays_sparse = sparse.issparse(rows.numbers) and encoding.keeps_zeros
    step = table.size if stays_sparse else max(1, BLOCK // predictor.model.w.shape[-1])
    blocks = (slice(start, start + step) for start in range(0, table.size, step))
    values = np.concatenate([predictor.scores(rows.take(block)) for block in blocks])
    header, columns = [*kept, "prediction"], [predictor.decide(values)]
    if request.scores and classes is not None:
        header += ["score"] if values.ndim == 1 else [f"score {name}" for name in classes]
        columns += list(values.reshape(table.size, -1).T)
    if request.probabilities and classes is not None:
        header += [f"probability {name}" for name in classes]
        columns += list(predictor.to_probabilities(values).T)
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise InputError(f"The output has its own column {listing(repeated)}; rename the kept one.")
    answers = (np.where(usable, column.astype(object), "") for column in columns)
    write_csv(out, [header, *zip(*kept.values(), *answers, strict=True)])


def _load(request: Request) -> Predictor:
    predictor = load(request.model)
    if not isinstance(predictor, Predictor):
        raise InputError(
            f"{request.model} holds a {type(predictor).__name__}, which has no column names or "
            "labels. Pass the model.npz of a sweep, or use `jaxlin.load` in Python."
        )
    if request.scores and predictor.classes is None:
        raise InputError("--scores is for classes; a regression's score is its prediction.")
    if request.probabilities:
        predictor.require_probabilities()
    return predictor
