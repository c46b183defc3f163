"""JSON Lines: one object of arguments on each line."""

import codecs
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from stoker.errors import ConfigError, InvalidArguments


def read_lines[T](path: str, parse: Callable[[str], T]) -> Iterator[T]:
    """Parse each line of a file that is not blank. "-" is stdin. An error names its line."""
    source = "stdin" if path == "-" else path
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            for number, raw in enumerate(file, 1):
                try:
                    # On any line, because files that were joined with cat keep their marks.
                    if line := raw.removeprefix(codecs.BOM_UTF8).decode().strip():
                        yield parse(line)
                except UnicodeDecodeError:
                    raise InvalidArguments(
                        f"{source}, line {number}: this is not UTF-8. Save the file as UTF-8. Nothing was stored."
                    ) from None
                except InvalidArguments as error:
                    raise type(error)(f"{source}, line {number}: {error} Nothing was stored.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {source}: {error.strerror}.") from None
