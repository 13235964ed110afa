"""The settings of a sweep, declared once for both the command line and TOML files."""

import argparse
import math
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from jaxlin import Penalty
from jaxlin.files import limits
from jaxlin.files.errors import InputError, suggestion
from jaxlin.files.reading import DIGITS
from jaxlin.files.table import Dialect

MISSING = "error", "drop", "fill"
DIALECT = tuple(part.name for part in fields(Dialect))


def option(kind: type, default: Any, text: str, **details: Any) -> Any:
    return field(default=default, metadata={"type": kind, "help": text, **details})


def column(text: str) -> Any:
    return option(str, None, text, metavar="COLUMN")


def columns(text: str) -> Any:
    return option(str, (), text, nargs="+", action="extend", metavar="COLUMN")


@dataclass(frozen=True)
class Settings:
    data: str = option(str, "", "the data file")
    target: str | None = column("the column to predict")
    model: str = option(str, "svm", "default: svm", choices=("svm", "logistic", "ridge", "svr"))
    test: str | None = option(str, None, "a file to score the chosen model on", metavar="FILE")
    out: str = option(str, "results", "the output folder (default: results)", metavar="DIR")
    plots: bool = option(bool, True, "draw the plots (default: yes)")

    positive: str | None = option(str, None, "fit this class against the rest", metavar="LABEL")
    drop: tuple[str, ...] = columns("columns to leave out")
    keep: tuple[str, ...] = columns(
        "columns to fit although they number, group, time or weigh rows"
    )
    categorical: tuple[str, ...] = columns("columns to one-hot encode although they hold numbers")
    merge_spellings: bool = option(bool, True, "take Lyon and LYON for one value (default: yes)")
    missing: str = option(
        str, "error", "for an empty cell: stop, drop its row, or fill it", choices=MISSING
    )
    standardize: bool | None = option(bool, None, "standardise numbers (default: in tables only)")

    groups: str | None = column("rows with one value here stay in one fold")
    time: str | None = column("each fold trains on earlier rows and scores later ones")
    weight: str | None = column("how much each row counts, in fits and in scores")
    class_weight: str | None = option(
        str, None, "give each class the same total weight in the fits", choices=("balanced",)
    )

    strengths: tuple[float, ...] = option(
        float,
        (),
        "the values of C or alpha; C weighs the mean loss, so it is n times scikit-learn's",
        nargs="+",
        metavar="VALUE",
    )
    grid: tuple[float, ...] = option(
        float, (), "log-spaced strengths", nargs=3, metavar=("LOW", "HIGH", "COUNT")
    )
    folds: int = option(int, 5, "cross-validation folds (default: 5)", metavar="N")
    seed: int = option(int, 0, "shuffles the folds and minibatches (default: 0)", metavar="N")
    scoring: str | None = option(str, None, "the held-out score to maximise", metavar="NAME")
    loss: str | None = option(
        str, None, "the SVM's loss", choices=("hinge", "squared_hinge", "crammer_singer")
    )
    epsilon: float | None = option(float, None, "the error that svr ignores, in the target's units")
    l1_ratio: float = option(float, 0.0, "from 0 (the default) to the lasso's 1", metavar="SHARE")
    intercept: bool = option(bool, True, "fit an unpenalised bias (default: yes)")

    solver: str | None = option(
        str, None, "default: exact, or optax with its options", choices=("exact", "optax", "both")
    )
    tol: float | None = option(float, None, "the relative gap at which a fit has converged")
    optimizer: str | None = option(str, None, "an optax optimizer, such as adam", metavar="NAME")
    learning_rate: float | None = option(float, None, "the optimizer's rate", metavar="RATE")
    steps: int | None = option(int, None, "the most optax steps", metavar="N")
    batch_size: int | None = option(int, None, "rows in an optax minibatch", metavar="N")

    format: str | None = option(
        str, None, "the file's format", choices=("csv", "parquet", "svmlight", "npz")
    )
    encoding: str = option(str, "utf-8-sig", "such as cp1252 or gbk (default: UTF-8)")
    separator: str | None = option(str, None, "one character, or tab", metavar="CHARACTER")
    quote: str | None = option(str, None, "one character, or none", metavar="CHARACTER")
    decimal: str | None = option(str, None, "the decimal mark", choices=(".", ","), metavar="MARK")
    date_format: str | None = option(str, None, "such as %%d/%%m/%%Y", metavar="PATTERN")
    header: bool | None = option(bool, None, "whether a line names the columns")

    @property
    def classifies(self) -> bool:
        return self.model in ("svm", "logistic")

    @property
    def is_joint(self) -> bool:
        """Whether all classes make one problem."""
        return self.loss in ("softmax", "crammer_singer")

    @property
    def penalty(self) -> Penalty | None:
        return Penalty(l1_ratio=self.l1_ratio) if self.l1_ratio else None

    @property
    def dialect(self) -> Dialect:
        separator = "\t" if self.separator in ("tab", r"\t") else self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(f"--separator is {separator!r}; pass one character, or tab.")
        quote = "" if self.quote == "none" else self.quote
        if quote and (len(quote) != 1 or quote.isspace() or quote in (separator or ",;|\\")):
            raise InputError(f"--quote is {quote!r}; pass one character, such as ', or none.")
        given = {name: getattr(self, name) for name in DIALECT}
        return replace(Dialect(**given), separator=separator, quote=quote)


OPTIONS = {part.name: part.metadata for part in fields(Settings)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_options(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        details = dict(OPTIONS[name])
        if details["type"] is bool:
            details = {"help": details["help"], "action": argparse.BooleanOptionalAction}
        parser.add_argument(flag(name), default=argparse.SUPPRESS, **details)


def default_config() -> Path:
    """A wheel carries the checkout's configs/digits.toml inside the package."""
    packaged = Path(__file__).with_name("digits.toml")
    return packaged if packaged.exists() else packaged.parents[2] / "configs" / "digits.toml"


def gather(source: str | None, given: dict[str, Any]) -> Settings:
    """The settings for a data file or a config. Options that were `given` override a config's."""
    if source is not None and not source.lower().endswith(".toml"):
        return _checked(Settings(data=source, **given))
    config = _read_config(default_config() if source is None else Path(source))
    if given.keys() & {"grid", "strengths"}:
        config |= {"grid": (), "strengths": ()}
    return _checked(Settings(**config | given))


def _read_config(path: Path) -> dict[str, Any]:
    try:
        raw = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    config: dict[str, Any] = {}
    for key, value in raw.items():
        name = key.lower().replace("-", "_")
        if name not in OPTIONS:
            near = "strengths" if name in ("c", "alpha") else name
            raise InputError(f"{path} has an unknown key {key!r}. {suggestion(near, OPTIONS)}")
        if "nargs" in OPTIONS[name]:
            parts = value if isinstance(value, list) else [value]
            config[name] = tuple(_typed(path, name, part) for part in parts)
        else:
            config[name] = _typed(path, name, value)
    if "data" not in config:
        raise InputError(f'{path} names no data; add data = "FILE".')
    # So that a config gives the same run from any working directory.
    for name in config.keys() & {"data", "test", "out"}:
        if (name, config[name]) != ("data", DIGITS):
            config[name] = str(path.parent / Path(config[name]).expanduser())
    return config


def _typed(path: Path, name: str, value: Any) -> Any:
    kind, choices = OPTIONS[name]["type"], OPTIONS[name].get("choices")
    if type(value) is not kind and not (type(value) is int and kind in (float, str)):
        wanted = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
        raise InputError(f"{path}: {name} is {value!r}, but must be {wanted[kind]}.")
    if choices and value not in choices:
        raise InputError(f"{path}: {name} is {value!r}. {suggestion(str(value), choices)}")
    return kind(value)


def _checked(settings: Settings) -> Settings:
    def require(holds: bool, name: str, rule: str) -> None:
        if not holds:
            raise InputError(f"{flag(name)} {rule}.")

    most = limits.MAX_STRENGTHS
    require(2 <= settings.folds <= limits.MAX_FOLDS, "folds", f"must be 2 to {limits.MAX_FOLDS}")
    require(0 <= settings.seed < 2**32, "seed", "must be from 0 to 2**32 - 1")
    for name in ("tol", "learning_rate", "steps", "batch_size"):
        value = getattr(settings, name)
        require(value is None or 0 < value < math.inf, name, "must be positive")
    if settings.grid:
        require(not settings.strengths, "grid", "and --strengths both give the grid; pass one")
        require(len(settings.grid) == 3, "grid", "takes three numbers: LOW HIGH COUNT")
        low, high, count = settings.grid
        require(0 < low < high < math.inf, "grid", "needs 0 < LOW < HIGH")
        require(2 <= count <= most and count % 1 == 0, "grid", f"needs a COUNT from 2 to {most}")
    require(len(settings.strengths) <= most, "strengths", f"takes at most {most} values")
    for value in settings.strengths:
        usable = 0 < value < math.inf or (value == 0 and settings.model == "ridge")
        require(usable, "strengths", f"must be positive (or 0 for ridge), not {value:g}")
    require(settings.loss is None or settings.model == "svm", "loss", "is for the SVM")
    for name in ("positive", "class_weight"):
        require(getattr(settings, name) is None or settings.classifies, name, "is for classes")
    if settings.epsilon is not None:
        require(settings.model == "svr", "epsilon", "is for --model svr")
        require(0 <= settings.epsilon < math.inf, "epsilon", "must be 0 or more")
    require(0 <= settings.l1_ratio <= 1, "l1_ratio", "must be from 0 to 1")
    unused = settings.learning_rate and not settings.optimizer
    require(not unused, "learning_rate", "needs --optimizer; the default recipe finds its own")
    for_optax = [name for name in ("optimizer", "steps", "batch_size") if getattr(settings, name)]
    for name in for_optax:
        require(settings.solver != "exact", name, "needs --solver optax or --solver both")
    solver = settings.solver or ("optax" if for_optax else "exact")
    exact_only = "needs the exact solver; leave out --solver and optax's options"
    require(solver == "exact" or settings.model != "svr", "model", f"svr {exact_only}")
    require(solver == "exact" or not settings.l1_ratio, "l1_ratio", exact_only)
    return replace(settings, solver=solver)
