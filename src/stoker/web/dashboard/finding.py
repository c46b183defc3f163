"""What a search matches, and running one in the background so that its page need not wait."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from stoker.codec import UNREADABLE
from stoker.engine.formats import is_id
from stoker.errors import InvalidArguments
from stoker.masking import masked
from stoker.search import Search, search_for
from stoker.stores.contract import Store
from stoker.stores.rows import FAILED, Order, Row
from stoker.threads import on_thread
from stoker.web.dashboard.census import last_error_type
from stoker.web.dashboard.foreground import giving_way, wait_for

PAGE = 50
_LONGEST_TEXT = 500
_LONGEST_HUNT = 30.0
_LOOK_AT_FAILED_AFTER, _LONGEST_LOOK_AT_FAILED = 0.1, 3.0
_NEWEST_FIRST = Order(descending=True)
_FORSAKEN_AFTER = 5.0
_MOST_HUNTS = 16
_UNESCAPED = re.compile(r"[ !#-\[\]-~]+")  # ASCII that JSON writes as it is


class Criteria(Struct, frozen=True):
    """A search, as it stands in a URL."""

    q: str = ""
    status: str = ""
    queue: str = ""
    task: str = ""
    error: str = ""

    @classmethod
    def of(cls, given: Mapping[str, str]) -> Criteria:
        values = {name: given.get(name, "") for name in cls.__struct_fields__}
        if len(values["q"]) > _LONGEST_TEXT:
            raise InvalidArguments(f"A search takes up to {_LONGEST_TEXT} characters, got {len(values['q']):,}.")
        return cls(**values | {"q": values["q"].strip()})

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def search(self) -> Search:
        search = search_for({"status": self.status or None, "queue": self.queue or None, "name": self.task or None})
        tests = [_mentioning(self.q)] if self.q else []
        if self.error:
            tests.append(lambda row: last_error_type(row) == self.error)
        return Search(search.where, tests)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each plain value as lower-case text, with a path such as ".order.id". A list adds nothing to the path."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name.lower()}")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, (value if isinstance(value, str) else msgspec.json.encode(value).decode()).lower()


def _mentioning(typed: str) -> Callable[[Row], bool]:
    text = typed.lower()
    name, _, value = (part.strip() for part in text.partition("="))
    value = value.strip("\"'")
    # Whole words, so that order 102 is not found in order 1021.
    word = re.compile(rf"(?<![0-9a-z]){re.escape(text)}(?![0-9a-z])")
    # Most rows can be ruled out by their bytes, without being parsed. With a backslash, text has many spellings.
    needle = max(_UNESCAPED.findall(value or text), key=len, default="").encode()
    may_be_name = not text.isdigit()  # order 3 has nothing to do with sync_s3

    def mentions(row: Row) -> bool:
        if (may_be_name and text in row.name.lower()) or text == row.id:
            return True
        if needle not in row.payload.lower() and b"\\" not in row.payload:
            return False
        try:
            # Masked, or a search would tell whether a guess at a secret is right.
            leaves = _leaves(masked(msgspec.json.decode(row.payload)))
            return any(word.search(leaf) or (leaf == value and path.endswith(f".{name}")) for path, leaf in leaves)
        except UNREADABLE:
            return False

    return mentions


class Hunt:
    """One page of a search, newest first. It stops when the page is full, time is up or nobody is watching."""

    def __init__(self, store: Store, criteria: Criteria, before: str) -> None:
        if before and not is_id(before):
            raise InvalidArguments(f"before should be a job's id, got {before!r:.100}.")
        search = criteria.search()
        self.rows: list[Row] = []
        self.looked_at = 0
        self.resume_at = ""  # the id below which there may be more
        self.watched_at = time.monotonic()
        self.work = on_thread("search", lambda: self._run(store, search, before))

    @property
    def is_forsaken(self) -> bool:
        return time.monotonic() - self.watched_at > _FORSAKEN_AFTER

    def _run(self, store: Store, search: Search, before: str) -> None:
        began = time.monotonic()
        found: list[Row] = []
        failed: list[Row] | None = None if search.tests and search.where.statuses is None else []
        for rows in giving_way(store.find(search.where, _NEWEST_FIRST, (before,) if before else None, first=PAGE + 1)):
            found += search.narrow(rows)
            self.looked_at += len(rows)
            if len(found) > PAGE:
                self.resume_at = found[PAGE - 1].id
                break
            if not rows:
                continue
            if failed is None and time.monotonic() - began > _LOOK_AT_FAILED_AFTER:
                self.rows, failed = list(found), _older_failures(store, search, rows[-1].id)
            self.rows = found + [row for row in failed or () if row.id < rows[-1].id]
            if self.is_forsaken or time.monotonic() - began > _LONGEST_HUNT:
                self.resume_at = rows[-1].id
                return
        self.rows = found[:PAGE]


def _older_failures(store: Store, search: Search, below: str) -> list[Row]:
    """They are few, and what is most often looked for, so a long search shows them ahead of their turn."""
    found: list[Row] = []
    deadline = time.monotonic() + _LONGEST_LOOK_AT_FAILED
    for rows in giving_way(store.find(replace(search.where, statuses=[FAILED]), _NEWEST_FIRST, (below,), first=250)):
        found += search.narrow(rows)
        if len(found) >= PAGE or time.monotonic() > deadline:
            break
    return found[:PAGE]


class Hunts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[tuple[Criteria, str], Hunt] = {}

    def watch(self, store: Store, criteria: Criteria, before: str, patience: float) -> tuple[Hunt, bool]:
        """Begin a search or join it, and say whether it is over. One that is seen to be over is forgotten."""
        key = criteria, before
        with self._lock:
            self._open = {key: hunt for key, hunt in self._open.items() if not hunt.is_forsaken}
            if key not in self._open and len(self._open) >= _MOST_HUNTS:
                self._open.pop(next(iter(self._open))).watched_at -= _FORSAKEN_AFTER
            hunt = self._open[key] = self._open.get(key) or Hunt(store, criteria, before)
            hunt.watched_at = time.monotonic()
        if is_over := wait_for(hunt.work, patience):
            with self._lock:
                self._open.pop(key, None)
            hunt.work.result()
        return hunt, is_over
