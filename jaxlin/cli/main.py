"""Parse the command line, run the command, and turn failures into one-line messages."""

import argparse
import gc
import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import jax

import jaxlin
from jaxlin.cli import report
from jaxlin.cli.dataset import prepare
from jaxlin.cli.holdout import read_test
from jaxlin.cli.output import check_output, write_output
from jaxlin.cli.predict import Request, predict
from jaxlin.cli.roles import named_roles
from jaxlin.cli.settings import DIALECT, OPTIONS, Settings, add_options, gather
from jaxlin.cli.sweep import run_sweep
from jaxlin.files.errors import InputError, log
from jaxlin.files.reading import read

BAD_INPUT = 2
INTERRUPTED = 130
# XLA gives a failed allocation either wording.
OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        # The process is ours. Scanning JAX's modules for garbage would be a fifth of a short run.
        gc.freeze()
    given = vars(_parser().parse_args(arguments))
    command = _sweep if given.pop("command") == "sweep" else _predict
    handler, level = logging.StreamHandler(sys.stderr), log.level
    handler.setFormatter(_Messages())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        command(given)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all it wants, as with `| head`. Keep Python's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        log.error(error)
        return BAD_INPUT
    except OSError as error:
        log.error(f"{error.filename}: {error.strerror}." if error.filename else error)
        return BAD_INPUT
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        log.error("Out of memory. Use fewer rows, columns or strengths.")
        return BAD_INPUT
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return INTERRUPTED
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0


class _Messages(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "note" if record.levelno == logging.INFO else record.levelname.lower()
        return f"jaxlin: {level}: {record.getMessage()}"


def _sweep(given: dict[str, Any]) -> None:
    settings = gather(given.pop("source"), given)
    check_output(settings)
    # A target such as "3" must not pass for a column that an svmlight file has to have.
    named = settings.target, *named_roles(settings).values()
    expected = [name for name in named if name and not name.isdecimal()]
    dataset = prepare(read(settings.data, settings.dialect, expected), settings)
    test = None if settings.test is None else read_test(settings.test, dataset, settings)
    sweep = run_sweep(dataset, settings, test)
    files = write_output(sweep)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(report.table(sweep))
    print(f"Wrote to {settings.out}: {', '.join(files)}")


def _predict(given: dict[str, Any]) -> None:
    dialect = Settings(**{name: given[name] for name in DIALECT if name in given}).dialect
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    request = Request(**{name: given[name] for name in Request._fields if name in given})
    predict(request, dialect, sys.stdout)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxlin", description="Linear models on data files.")
    parser.add_argument("--version", action="version", version=f"jaxlin {jaxlin.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    text = "Cross-validate a grid of strengths, and save the best model, the results and plots."
    sweep = commands.add_parser("sweep", help=text, description=text, allow_abbrev=False)
    sweep.add_argument(
        "source",
        nargs="?",
        metavar="DATA",
        help="a CSV, TSV, svmlight or npz file, or a TOML config (default: the digits example)",
    )
    add_options(sweep, [name for name in OPTIONS if name != "data"])

    text = "Print a saved model's predictions as CSV. Columns are matched by name."
    apply = commands.add_parser("predict", help=text, description=text, allow_abbrev=False)
    apply.add_argument("model", metavar="MODEL", help="the model.npz of a sweep")
    apply.add_argument("data", metavar="DATA", help="a CSV, TSV, svmlight or npz file")
    apply.add_argument("--scores", action="store_true", help="also print a classifier's scores")
    text = "also print a logistic model's probability of each class"
    apply.add_argument("--probabilities", action="store_true", help=text)
    copied = {**OPTIONS["keep"], "help": "columns to copy to the output as text, such as an id"}
    apply.add_argument("--keep", default=argparse.SUPPRESS, **copied)
    add_options(apply, ["missing", *DIALECT])
    return parser
