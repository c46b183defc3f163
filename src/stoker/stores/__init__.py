"""Stores keep jobs. `contract` says what each must do, and `store_for` picks one by its URL."""

import importlib
import os
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from stoker.errors import ConfigError
from stoker.stores.contract import Settings, Store
from stoker.stores.urls import hide_password


class _Kind(NamedTuple):
    module: str
    store: str
    drivers: tuple[str, ...] = ()
    extra: str = ""


_SQLITE = _Kind("stoker.stores.sql.sqlite", "SqliteStore")
_REDIS = _Kind("stoker.stores.redis", "RedisStore", ("redis", "hiredis"), "redis")
_POSTGRES = _Kind("stoker.stores.sql.postgres", "PostgresStore", ("psycopg",), "postgres")
_MYSQL = _Kind("stoker.stores.sql.mysql", "MysqlStore", ("pymysql",), "mysql")
_SQL = (_SQLITE, _POSTGRES, _MYSQL)
_MONGO = _Kind("stoker.stores.mongo", "MongoStore", ("pymongo",), "mongo")
_PUBSUB = _Kind("stoker.stores.pubsub", "PubSubStore", ("google.pubsub_v1",), "pubsub")
_KINDS = {
    "sqlite": _SQLITE,
    "memory": _SQLITE,
    "redis": _REDIS,
    "rediss": _REDIS,
    "redis+sentinel": _REDIS,
    "rediss+sentinel": _REDIS,
    "redis+cluster": _REDIS,
    "rediss+cluster": _REDIS,
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "mongodb": _MONGO,
    "mongodb+srv": _MONGO,
    "pubsub": _PUBSUB,
}
_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}")


def resolve_url(url: str) -> str:
    """Check a URL as far as can be done without its driver, and make a SQLite path absolute."""
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if separator and scheme not in _KINDS and (bare := scheme.partition("+")[0]) in _KINDS and _KINDS[bare] in _SQL:
        raise ConfigError(
            f"{hide_password(url)!r} names a driver, as a URL for SQLAlchemy does. Drop the driver: Stoker brings "
            f"its own, so the URL should start with {bare}://."
        )
    if not separator or scheme not in _KINDS:
        known = ", ".join(f"{name}://" for name in _KINDS)
        raise ConfigError(f"{hide_password(url)!r} is not a store's URL. It should start with one of {known}.")
    if scheme == "memory" and rest:
        raise ConfigError(f"{hide_password(url)!r}: nothing may follow memory://.")
    if scheme == "pubsub" and not _PROJECT.fullmatch(rest := rest.removesuffix("/")):
        raise ConfigError(f"{hide_password(url)!r} should name a project and nothing else, as in pubsub://my-project.")
    if scheme != "sqlite":
        return f"{scheme}://{rest}"
    if rest == "/:memory:":
        return "memory://"
    if not rest.startswith("/") or rest.endswith("/") or "?" in rest or "\0" in unquote(rest):
        raise ConfigError(
            f"{hide_password(url)!r} should name a file and nothing else, as in sqlite:///relative.db or "
            "sqlite:////absolute.db."
        )
    path = os.path.abspath(os.path.expanduser(unquote(rest[1:])))
    return "sqlite:///" + "".join(quote(char) if char in "%?" else char for char in path)


def resolve_state(url: str, state: object) -> str:
    """The same for the store that keeps the records of the one at `url`. It is "" if there is none."""
    if state is None:
        return ""
    if not isinstance(state, str):
        raise ConfigError(f"App: state should be a str such as 'redis://host', got {type(state).__name__}.")
    if Settings(url).keeps_jobs:
        raise ConfigError(f"App: state= is for Pub/Sub. {hide_password(url)} keeps its own schedules and cache.")
    if not Settings(resolved := resolve_url(state)).keeps_jobs:
        raise ConfigError(f"App: state should be a database or Redis, got {resolved}.")
    return resolved


def store_for(settings: Settings) -> Store:
    """The store for a resolved URL, not yet connected."""
    kind = _KINDS[settings.url.partition("://")[0]]
    for driver in kind.drivers:
        try:
            importlib.import_module(driver)
        except ImportError as error:
            raise ConfigError(
                f"{hide_password(settings.url)} needs the package {driver!r}. Install Stoker with the extra "
                f"{kind.extra!r}: stoker[{kind.extra}]."
            ) from error
    store: Store = getattr(importlib.import_module(kind.module), kind.store)(settings)
    return store
