"""Checking the arguments of an app that say where its store is, and how to reach it."""

import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from stoker import checks
from stoker.errors import ConfigError
from stoker.stores import resolve_state, resolve_url
from stoker.stores.contract import Settings

_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9_.-]{0,39}")


def settings_from(
    url: object, namespace: object, store_timeout: object, pool_size: object, driver_options: object, state: str | None
) -> Settings:
    url = _url(os.environ.get("STOKER_URL") or "sqlite:///stoker.db" if url is None else url)
    if not isinstance(driver_options, Mapping | None):
        raise ConfigError(f"App: driver_options should be a dict, got {type(driver_options).__name__}.")
    return Settings(
        url,
        _namespace(namespace),
        checks.seconds("App: store_timeout", store_timeout, allow_zero=False),
        checks.whole("App: pool_size", pool_size, most=1000),
        dict(driver_options or {}),
        state=resolve_state(url, state),
    )


def settings_with(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    for name in changes:
        checks.one_of("a setting that can be changed", name, Settings.__struct_fields__)
    changed = replace(settings, **changes)
    url = _url(changed.url) if "url" in changes else settings.url
    return replace(changed, url=url, namespace=_namespace(changed.namespace))


def _url(url: object) -> str:
    if not isinstance(url, str):
        raise ConfigError(f"App: url should be a str such as 'sqlite:///jobs.db', got {type(url).__name__}.")
    return resolve_url(url)


def _namespace(namespace: object) -> str:
    if not isinstance(namespace, str) or not _NAMESPACE.fullmatch(namespace):
        raise ConfigError(
            f"App: namespace should be up to 40 lower-case letters, digits and _.-, got {checks.shown(namespace)}."
        )
    return namespace
