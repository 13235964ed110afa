"""What every reader returns: named columns, parsed when they are asked for."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from jaxlin.files.errors import InputError, suggestion

Kind = Literal["number", "date", "text"]


@dataclass(frozen=True)
class Dialect:
    """How a file is written. None leaves it to the file's name or contents."""

    format: str | None = None
    encoding: str = "utf-8-sig"
    separator: str | None = None
    quote: str | None = None
    """Empty where quotes are part of the text."""
    decimal: str | None = None
    date_format: str | None = None
    header: bool | None = None


class Table(ABC):
    source: str
    names: list[str]
    size: int
    """The number of rows."""
    target: str | None = None
    """The column of labels, where the format sets one apart."""
    unnamed: Collection[str] = ()
    """The columns that the header leaves without a name."""
    scaled = False
    """Whether the format is one for features that are ready to fit."""

    @cached_property
    def blank(self) -> np.ndarray:
        """Which rows are only separators."""
        return np.zeros(self.size, bool)

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        return by_plain_name(self.names)

    def has(self, name: str) -> bool:
        return name in self.places or plain(name) in self._by_plain_name

    def find(self, name: str) -> str:
        """The column called `name`, or else the only one that differs in case and spacing."""
        if name in self.places:
            return name
        alike = self._by_plain_name.get(plain(name), [])
        if len(alike) != 1:
            raise InputError(
                f"{self.source} has no column {name!r}. {suggestion(name, self.names)}"
            )
        return alike[0]

    def where(self, row: int, name: str) -> str:
        return f"{self.source}, row {row + 1}, column {name!r}"

    @abstractmethod
    def kind(self, name: str) -> Kind: ...

    @abstractmethod
    def numbers(self, names: Sequence[str], dates: Sequence[str] = ()) -> np.ndarray:
        """Columns as a float64 matrix, with NaN for an empty cell. A large sparse one is CSR."""

    @abstractmethod
    def text(self, name: str) -> np.ndarray:
        """A column as it is spelt, with "" for an empty cell."""


def by_plain_name(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(plain(name), []).append(name)
    return groups


def plain(name: str) -> str:
    name = unicodedata.normalize("NFC", name).removeprefix("\ufeff").removeprefix("# ").strip("'")
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())
