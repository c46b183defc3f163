"""mypy and pyright both report the marked lines of the sample, and no others."""

import pytest

from tests.api.test_typing import mypy, pyright

SAMPLE = """
from typing import assert_type

from stoker import App

cache = App().cache


@cache.cached
def bare(id: int) -> list[str]:
    return []


@cache.cached(ttl=60, key=lambda id: f"k:{id}")
async def coroutine(id: int) -> bytes:
    return b""


class Shop:
    @cache.cached(key="{page}")
    def picks(self, page: int) -> float:
        return 1

    @cache.cached
    async def total(self, *, tax: bool) -> int:
        return 1

    @staticmethod
    @cache.cached
    def rate(code: str) -> float:
        return 1


assert_type(bare(1), list[str])
assert_type(bare.warm(id=1), list[str])
assert_type(coroutine.warm(1), bytes)
assert_type(Shop().picks(1), float)
assert_type(Shop.picks(Shop(), 1), float)
assert_type(Shop().picks.warm(page=1), float)
assert_type(Shop.rate("a"), float)
assert_type(cache.get("k", type=list[int]), list[int] | None)
assert_type(cache.get("k", 0, type=int), int)
Shop().picks.invalidate(1)

bare("1")  # wrong
bare.invalidate()  # wrong
Shop().picks("1")  # wrong
Shop().picks.invalidate(Shop(), 1)  # wrong
cache.set("k", 1, ttl="long")  # wrong


async def main() -> None:
    assert_type(await coroutine(1), bytes)
    assert_type(await coroutine.awarm(1), bytes)
    assert_type(await bare.awarm(1), list[str])
    assert_type(await Shop().total(tax=True), int)
    assert_type(await cache.aget("k", type=str), str | None)
    assert_type(await cache.ainvalidate("k*"), int)
    assert_type((await cache.astats())["hits"], int)

    await coroutine("1")  # wrong
    await Shop().total.ainvalidate(tax=1)  # wrong
    await cache.ainvalidate(1)  # wrong
"""


@pytest.mark.parametrize("check", [mypy, pyright])
def test_wrong_arguments_are_caught_and_results_are_known(check, tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    errors = check(tmp_path)
    wrong = {number for number, line in enumerate(SAMPLE.splitlines(), 1) if line.endswith("# wrong")}
    assert {line: message for line, message in errors.items() if line not in wrong} == {}
    assert set(errors) == wrong
