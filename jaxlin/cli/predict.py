"""`jaxlin predict`: a saved model's answers for a data file, one line a row."""

from typing import TextIO

import numpy as np

from jaxlin import Predictor, load
from jaxlin.cli.dataset import read_rows
from jaxlin.files.categories import unseen_message
from jaxlin.files.errors import InputError, log
from jaxlin.files.predictor import Rows
from jaxlin.files.reading import read
from jaxlin.files.spreadsheet import write_csv
from jaxlin.files.table import Dialect

# Rows are encoded in blocks of about this many entries, however wide the one-hot columns are.
BLOCK = 2**22


def predict(
    model: str, data: str, dialect: Dialect, missing: str | None, scores: bool, out: TextIO
) -> None:
    predictor = load(model)
    if not isinstance(predictor, Predictor):
        raise InputError(
            f"{model} holds a {type(predictor).__name__}, which has no column names or labels. "
            "Pass the model.npz of a sweep, or use `jaxlin.load` in Python."
        )
    encoding, classes = predictor.encoding, predictor.classes
    if scores and classes is None:
        raise InputError("--scores is for the SVM; a ridge model's score is its prediction.")
    texts = list(encoding.categories)
    table = read(data, dialect, [*encoding.numbers, *texts], keep_blank=True)
    rows, usable = read_rows(
        table, encoding.numbers, encoding.dates, texts, missing or predictor.missing
    )
    for name, cells in rows.texts.items():
        if message := unseen_message(name, cells, encoding.categories[name]):
            log.warning(message)
    if not usable.all():
        log.info(f"{(~usable).sum():,} rows have empty cells, and get an empty prediction.")
    step = max(1, BLOCK // predictor.model.w.shape[-1])
    blocks = (slice(start, start + step) for start in range(0, table.size, step))
    values = np.concatenate([predictor.scores(_part(rows, block)) for block in blocks])
    header, columns = ["prediction"], [predictor.decide(values).tolist()]
    if scores and classes is not None:
        header += ["score"] if values.ndim == 1 else [f"score {name}" for name in classes]
        columns += values.reshape(table.size, -1).T.tolist()
    lines = zip(usable, *columns, strict=True)
    write_csv(out, [header, *(line if good else [""] * len(header) for good, *line in lines)])


def _part(rows: Rows, block: slice) -> Rows:
    return Rows(rows.numbers[block], {name: cells[block] for name, cells in rows.texts.items()})
