"""asyncio, imported on first use. It takes a fifth of the time to import Stoker, and sync callers never need it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["asyncio"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(importlib.import_module(self._module), name))
        return found


if TYPE_CHECKING:
    import asyncio
else:
    asyncio = _Deferred("asyncio")
