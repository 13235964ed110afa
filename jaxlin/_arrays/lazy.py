"""optax, imported at its first use. Exact fits never need it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any


class _Optax:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("optax"), name)

    def __dir__(self) -> list[str]:
        return dir(import_module("optax"))


if TYPE_CHECKING:
    import optax
else:
    optax = _Optax()

__all__ = ["optax"]
