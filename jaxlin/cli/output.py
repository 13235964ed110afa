"""The output folder: all of a sweep's files arrive together, or none does."""

import json
import os
from pathlib import Path

from jaxlin import save
from jaxlin.cli import report
from jaxlin.cli.settings import Settings
from jaxlin.cli.sweep import Sweep
from jaxlin.files.atomic import staged
from jaxlin.files.errors import InputError, optional
from jaxlin.files.spreadsheet import write_csv

FILES = "model.npz", "results.csv", "results.json"
PLOTS = "scores.png", "coefficients.png", "boundary.png"


def check_output(settings: Settings) -> None:
    """Refuse now what would fail, or destroy something, after the work is done."""
    folder = Path(settings.out)
    if settings.plots:
        optional("matplotlib", "plot", "Plotting (skip it with --no-plots)")
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not a folder that can be written; pass another --out.")
    ours = _earlier_files(folder)
    for name in FILES + PLOTS:
        path = folder / name
        if path.exists() and (name not in ours or path.resolve() == Path(settings.data).resolve()):
            raise InputError(
                f"{path} would be overwritten, and is not just an earlier sweep's result. "
                "Move it, or pass another --out."
            )


def write_output(sweep: Sweep) -> list[str]:
    folder = Path(sweep.settings.out)
    folder.mkdir(parents=True, exist_ok=True)
    earlier, files = _earlier_files(folder), list(FILES)
    with staged(folder) as stage:
        save(stage / "model.npz", sweep.predictor)
        records = report.records(sweep)
        with open(stage / "results.csv", "w", encoding="utf-8", newline="") as file:
            write_csv(file, [records[0].keys(), *(record.values() for record in records)])
        if sweep.settings.plots:
            from jaxlin.cli.figures import draw  # matplotlib is optional

            files += draw(sweep, stage)
        text = json.dumps(report.summary(sweep, files), indent=2, allow_nan=False)
        (stage / "results.json").write_text(text + "\n", encoding="utf-8")
    # An earlier run's plot would pass for this one's.
    for name in earlier.difference(files):
        (folder / name).unlink(missing_ok=True)
    return files


def _earlier_files(folder: Path) -> set[str]:
    try:
        summary = json.loads((folder / "results.json").read_bytes())
        return set(summary["files"]) & {*FILES, *PLOTS} if summary["versions"]["jaxlin"] else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()
