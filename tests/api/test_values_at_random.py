"""Any value under any annotation arrives equal in value and type, or is refused."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, Generic, TypeVar
from uuid import UUID

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stoker import App, InvalidArguments
from stoker.codec.nesting import is_deeper

from .tools import typed_task

T = TypeVar("T")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=250, suppress_health_check=HealthCheck)


@dataclass
class Box(Generic[T]):  # noqa: UP046 - users still write both forms
    item: T


OFFSETS = st.sampled_from([None, UTC, timezone(timedelta(hours=-9, minutes=-30))])
KEYS = {int: st.integers(), str: st.text(), date: st.dates(), UUID: st.uuids()}
SCALARS = KEYS | {
    bool: st.booleans(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bytes: st.binary(),
    datetime: st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=OFFSETS).map(
        lambda at: at.replace(fold=0)
    ),
    timedelta: st.timedeltas(),
    Decimal: st.decimals(allow_nan=False),
}


def containers_of(kind):
    annotation, values = kind
    return st.sampled_from(
        [
            (list[annotation], st.lists(values, max_size=3)),
            (tuple[annotation, ...], st.lists(values, max_size=3).map(tuple)),
            (annotation | None, st.none() | values),
            (Box[annotation], values.map(Box)),
            *((dict[key, annotation], st.dictionaries(keys, values, max_size=3)) for key, keys in KEYS.items()),
        ]
    )


# Each is an annotation, and a strategy for values of it.
KINDS = st.recursive(st.sampled_from(list(SCALARS.items())), lambda kinds: kinds.flatmap(containers_of), max_leaves=4)
ODD = st.floats() | st.decimals() | st.text(st.characters(categories=["Cs", "Cc"])) | st.sampled_from([2**70, {1}])
ANYTHING = st.recursive(
    st.none() | ODD | st.one_of(*SCALARS.values()),
    lambda parts: st.lists(parts) | st.tuples(parts) | st.dictionaries(st.text() | st.integers(), parts),
    max_leaves=4,
)


def carried(annotation, value):
    return typed_task(App("memory://"), annotation).apply(value).result()


@seeded
@given(KINDS, st.data())
def test_a_value_of_its_annotation_arrives(kind, data):
    annotation, values = kind
    value = data.draw(values)
    assert repr(carried(annotation, value)) == repr(value)


@seeded
@given(KINDS | st.just((Any, None)), ANYTHING)
def test_any_other_value_arrives_equal_or_is_refused(kind, value):
    annotation, _ = kind
    try:
        arrived = carried(annotation, value)
    except InvalidArguments:
        return
    assert arrived == value
    if annotation is Any:
        assert repr(arrived) == repr(value)
    elif annotation in SCALARS:
        assert type(arrived) is annotation


def depth_of(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


TEXT = st.text('[]{}"\\a', max_size=3)


@seeded
@given(st.recursive(TEXT, lambda parts: st.lists(parts) | st.dictionaries(TEXT, parts), max_leaves=8))
def test_depth_is_read_exactly_whatever_the_text_holds(value):
    value = [[[[value]], []]]
    raw, depth = msgspec.json.encode(value), depth_of(value)
    assert is_deeper(raw, depth - 1)
    assert not is_deeper(raw, depth)
