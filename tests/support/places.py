"""Where a test's store lives, and how to wait for things to happen there."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NoReturn
from urllib.parse import urlsplit

lazy import pytest  # the workers under test import this module too

MYSQL_KINDS = ("mysql", "mariadb")
MONGO_KINDS = ("mongo", "mongo_standalone")
ALL_KINDS = (
    *("sqlite", "memory", "redis", "valkey", "cluster", "sentinel", "postgres", "pgbouncer"),
    *MYSQL_KINDS,
    *MONGO_KINDS,
)


def kinds(*usual: str) -> list[str]:
    """These kinds of store, unless $STOKER_TEST_STORES names others, as in "mariadb,valkey"."""
    chosen = os.environ.get("STOKER_TEST_STORES", "").replace(",", " ").split()
    if unknown := [kind for kind in chosen if kind not in ALL_KINDS]:
        raise pytest.UsageError(f"STOKER_TEST_STORES: {unknown[0]!r} is not one of {', '.join(ALL_KINDS)}.")
    return chosen or list(usual)


def new_namespace() -> str:
    return f"test_{secrets.token_hex(6)}"


@dataclass(frozen=True)
class Place:
    """An empty store, not yet set up."""

    kind: str
    url: str
    namespace: str = field(default_factory=new_namespace)

    @property
    def port(self) -> int | None:
        """The server's port, where there is a single one."""
        return None if self.kind in ("cluster", "sentinel") else urlsplit(self.url).port


@contextmanager
def start_or_skip[T](make_server: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
    """Run a server, or skip if its program or its driver is not installed."""
    try:
        from .servers import MissingServer  # imports the drivers
    except ImportError as error:
        do_without(f"{error}. Install Stoker with the extra 'test'.")
    with ExitStack() as stack:
        try:
            server = stack.enter_context(make_server())
        except (MissingServer, ImportError) as error:
            do_without(str(error))
        yield server


def do_without(reason: str) -> NoReturn:
    if os.environ.get("STOKER_REQUIRE_SERVERS") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def wait_for[T](condition: Callable[[], T], timeout: float = 20, message: str = "the condition") -> T:
    """Poll until the condition gives a true value, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout:g} s: {message} (last value: {value!r})")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
