"""The HTTP server. This module can be imported without the extra `server`; the others cannot.

dispatch   the ASGI application: which part a path belongs to
access     who may reach which part
addresses  IP addresses, networks and host names
replies    JSON replies, and the status of each error
tqserver   the message routes
rest       the REST API
dashboard  the pages for people
config     TQServer's config files
serving    the socket and uvicorn, for `stoker serve`
"""

from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import Any, TypedDict, Unpack

from stoker import checks
from stoker.errors import ConfigError
lazy from stoker.app import App

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]
Check = Callable[[Any], Any]  # of a starlette Request


class AsgiOptions(TypedDict, total=False):
    token: str | None
    access: Check | None
    read_only: bool
    notify: str | None


def require_extra() -> None:
    for package in ("fastapi", "uvicorn", "httptools", "jinja2", "json5"):
        if find_spec(package) is None:
            raise ConfigError(
                f"The server needs the package {package!r}. Install Stoker with the extra 'server': stoker[server]."
            )


def mounted(app: App, **options: Unpack[AsgiOptions]) -> AsgiApp:
    for option in options:
        checks.one_of("an option of app.asgi()", option, AsgiOptions.__annotations__)
    require_extra()
    from stoker.web.access import Access
    from stoker.web.dispatch import Server

    # No address is trusted here: behind the proxy of the application around us, everyone may look like loopback.
    access = Access(token=options.get("token"), check=options.get("access"), read_only=options.get("read_only", False))
    return Server(app, access, options.get("notify"))
