"""Cached functions: their keys, their results, and what is refused."""

import asyncio
import enum
import functools
import inspect
import itertools
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest

from stoker import App, ConfigError, InvalidArguments, TooLarge
from stoker.testing import drain
from tests.api.tools import in_loop

from .conftest import everywhere


@dataclass
class Product:
    price: Decimal


@dataclass
class Offer:
    price: Decimal


class Query(pydantic.BaseModel):
    text: str


class Size(enum.IntEnum):
    SMALL = 1


def counting(cache, **options):
    """A cached function that returns the number of its runs."""
    runs = itertools.count(1)

    @cache.cached(**options)
    def f(a, b=0):
        return next(runs)

    return f


@everywhere
def test_calls_that_mean_the_same_share_an_entry(app, cache):
    f = counting(cache, ttl=100)
    assert [f(1), f(1, 0), f(a=1), f(b=0, a=1), f("1"), f(True)] == [1, 1, 1, 1, 2, 3]
    assert (cache.hits, cache.misses) == (3, 3)
    f.invalidate(a=1)
    assert [f(1), f("1"), f.warm(1), f(1)] == [4, 2, 5, 5]
    drain(app, advance=101)
    assert f(1) == 6


def test_a_frozendict_has_the_key_of_an_equal_dict(local):
    f = counting(local)
    assert [f(frozendict(a=1, b=2)), f({"b": 2, "a": 1}), f(frozendict(a=2))] == [1, 1, 2]


def test_values_that_differ_have_different_keys(local):
    f, noon = counting(local), datetime(2030, 1, 1, 12)
    values = [None, "None", 1, 1.0, Decimal(1), Size.SMALL, b"1", [1], (1,), {1}, {1: 1}, {"1": 1}, [], (), {}, set()]
    values += [["a,b"], ["a", "b"], [[1], 2], [[1, 2]], Product(1), Offer(1), Product, Query(text="a"), Query(text="b")]
    values += [noon, noon.date(), noon.replace(tzinfo=UTC), noon.replace(tzinfo=ZoneInfo("Europe/London"))]
    values += ["x" * 10**5, "x" * 10**5 + "y", 10**5000, "\ud800", UUID(int=1), str(UUID(int=1))]
    assert [f(value) for value in values * 2] == list(range(1, len(values) + 1)) * 2
    assert f({"a": 1, "b": 2}) == f({"b": 2, "a": 1})


def test_a_key_is_the_same_in_every_process(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import stoker\n@stoker.App('memory://').cache.cached\ndef f(a): ...\nprint(f.key(set('abcd')))"
    )
    for seed, command in enumerate((["shop.py"], ["-c", "import shop"]), 1):
        variables = os.environ | {"PYTHONHASHSEED": str(seed)}
        key = subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=variables, text=True)
        assert key.strip() == "shop.f(set('a','b','c','d'))"


def test_every_kind_of_parameter_counts(local):
    unset = object()

    @local.cached
    def f(a, /, *rest, flag=unset, **others):
        return 1

    assert f.key(1, x=1, y=2) == f.key(1, y=2, x=1)
    assert len({f.key(1), f.key(1, 2), f.key(1, flag=2), f.key(1, flag="default"), f.key(1, a=2)}) == 5
    g = counting(local)
    for wrong in (lambda: g(), lambda: g(1, a=1), lambda: g(1, c=1), lambda: g(1, 2, 3)):
        with pytest.raises(TypeError, match=r"\.f: "):
            wrong()


def test_an_argument_without_identity_needs_a_key(local):
    with pytest.raises(InvalidArguments, match=r"argument 'b' holds a object.*key="):
        counting(local)(1, [object()])
    with pytest.raises(InvalidArguments, match="no identity"):
        counting(local, key="{a}")(object())
    for key in ("k:{a}", lambda a, b=0: f"j:{a}"):
        f = counting(local, key=key)
        assert [f(1, object()), f(1, object()), f(2)] == [1, 1, 2]
    assert local.get("k:2") == local.get("j:2") == 2


def test_an_argument_that_holds_itself_is_refused(local):
    endless = []
    endless.append(endless)
    with pytest.raises(TooLarge, match="holds itself"):
        counting(local)(endless)


def test_a_template_reads_like_an_f_string(local):
    f = counting(local, key="{a.price}/{b}")
    assert f.key(Product(Decimal("1.5")), date(2030, 1, 2)) == "1.5/2030-01-02"
    assert f.key({"price": UUID(int=0)}, Size.SMALL) == f"{UUID(int=0)}/1"
    with pytest.raises(InvalidArguments, match=r"no 'a\.price'"):
        f(1)


@everywhere
def test_results_come_back_typed_and_apart_and_none_is_a_hit(cache):
    @cache.cached
    def find(price: int) -> list[Product] | None:
        return [Product(Decimal(price))] if price else None

    for _ in range(3):
        assert find(0) is None
        assert find(2).pop() == Product(Decimal(2))
    assert cache.misses == 2


@everywhere
def test_a_result_of_an_earlier_shape_is_loaded_afresh(cache):
    @cache.cached(key="k")
    def product() -> Product:
        return Product(Decimal(1))

    cache.set("k", "an earlier shape")
    assert product() == product() == Product(Decimal(1))
    assert cache.misses == 1


def test_a_result_that_would_change_is_refused_and_a_large_one_passes_by(local, caplog):
    with pytest.raises(InvalidArguments, match="the result should be plain JSON"):
        local.cached(key="k")(lambda: (1, 2))()
    local.configure(max_bytes=1 << 16)
    large = local.cached(key="k")(lambda: "x" * 10_000)
    assert large() == large() == "x" * 10_000
    assert local.hits == 0
    assert caplog.text.count("not cached") == 1
    with pytest.raises(TooLarge):
        large.warm()


@in_loop
async def test_methods_are_bound_in_every_call(local):
    runs = itertools.count(1)

    class Shop:
        def __init__(self, id):
            self.id = id

        @local.cached(key="shop:{self.id}:{page}")
        async def picks(self, page: int) -> int:
            return next(runs)

        @local.cached
        def total(self) -> int:
            return next(runs)

        @local.cached
        @classmethod
        def kind(cls) -> str:
            return cls.__name__

    class Known(Shop):
        def __cache_key__(self):
            return self.id

    assert [await Shop(1).picks(1), await Shop(1).picks(page=1), await Shop(2).picks(1)] == [1, 1, 2]
    await Shop(1).picks.ainvalidate(1)
    assert [await Shop(1).picks(1), await Shop(1).picks.awarm(1), Shop(1).picks.warm(1)] == [3, 4, 5]
    assert await Shop.picks(Shop(1), 1) == 5
    with pytest.raises(InvalidArguments, match="argument 'self' is a Shop"):
        Shop(1).total()
    assert [Known(1).total(), Known(1).total(), await Known(2).total.awarm()] == [6, 6, 7]
    assert (Shop.kind(), Known(1).kind()) == ("Shop", "Known")
    assert inspect.iscoroutinefunction(Shop(1).picks)
    assert not inspect.iscoroutinefunction(Shop.total)
    assert list(inspect.signature(Shop(1).picks).parameters) == ["page"]


def test_a_cached_coroutine_can_be_a_task(app, cache):
    @app.task
    @cache.cached
    async def double(number: int) -> Decimal:
        return Decimal(number * 2)

    jobs = [double.enqueue(2) for _ in range(2)]
    drain(app)
    assert [job.result() for job in jobs] == [4, 4]
    assert cache.misses == 1


def test_what_cannot_be_cached_is_refused_where_it_is_declared(local):
    def generator():
        yield

    def opaque() -> itertools.count: ...

    counting(local)
    for declare, reason in (
        (lambda: local.cached(60), "by keyword"),
        (lambda: local.cached(ttl=0), "ttl"),
        (lambda: local.cached(generator), "generator"),
        (lambda: local.cached(opaque), "cannot be carried"),
        (lambda: local.cached(lambda: 1), "key="),
        (lambda: local.cached(functools.partial(divmod, 1)), "key="),
        (lambda: counting(local), "would share results"),
        (lambda: counting(local, key="{c}"), "not a parameter"),
    ):
        with pytest.raises(ConfigError, match=reason):
            declare()


def test_closures_and_wrappers_have_keys_of_their_own(local):
    def make(tenant):
        @App("memory://").cache.cached
        def price(x: int) -> str:
            return f"{tenant}{x}"

        return price

    def times(factor, function):
        return functools.wraps(function)(lambda x: function(x) * factor)

    def base(x: int) -> int:
        return x

    assert make("a").key(1) == make("a").key(1) != make("b").key(1)
    assert "hunter2" not in make("hunter2").key(1)
    negated = functools.wraps(base)(lambda x: -base(x))
    assert [local.cached(each)(1) for each in (base, times(2, base), times(3, base), negated)] == [1, 2, 3, -1]


def test_a_method_of_a_pydantic_model(local):
    class Basket(pydantic.BaseModel):
        items: int

        @local.cached
        def total(self) -> int:
            return self.items * 2

    assert [Basket(items=items).total() for items in (1, 2, 1)] == [2, 4, 2]
    assert local.stats()["hits"] == 1
    assert not inspect.iscoroutinefunction(local.cached(functools.partial(round, ndigits=1), key="{number}"))


@pytest.mark.parametrize("template", ["{a}:{b}", "{a}{b}", "{a},{b}!", "{a}'{b}", "{a}::{b}"])
def test_a_template_keeps_different_arguments_apart(local, template):
    f = local.cached(lambda a, b: None, key=template)
    values = ["", "x", "y", "xy", "x:y", "y:x", "x:", ":x", "'x:y'", "'", None, "None", True, "True", (1, 2), "(1,2)"]
    pairs = list(itertools.product(values, repeat=2))
    assert len({f.key(*pair) for pair in pairs}) == len(pairs)


def test_a_template_leaves_ordinary_values_readable(local):
    f = local.cached(lambda a, b: None, key="user:{a}:{b}")
    assert [f.key(7, "a@b.c"), f.key("7", "https://b.c/")] == ["user:7:a@b.c", "user:7:https://b.c/"]


def test_brief_event_loops_leave_no_threads(cache):
    cache.set("a", 1)
    before = threading.active_count()
    for _ in range(30):
        cache.loads.shelf.reads_at_once = False
        assert asyncio.run(cache.aget("a")) == 1
    assert threading.active_count() < before + 15
