"""TQServer's config files: main.json and notify.json, which may hold // comments."""

from pathlib import Path
from typing import Any

import json5
import msgspec
from msgspec import Struct

from stoker import checks
from stoker.errors import ConfigError
from stoker.logs import Logger
from stoker.web.addresses import Network, networks

_MOST_CHARACTERS = 1 << 16


class Config(Struct):
    """None is what the files leave open. An empty `allow` lets no one in."""

    allow: list[Network] | None = None
    port: int | None = None
    notify: str | None = None


class _Main(Struct):
    ips: list[str] | None = None
    port: int | None = None


class _Notify(Struct, rename="camel"):
    allow_notify: bool | None = None
    alow_notify: bool | None = None  # as TQServer's manual spells it
    url: str | None = None


def read_config(folder: Path, logger: Logger) -> Config:
    main_file, notify_file = folder / "main.json", folder / "notify.json"
    if not main_file.exists() and not notify_file.exists():
        raise ConfigError(f"--config should be a folder with main.json or notify.json, and {folder} has neither.")
    main, notify = _read(main_file, _Main, logger), _read(notify_file, _Notify, logger)
    switches = {notify.allow_notify, notify.alow_notify}
    if switches == {True, False}:
        raise ConfigError(f"{notify_file}: allowNotify and alowNotify disagree. Keep one of them.")
    if True in switches and not notify.url:
        raise ConfigError(f"{notify_file}: allowNotify is true, so it needs a url.")
    if notify.url and switches == {None}:
        logger.warning(f"{notify_file}: its url is not called, as allowNotify is not set.")
    return Config(
        None if main.ips is None else networks(f"{main_file}: ips", main.ips),
        None if main.port is None else checks.whole(f"{main_file}: port", main.port, 0, 65_535),
        notify.url.strip() if notify.url and True in switches else None,
    )


def _read[File: Struct](path: Path, kind: type[File], logger: Logger) -> File:
    if not path.exists():
        return kind()
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"it is longer than {_MOST_CHARACTERS:,} characters")
        values: Any = json5.loads(text, allow_duplicate_keys=False)
        settings = msgspec.convert(values, kind, strict=False)
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it again in that encoding.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise ConfigError(f"{path} cannot be read: {str(error).replace('<string>:', 'line ')}.") from None
    for name in values:
        try:
            checks.one_of("a setting, and is ignored", name, kind.__struct_encode_fields__)
        except ConfigError as unknown:
            logger.warning(f"{path}: {unknown}")
    return settings
