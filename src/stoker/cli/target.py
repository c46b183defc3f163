"""Which app and store a command means."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import click

from stoker import checks
from stoker.app import App
from stoker.errors import Unsupported
from stoker.loading import load_app

_ADDRESS = re.compile(r".+\.py(:\w+)?|[\w.]+:[^\W\d]\w*|[\w+]+://.*")


def store_options[F: Callable[..., Any]](command: F) -> F:
    url = click.option("--url", metavar="URL", help="The store. Default: the app's, $STOKER_URL, or ./stoker.db.")
    namespace = click.option("--namespace", metavar="NAME", help="The namespace. Default: the app's, or stoker.")
    return url(namespace(command))


def looks_like_address(word: str) -> bool:
    return _ADDRESS.fullmatch(word) is not None


def app_action_and_names(
    words: Sequence[str], things: str, actions: Sequence[str], nameless: Sequence[str] = ("list",)
) -> tuple[str | None, str, list[str]]:
    """Read `[APP] [ACTION NAME...]`, where the app may also follow the action."""
    rest = list(words)
    address = next((word for word in rest if "://" in word), None)
    if address is not None:
        rest.remove(address)
    # Of two words, the first may be a misspelt action.
    elif rest and rest[0] not in actions and (len(rest) != 2 or looks_like_address(rest[0]) or rest[1] in actions):
        address = rest.pop(0)
    action = checks.one_of(f"an action on {things}", rest.pop(0), actions) if rest else "list"
    if address is None and len(rest) > (action not in nameless) and (action == "list" or looks_like_address(rest[0])):
        address = rest.pop(0)
    return address, action, rest


def point_at(app: App, url: str | None, namespace: str | None) -> App:
    """Let the command line override the app's own settings."""
    if url is not None or namespace is not None:
        # Through an App, which checks both.
        wanted = App(
            app.settings.url if url is None else url, namespace=app.namespace if namespace is None else namespace
        )
        app.reconfigure(url=wanted.settings.url, namespace=wanted.namespace)
    return app


def open_app(address: str | None, url: str | None, namespace: str | None, *, create: bool = False) -> App:
    """The app at this address, or a bare one. A store's URL may stand in place of the address."""
    if address is not None and "://" in address:
        if url is not None:
            raise click.UsageError("Give the store's URL once.")
        address, url = None, address
    # What a module prints as it is imported must not end up in our JSON.
    with redirect_stdout(sys.stderr):
        app = point_at(App(url) if address is None else load_app(address), url, namespace)
    if app.url == "memory://":
        raise Unsupported("A command cannot see another process's memory:// store. Use a SQLite file, or --url.")
    app.reconfigure(create=create)
    click.get_current_context().call_on_close(app.close)
    return app


def described(app: App) -> str:
    return f"{app.url} (namespace {app.namespace})"
