"""How a command fails: one line on stderr, and a status that is not 0."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stoker.errors import StokerError


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except StokerError as error:
        sys.exit(f"{type(error).__name__}: {error}")
