"""The output folder: all of a sweep's files arrive together, or none does."""

import hashlib
import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from jaxlin import save
from jaxlin.cli import coefficients, report
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.settings import Settings
from jaxlin.cli.sweep import Sweep
from jaxlin.files.atomic import staged
from jaxlin.files.errors import InputError, log, optional
from jaxlin.files.spreadsheet import write_csv

FILES = "model.npz", "results.csv", "results.json", "coefficients.csv"
PLOTS = tuple(
    f"{name}.png"
    for name in ("scores", "coefficients", "boundary", "history", "confusion", "residuals")
)


def check_output(settings: Settings) -> None:
    """Refuse now what would fail, or destroy something, after the work is done."""
    folder = Path(settings.out)
    if settings.plots:
        optional("matplotlib", "plot", "Plotting (skip it with --no-plots)")
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not a folder that can be written; pass another --out.")
    ours, _ = _earlier_sweep(folder)
    inputs = {Path(source).resolve() for source in (settings.data, settings.test) if source}
    for name in FILES + PLOTS:
        path = folder / name
        if path.exists() and (name not in ours or path.resolve() in inputs):
            raise InputError(
                f"{path} would be overwritten, and is not just an earlier sweep's result. "
                "Move it, or pass another --out."
            )


def write_output(sweep: Sweep) -> list[str]:
    folder = Path(sweep.settings.out)
    folder.mkdir(parents=True, exist_ok=True)
    earlier, earlier_problem = _earlier_sweep(folder)
    files, problem = list(FILES), _fingerprint(sweep.dataset)
    with staged(folder) as stage:
        save(stage / "model.npz", sweep.predictor)
        records = report.records(sweep)
        tables: dict[str, Any] = {
            "results.csv": [records[0].keys(), *(record.values() for record in records)],
            "coefficients.csv": coefficients.table(sweep),
        }
        for name, lines in tables.items():
            with open(stage / name, "w", encoding="utf-8", newline="") as file:
                write_csv(file, lines)
        if sweep.settings.plots:
            from jaxlin.cli.figures import draw  # matplotlib is optional

            files += draw(sweep, stage)
        summary = report.summary(sweep, files) | {"fingerprint": problem}
        text = json.dumps(summary, indent=2, allow_nan=False)
        (stage / "results.json").write_text(text + "\n", encoding="utf-8")
        if earlier and earlier_problem != problem:
            _keep(folder, earlier)
    # An earlier run's plot would pass for this one's.
    for name in earlier.difference(files):
        (folder / name).unlink(missing_ok=True)
    return files


def _earlier_sweep(folder: Path) -> tuple[set[str], str | None]:
    """The files that a sweep wrote here, and the fingerprint of its problem."""
    try:
        summary = json.loads((folder / "results.json").read_bytes())
        if summary["versions"]["jaxlin"]:
            return set(summary["files"]) & {*FILES, *PLOTS}, summary.get("fingerprint")
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return set(), None


def _keep(folder: Path, names: set[str]) -> None:
    """Copy, so that the folder holds a whole sweep wherever this is interrupted."""
    places = (folder / f"earlier-{number}" for number in itertools.count(1))
    place = next(place for place in places if not os.path.lexists(place))
    place.mkdir()
    with staged(place) as stage:
        for name in names:
            if (folder / name).exists():
                shutil.copy2(folder / name, stage)
    log.info(f"The earlier sweep in {folder} was of other data or labels, and is kept in {place}.")


def _fingerprint(dataset: Dataset) -> str:
    """By content, since a file of the same name may hold other data."""
    numbers, texts = dataset.rows
    names = dataset.target, dataset.classes, dataset.numbers
    digest = hashlib.sha256(json.dumps([names, {n: t.tolist() for n, t in texts.items()}]).encode())
    arrays: Any = [numbers]
    if sparse.issparse(numbers):
        arrays = numbers.data, numbers.indices, numbers.indptr
    weights = [] if dataset.roles.weight is None else [dataset.roles.weight]
    for array in (*arrays, dataset.y, *weights):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
