"""The HTTP server."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

if TYPE_CHECKING:
    from stoker.app import App

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]


class AsgiOptions(TypedDict, total=False):
    token: str


def mounted(app: App, **options: Unpack[AsgiOptions]) -> AsgiApp:
    raise NotImplementedError
