"""What workers publish about their tasks, so that a job sent by name from elsewhere obeys the declaration."""

import time
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from stoker.stores.contract import Store
from stoker.stores.rows import Step, Write

TASKS = "task:"
_TRUSTED_FOR = 1.0
_MOST_REMEMBERED = 10_000


class Published(Struct, frozen=True, omit_defaults=True):
    queue: str
    unique: str | bool = False  # a template, or whether all the arguments count
    ordered: bool = False
    defaults: dict[str, Any] = {}  # of its parameters, if it is unique


def publish(store: Store, tasks: Mapping[str, Published]) -> None:
    if not store.settings.keeps_records:
        return
    wanted = {TASKS + name: msgspec.json.encode(task) for name, task in tasks.items()}
    stored = store.read(list(wanted)) if wanted else {}
    if writes := [Write(key, value) for key, value in wanted.items() if stored.get(key) != value]:
        store.change([Step(writes=writes)])


class Catalogue:
    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Published | None]] = {}

    def look_up(self, store: Store, names: Collection[str]) -> dict[str, Published | None]:
        if not store.settings.keeps_records:
            return dict.fromkeys(names)
        now = time.monotonic()
        if len(self._known) > _MOST_REMEMBERED:
            self._known = {}
        known = self._known
        if stale := [name for name in names if name not in known or known[name][0] < now]:
            found = store.read([TASKS + name for name in stale])
            for name in stale:
                raw = found.get(TASKS + name)
                known[name] = now + _TRUSTED_FOR, msgspec.json.decode(raw, type=Published) if raw else None
        return {name: known[name][1] for name in names}
