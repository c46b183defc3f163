"""Arguments and results arrive equal, as their annotated type, or are refused where they are given."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest

from stoker import App, Backoff, ConfigError, InvalidArguments, TooLarge, current_job
from stoker.testing import drain

from .tools import PATIENCE, echo_task, total, typed_task

NEW_YORK = ZoneInfo("America/New_York")
NAN = float("nan")


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 1


@dataclass(frozen=True)
class Line:
    price: Decimal
    parts: tuple[Line, ...] = ()


@dataclass(frozen=True)
class GiftLine(Line):
    note: str = ""


@dataclass
class Box[T]:
    item: T


@dataclass
class Entity:
    id: int

    def __eq__(self, other):
        return self.id == other.id


@dataclass(eq=False)
class Customer(Entity):
    email: str = ""


@dataclass
class Reading:
    value: float | None = field(compare=False)


@dataclass(eq=False, frozen=True)
class Gauge(Line):
    """Its inherited == passes over the field that it adds."""

    reading: float | None = None


@dataclass
class Tree:
    branches: list[Tree]


class Point(NamedTuple):
    x: int
    day: date


class Address(TypedDict):
    since: date


class Parcel(msgspec.Struct):
    id: UUID


class Plain:
    def __init__(self, x: int):
        self.x = x


@dataclass
class HoldsPlain:
    inner: Plain


CARRIED = [
    (None, None),
    (bool, False),
    (int, 2**70),
    (int, -(2**63) - 1),
    (float, -0.0),
    (float, 1e-320),
    (str, 'a\0b"\\\n\u2028😀'),
    (bytes, b"\xff\0"),
    (date, date(2027, 1, 31)),
    (datetime, datetime(2027, 1, 31, 1, 2, 3, 4, timezone(timedelta(hours=5, minutes=45)))),
    (datetime, datetime(2027, 1, 31)),
    (time, time(1, 2, tzinfo=UTC)),
    (timedelta, timedelta(days=-1, microseconds=1)),
    (Decimal, Decimal("0.10")),
    (UUID, UUID(int=7)),
    (Path, Path("a/b")),
    (Colour, Colour.RED),
    (Level, Level.HIGH),
    (Literal["a", 1], 1),
    (NewType("Id", UUID), UUID(int=7)),
    (Annotated[date, "a note"], date.min),
    (date | None, None),
    (int | str, "1"),
    (list[int], []),
    (dict[str, int], {}),
    (dict[int, str], {1: "a"}),
    (dict[date, list[Colour]], {date.max: [Colour.RED]}),
    (frozendict[date, Any], frozendict({date.min: [1]})),
    (Mapping[str, Decimal], {"a": Decimal("1E+3")}),
    (Sequence[date], [date.min]),
    (tuple[int, bytes], (1, b"a")),
    (set[UUID], {UUID(int=1)}),
    (frozenset[int], frozenset([1])),
    (Line, Line(Decimal("1.50"), (Line(Decimal(0)),))),
    (Box[date], Box(date.min)),
    (Customer, Customer(1, "a@example.com")),
    (Reading, Reading(1.5)),
    (Point, Point(1, date.min)),
    (Address, {"since": date.min}),
    (Parcel, Parcel(UUID(int=7))),
    (Any, {"a": [None, True, 2**70, 1.0, "\0", [], {}]}),
    (object, [1]),
]

REFUSED = [
    *((int, value) for value in ("1", 1.0, True, None, 10**5000)),
    *((float, value) for value in (NAN, float("inf"), 2**53 + 1, Decimal("0.1"))),
    *((Any, value) for value in (date.min, b"a", (1,), {1}, {1: "a"}, Decimal(1), Level.HIGH, [NAN], Line(Decimal(1)))),
    (Any, [frozendict(a=1)]),
    (frozendict[str, Any], frozendict(a=Level.HIGH)),
    (float | None, NAN),
    (Decimal, Decimal("NaN")),
    (Decimal, "0.10"),
    (str, "\ud800"),
    (str, b"a"),
    (str, UUID(int=7)),
    (bytes, "YQ=="),
    (dict[str, int], {"\udfff": 1}),
    (dict[str, int], {1: 1}),
    (date, datetime(2027, 1, 31)),
    (datetime, "2027-01-31T00:00:00Z"),
    (datetime, datetime(1800, 1, 1, tzinfo=NEW_YORK)),  # its offset has seconds
    (time, time(1, tzinfo=NEW_YORK)),
    (Colour, "red"),
    (Literal["a"], "b"),
    (Annotated[int, msgspec.Meta(gt=0)], 0),
    (list[int], (1,)),
    (list[int], [1, "2"]),
    (set[Any], {Level.HIGH}),
    (Line, {"price": "1"}),
    (Line, Line("1")),
    (Line, GiftLine(Decimal(1), note="lost")),
    (list[Entity], [Customer(1, "lost")]),
    (Reading, Reading(NAN)),
    (Gauge, Gauge(Decimal(1), reading=NAN)),
    (Box, Box(Level.HIGH)),
    (list[Box], [Box(1), Box({"a": [Level.HIGH]})]),
    (list[Box[time]], [Box(time(1)), Box(time(1, tzinfo=NEW_YORK))]),
    (Address, {"since": date.min, "lost": 1}),
]


def numbered(cases):
    return [pytest.param(*case, id=f"{n}-{type(case[1]).__name__}") for n, case in enumerate(cases)]


def test_every_type_arrives_after_a_delay_and_a_retry(app):
    def declare(number, annotation):
        def carry(value):
            if current_job().attempt == 1:
                raise OSError
            arrived[number] = value
            return value

        carry.__annotations__ = {"value": annotation, "return": annotation}
        return app.task(carry, name=f"carry {number}", delay=0.01, backoff=Backoff.fixed(0.01))

    arrived = {}
    jobs = app.enqueue_many(declare(n, annotation).prepare(value) for n, (annotation, value) in enumerate(CARRIED))
    with app.worker():
        for number, (job, (_, value)) in enumerate(zip(jobs, CARRIED, strict=True)):
            seen = [job.result(PATIENCE), arrived[number], job.arguments["value"]]
            assert list(map(repr, seen)) == [repr(value)] * 3


@pytest.mark.parametrize(("annotation", "value"), numbered(REFUSED))
def test_what_would_change_is_refused_as_an_argument_and_as_a_result(local, annotation, value):
    with pytest.raises(InvalidArguments, match=r"^carry: argument 'value' "):
        typed_task(local, annotation).enqueue(value)

    def give():
        return value

    give.__annotations__ = {"return": annotation}
    job = local.task(give, name="give").apply()
    assert (job.status, job.attempt) == ("failed", 1)
    assert job.errors[0].message.startswith("give: the result ")


@pytest.mark.parametrize(
    "annotation",
    [
        *(Plain, HoldsPlain, list[Plain], Callable[[], int], Iterable[int], complex, Line | Entity, "a |"),
        *(dict[Point, int], frozendict[Point, int]),
    ],
    ids=str,
)
def test_an_annotation_that_cannot_be_carried_is_refused_at_decoration(local, annotation):
    with pytest.raises(ConfigError, match=r"^carry: .* cannot be (carried|resolved)"):
        typed_task(local, annotation)


def test_a_value_becomes_its_annotated_type_if_that_is_equal(local):
    class Stamp(datetime):
        __slots__ = ()

    for annotation, value in [(float, 1), (Decimal, 1), (int, Level.HIGH), (datetime, Stamp(2027, 1, 1, tzinfo=UTC))]:
        arrived = typed_task(local, annotation).apply(value).result()
        assert (type(arrived), arrived) == (annotation, value)


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_the_repeated_hour_keeps_its_instant_and_offset(local, fold):
    at = datetime(2027, 11, 7, 1, 30, tzinfo=NEW_YORK, fold=fold)
    alone = typed_task(local, datetime).apply(at).result()
    (boxed,) = typed_task(local, list[Box[datetime]]).apply([Box(at)]).result()
    assert alone.isoformat() == boxed.item.isoformat() == f"2027-11-07T01:30:00-0{4 + fold}:00"


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (datetime, "tomorrow", "should be a datetime, got str ('tomorrow')."),
        (int, None, "should be an int, got None."),
        (list[float], [NAN], "holds NaN or infinity, which JSON cannot carry."),
        (frozendict[str, float], frozendict(a=NAN), "holds NaN or infinity, which JSON cannot carry."),
        (str, "\ud800", "holds a lone surrogate, which is not valid Unicode."),
        (Sequence[date], (), "should be a Sequence[date], got tuple (()): it would arrive as list ([])."),
        (list[int], ["a"], "should be a list[int], got list (['a']): Expected `int`, got `str` - at `$[0]`."),
    ],
)
def test_a_refusal_names_the_task_the_argument_and_the_value(local, annotation, value, words):
    with pytest.raises(InvalidArguments) as caught:
        typed_task(local, annotation, name="shop.welcome").enqueue(value)
    assert str(caught.value) == f"shop.welcome: argument 'value' {words}"


@pytest.mark.parametrize(
    ("annotation", "value", "reason"),
    [
        (Address, {"since": date.min, "lost": 1}, "the key 'lost' is not declared"),
        (list[Address], [{"since": date.min, "lost": 1}], "the key 'lost' is not declared"),
        (Address | None, {}, "missing required field `since`"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, "Expected `int` >= 1"),
        (Annotated[float, msgspec.Meta(le=1)], 2, "Expected `float` <= 1"),
        (Annotated[str, msgspec.Meta(max_length=2)] | None, "abc", "Expected `str` of length <= 2"),
    ],
)
def test_a_value_of_the_right_class_is_told_what_else_is_wrong(local, annotation, value, reason):
    with pytest.raises(InvalidArguments, match=reason):
        typed_task(local, annotation).enqueue(value)


def test_an_unannotated_argument_says_how_to_send_more(local):
    with pytest.raises(InvalidArguments, match=r"should be plain JSON .* Annotate its type"):
        echo_task(local).enqueue(date.min)


def nested(depth):
    value = ["[{" * 200]  # brackets in text are no nesting
    for level in range(depth - 1):
        value = {"in": value} if level % 2 else [value]
    return value


def test_nesting_is_limited(local):
    echo, circle = echo_task(local), []
    circle += [circle, circle]
    assert echo.apply(nested(100)).result() == nested(100)
    for value in (nested(101), nested(50_000), circle):
        with pytest.raises(TooLarge, match="100 levels"):
            echo.enqueue(value)
    circle.insert(0, object())
    with pytest.raises(InvalidArguments):
        echo.enqueue(circle)


def test_nesting_is_limited_under_an_annotation_too():
    tree, annotation, lists = Tree([]), int, 0
    for _ in range(101):
        tree, annotation, lists = Tree([tree]), list[annotation], [lists]
    for kind, value in ((Tree, tree), (annotation, lists)):
        with pytest.raises(TooLarge, match="100 levels"):
            typed_task(App("memory://"), kind).enqueue(value)


def test_a_large_argument_is_refused_and_a_large_result_fails_once(app):
    @app.task
    def repeat(text: str, times: int) -> str:
        return text * times

    with pytest.raises(TooLarge, match=r"2,000,021 bytes, and the limit is 1,048,576"):
        repeat.enqueue("x" * 2_000_000, 1)
    large, largest_kept = repeat.enqueue("x", 2_000_000), repeat.enqueue("x" * 524_287, 2)
    assert drain(app, advance=60) == total(app) == 2
    assert len(largest_kept.result()) == (1 << 20) - 2
    (error,) = large.refresh().errors
    assert (large.status, error.type) == ("failed", "TooLarge")
    assert "2,000,002 bytes, and the limit is 1,048,576" in error.message


def test_the_size_limit_is_the_apps_to_set():
    echo = echo_task(App("memory://", max_payload=len('{"value":"ab"}')))
    echo.enqueue("ab")
    with pytest.raises(TooLarge):
        echo.enqueue("aé")


def test_a_bad_result_does_not_harm_its_batch_mates(app):
    results = ["\0", NAN, "\ud800", "fine"]

    @app.task
    async def give(number: int):
        return results[number]

    jobs = app.enqueue_many(map(give.prepare, range(4)))
    with app.worker():
        assert [jobs[0].result(PATIENCE), jobs[3].result(PATIENCE)] == ["\0", "fine"]
    assert [(job.refresh().status, job.attempt) for job in jobs[1:3]] == [("failed", 1)] * 2
