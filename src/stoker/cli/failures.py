"""How a command fails: one line on stderr, and a status that is not 0."""

import importlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from stoker import loading
from stoker.cli.output import one_line, plain
from stoker.errors import ConfigError, StokerError
from stoker.stores.urls import hide_password

_URL = re.compile(r"\b[\w+]{1,30}://\S+")
_QUOTED = "\n    "
_NOT_THE_USERS = ("<frozen ", os.path.dirname(importlib.__file__) + os.sep, os.path.dirname(loading.__file__) + os.sep)


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        advice = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        _fail("UsageError", error.format_message() + advice, status=2)
    except ConfigError as error:
        # When a worker's process cannot start, the message quotes its traceback.
        message, *quote = str(error).split(_QUOTED)
        detail = "\n".join(quote) if len(quote) > 1 else ""
        _fail("ConfigError", " ".join([message, *quote[-1:]]), _import_traceback(error) or detail)
    except (StokerError, TimeoutError) as error:
        _fail(type(error).__name__, str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(name: str, message: str, detail: str = "", status: int = 1) -> NoReturn:
    # A URL can turn up in a mistyped command line, or in a line of source.
    text = f"{name}: {one_line(message)}\n{plain(detail)}".rstrip()
    click.echo(_URL.sub(_hidden, text), err=True)
    sys.exit(status)


def _hidden(url: re.Match[str]) -> str:
    # One that a message has cut short may have lost the "@" that marks its password.
    return re.sub(r"://[^@]*\.\.\..*\w", "://...", hide_password(url[0]))


def _import_traceback(error: ConfigError) -> str:
    """The user's part of the traceback, if this error is about an app that failed to import."""
    if error.__cause__ is None or traceback.extract_tb(error.__traceback__)[-1].filename != loading.__file__:
        return ""
    cause = traceback.TracebackException.from_exception(error.__cause__)
    link: traceback.TracebackException | None = cause
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_NOT_THE_USERS)]
        link = link.__cause__ or link.__context__
    return "".join(cause.format())
