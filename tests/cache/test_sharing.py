"""In memory, callers share a value that cannot be changed, and get a copy of any other."""

import functools
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

import msgspec
import pydantic
import pytest

from stoker import App
from stoker.testing import drain

TEXT = "x" * 1000


class Pair(NamedTuple):
    text: str
    other: Any = None


@dataclass(frozen=True)
class Frozen:
    text: str
    days: frozenset[date] = frozenset([date.min])


@dataclass
class Thawed:
    text: str


@dataclass(frozen=True)
class Holder:
    text: str
    tags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Derived:
    text: str

    def __post_init__(self):
        object.__setattr__(self, "letters", list(self.text))


@dataclass(frozen=True)
class Lazy:
    text: str

    @functools.cached_property
    def letters(self):
        return list(self.text)


class FrozenStruct(msgspec.Struct, frozen=True):
    text: str


class Struct(msgspec.Struct):
    text: str


class FrozenModel(pydantic.BaseModel, frozen=True):
    text: str


class Model(pydantic.BaseModel):
    text: str


class Private(FrozenModel):
    _note: str = ""


class Open(FrozenModel, extra="allow"):
    pass


def hits(cache, value, annotation):
    cache.set("k", value, type=annotation)
    found = [cache.get("k", type=annotation) for _ in range(3)]
    assert found == [value] * 3
    return found


@pytest.mark.parametrize("kind", [Pair, Frozen, FrozenStruct, FrozenModel])
def test_what_cannot_be_changed_is_shared(local, kind):
    first, *others = hits(local, (kind(text=TEXT),), tuple[kind, ...])
    assert all(other is first for other in others)


@pytest.mark.parametrize(
    "part",
    [Pair(TEXT, []), *(kind(text=TEXT) for kind in (Thawed, Holder, Derived, Lazy, Struct, Model, Private, Open))],
    ids=lambda part: type(part).__name__,
)
def test_what_has_a_part_that_can_be_changed_is_copied(local, part):
    assert len({id(found[0]) for found in hits(local, (part,), tuple[type(part), ...])}) == 3


def test_a_frozendict_is_shared_unless_a_value_in_it_can_be_changed(local):
    assert len(set(map(id, hits(local, frozendict(a=(TEXT,)), frozendict[str, tuple[str]])))) == 1
    assert len(set(map(id, hits(local, frozendict(a=[TEXT]), frozendict[str, list[str]])))) == 3


def test_a_shared_value_is_for_one_type_and_goes_with_its_entry():
    app = App("memory://", cache="memory://")
    hits(app.cache, (TEXT,), tuple[str, ...])
    assert app.cache.get("k") == [TEXT]
    hits(app.cache, (TEXT, "new"), tuple[str, ...])
    drain(app, advance=301)
    assert app.cache.get("k", type=tuple[str, ...]) is None
    assert app.cache.stats()["bytes"] == 0


def test_a_shared_value_counts_toward_the_bound(local):
    local.configure(max_bytes=1 << 16)
    for number in range(50):
        local.set(str(number), TEXT)
        assert local.get(str(number)) == TEXT
    stats = local.stats()
    assert stats["entries"] * 2 * len(TEXT) < stats["bytes"] <= 1 << 16
