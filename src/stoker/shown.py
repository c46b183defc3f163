"""Jobs and schedules as people see them, in the dashboard and from the commands: without their secrets.

Templates get these and never a row, so neither a secret nor a commit key can reach them.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
lazy import json

import msgspec
from msgspec.structs import replace

from stoker.codec import UNREADABLE
from stoker.engine.formats import RunError
from stoker.job import Job
from stoker.masking import is_secret, masked, scrubbed
from stoker.stores.rows import Row
lazy from stoker.app import App
lazy from stoker.schedules.schedule import Schedule

_LONGEST_TEXT = 100_000
_MOST_VALUES = 2_000
_LONGEST_PREVIEW = 140
_QUICK_TO_MASK = 8_000  # bytes, for each job of a list


def _without_secrets(value: Any, arguments: bytes, for_keys: bytes) -> Any:
    if isinstance(value, dict):
        return {scrubbed(name, for_keys): _without_secrets(item, arguments, for_keys) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, arguments, for_keys) for item in value]
    return scrubbed(value, arguments) if isinstance(value, str) else value


def _beginning(value: Any, room: Iterator[int]) -> Any:
    """Masking costs every value times every secret, so a page shows only as many values as there is room for."""
    if not isinstance(value, dict | list):
        return value
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {name: _beginning(item, room) for (name, item), _ in zip(pairs, room, strict=False)}
    if more := len(value) - len(kept):
        kept["…"] = f"and {more:,} more"
    return kept if isinstance(value, dict) else list(kept.values())


def readable(raw: bytes, arguments: bytes, *, whole: bool = False) -> Any:
    """Stored JSON as plain values, also without any copy of the secrets among these arguments."""
    try:
        value = msgspec.json.decode(raw)
        value = masked(value if whole else _beginning(value, iter(range(_MOST_VALUES))))
        # The arguments keep their own names: to mask one would tell that the password is "password".
        return _without_secrets(value, arguments, b"" if raw == arguments else arguments)
    except UNREADABLE:
        text = raw.decode(errors="backslashreplace")
        return "This is not JSON, and seems to hold a secret." if is_secret(text) else scrubbed(text, arguments)


def indented(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def _clipped(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return text if more <= 0 else f"{text[:_LONGEST_TEXT]}\n… and {more:,} more characters"


class ShownJob:
    def __init__(self, app: App, row: Row) -> None:
        job: Job[Any] = Job(app, row)
        self._job, self._row = job, row
        self.id, self.queue, self.task, self.status, self.kind = row.id, row.queue, row.name, str(job.status), job.kind
        self.title = "Message" if job.kind == "message" else row.name or "Damaged job"
        self.attempt, self.priority, self.progress = row.attempt, row.priority, row.progress
        self.created_at, self.run_at = job.created_at, row.run_at
        self.started_at, self.finished_at = row.started_at, row.finished_at

    @classmethod
    def of(cls, job: Job[Any]) -> ShownJob:
        return cls(job._app, job._row)

    @property
    def schedule(self) -> str | None:
        return self._job.schedule

    @property
    def attempts(self) -> int | None:
        try:
            return self._job.attempts
        except Exception:  # it may be the user's function, which is no reason to hide the job
            return None

    @cached_property
    def _arguments(self) -> Any:
        values = readable(self._row.payload, self._row.payload)
        return values.get("data") if self.kind == "message" and isinstance(values, dict) else values

    @property
    def arguments(self) -> str:
        return "" if self._arguments == {} and self.kind == "job" else _clipped(indented(self._arguments))

    @property
    def result(self) -> str:
        raw = self._row.result
        return "" if raw in (b"", b"null") else _clipped(indented(readable(raw, self._row.payload)))

    def in_full(self) -> tuple[Any, Any]:
        """Its arguments and its result, as plain values."""
        payload = self._row.payload
        return readable(payload, payload, whole=True), readable(self._row.result or b"null", payload, whole=True)

    @property
    def preview(self) -> str:
        if (size := len(self._row.payload)) > _QUICK_TO_MASK:
            return f"{size // 1000:,} kB of arguments"
        values = self._arguments
        pairs = [(f"{name}=", item) for name, item in values.items()] if isinstance(values, dict) else [("", values)]
        text = ", ".join([name + json.dumps(item, ensure_ascii=False) for name, item in pairs[:20]])
        return text if len(text) <= _LONGEST_PREVIEW else f"{text[:_LONGEST_PREVIEW]}…"

    @property
    def errors(self) -> list[RunError]:
        payload = self._row.payload
        return [
            replace(error, message=scrubbed(error.message, payload), traceback=scrubbed(error.traceback, payload))
            for error in self._job.errors
        ]

    @cached_property
    def last_error(self) -> RunError | None:
        """In brief, for a list."""
        if not (errors := self._job.errors):
            return None
        payload = self._row.payload
        message = scrubbed(errors[-1].message, payload) if len(payload) <= _QUICK_TO_MASK else ""
        return replace(errors[-1], message=message[: 2 * _LONGEST_PREVIEW], traceback="")


def raw_arguments(schedule: Schedule) -> bytes:
    return msgspec.json.encode(schedule.as_dict()["arguments"])
