"""Modules that are imported at their first use, as exact fits never need them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any


class _Lazy:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._name), name)

    def __dir__(self) -> list[str]:
        return dir(import_module(self._name))


if TYPE_CHECKING:
    import optax
    from scipy import special
else:
    optax, special = _Lazy("optax"), _Lazy("scipy.special")

__all__ = ["optax", "special"]
