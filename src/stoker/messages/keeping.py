"""How long a queue's messages are kept, made known to the processes that do not declare it."""

import dataclasses
from typing import Any

import msgspec

from stoker.engine.draft import Record, decode_record
from stoker.options import Keep, Policy
from stoker.stores.rows import FINISHED, Filter, Step, Write
lazy from stoker.app import App

_KEEPS = "keep:"
_OPTIONS = ("keep_completed", "keep_failed")


class _Keeps(Record):
    keep_completed: Keep | None = None
    keep_failed: Keep | None = None


def declared(app: App, queue: str) -> dict[str, Keep]:
    options = {**app.options, **app.any_queue(queue).options}
    return {option: options[option] for option in _OPTIONS if option in options}


def agreed(app: App, queue: str) -> Policy:
    """Store what this process declares. For the rest, keep whatever the default or another's declaration keeps."""
    key, own, policy = _KEEPS + queue, declared(app, queue), app.policy("", queue)
    raw = app.store.read([key]).get(key)
    stored = decode_record(_Keeps, raw)
    if (new := msgspec.structs.replace(stored, **own)) != stored:
        app.store.change([Step({key: raw}, [Write(key, msgspec.json.encode(new))])])
    longer: dict[str, Any] = {}
    for option in _OPTIONS:
        if option not in own and (theirs := getattr(stored, option)):
            ours = getattr(policy, option)
            longer[option] = Keep(days=_wider(ours.days, theirs.days), count=_wider(ours.count, theirs.count))
    return dataclasses.replace(policy, **longer) if longer else policy


def for_worker(app: App, queue: str) -> Policy:
    """Where there are only jobs, their workers have the say."""
    own, policy = app.policy("", queue), agreed(app, queue)
    return policy if policy == own or app.store.tally(Filter([queue], FINISHED, messages=True), []) else own


def _wider[Limit: (int, float)](one: Limit | None, other: Limit | None) -> Limit | None:
    return None if one is None or other is None else max(one, other)
