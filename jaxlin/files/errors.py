"""Faults that the user can mend, and the words for them."""

import difflib
import importlib
import logging
from collections.abc import Iterable
from types import ModuleType

log = logging.getLogger("jaxlin")


class InputError(ValueError):
    """A file or a setting cannot be used. The message gives the cause and the remedy."""


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(name, known[:10_000], n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known, 16)}."


def decoded(content: bytes, encoding: str, source: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not a known encoding.") from error
    except UnicodeError as error:
        raise InputError(
            f"{source} is in another encoding ({error}). Name it, such as --encoding cp1252, "
            "--encoding gbk or --encoding utf-16."
        ) from error


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {extra!r} extra: pip install 'jaxlin[{extra}]'"
        ) from error
