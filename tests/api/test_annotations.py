"""Annotations that Python evaluates only when asked: for type checkers alone, further down, or imported lazily."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

import pytest

from stoker import App, ConfigError, InvalidArguments
from stoker.testing import drain

if TYPE_CHECKING:
    from decimal import Decimal

    from stoker import Job

DAY = date(2027, 1, 31)
early = App("memory://")
heard = []


@early.task
def first_of(values: list[Later], otherwise: Later | None = None) -> Later | None:
    return values[0] if values else otherwise


@early.cache.cached
def load(day: date) -> list[Later]:
    return [Later(day)]


@early.queue("inbox").subscribe
def receive(message: Later) -> None:
    heard.append(message)


@dataclass
class Later:
    day: date


type Days = list[date]
type Tree = list[Tree] | int


def test_a_task_may_name_a_class_further_down():
    assert first_of.apply([Later(DAY)]).result() == first_of.apply([], Later(DAY)).result() == Later(DAY)
    with pytest.raises(InvalidArguments, match=r"should be a list\[Later\]"):
        first_of.enqueue([DAY])


def test_a_cached_function_may_name_a_class_further_down():
    assert [load(DAY), load(DAY)] == [[Later(DAY)]] * 2


def test_a_subscriber_may_name_a_class_further_down():
    early.queue("inbox").push({"day": "2027-01-31"})
    drain(early)
    assert heard == [Later(DAY)]


def test_a_local_class_may_come_after_its_task(local):
    @local.task
    def carry(values: list[Local]) -> Local:
        return values[0]

    @dataclass
    class Local:
        day: date

    assert carry.apply([Local(DAY)]).result() == Local(DAY)


def test_a_name_for_type_checkers_is_explained_where_it_is_needed(local):
    @local.task
    def pay(amount: Decimal): ...

    with pytest.raises(ConfigError, match=r"'Decimal' is not defined.*top level"):
        pay.enqueue(1)


def test_a_name_for_type_checkers_is_left_alone_where_it_is_not_needed(local):
    results = []

    @local.on("completed")
    def note(job: Job[int]) -> None:
        results.append(job.result())

    @local.cache.cached
    def double(amount: Decimal | int) -> int:
        return 2 * amount

    @local.queue("amounts").subscribe
    def count(message: int, context: Decimal) -> int:
        return double(message)

    local.queue("amounts").push(4)
    drain(local)
    assert results == [8]


def test_type_parameters_and_aliases(local):
    @local.task
    def carry[T](value: T, days: Days) -> tuple[T, Days]:
        return value, days

    def climb(tree: Tree): ...

    assert carry.apply("a", [DAY]).result() == ("a", [DAY])
    with pytest.raises(InvalidArguments, match="argument 'days'"):
        carry.enqueue("a", ["b"])
    with pytest.raises(ConfigError, match=r"argument 'tree' .* alias in it names itself"):
        local.task(climb)


TASKS = """
import functools
from stoker import App
from stoker.testing import drain
lazy from models import Order
lazy from nowhere import Missing

app = App("memory://")

@app.task
def ship(order: Order) -> Order:
    return order

@app.cache.cached
def find(number: int) -> Order:
    return Order(number)

@app.queue("orders").subscribe
def receive(message: Order):
    print(message)

class Audit:
    @functools.cache
    def note(self, job: Order, level: int = 0): ...

app.on("failed")(functools.partial(Audit().note, level=1))
"""
MODELS = """
print("importing models")
from dataclasses import dataclass
from tasks import receive

@dataclass
class Order:
    number: int
"""


def run_beside(folder, program, tasks=TASKS):
    (folder / "tasks.py").write_text(tasks)
    (folder / "models.py").write_text(MODELS)
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    return done.stdout.splitlines(), done.stderr


@pytest.mark.parametrize("heading", ["", "from __future__ import annotations"], ids=["deferred", "as text"])
def test_a_lazy_import_waits_for_first_use_and_so_may_break_a_cycle(tmp_path, heading):
    program = """
from tasks import app, drain, find, ship
print("declared")
print(app.enqueue("tasks.ship", {"order": {"number": 1}}).arguments["order"], find(2))
app.queue("orders").push({"number": 3})
drain(app)
"""
    printed = ["declared", "importing models", "Order(number=1) Order(number=2)", "Order(number=3)"]
    assert run_beside(tmp_path, program, heading + TASKS) == (printed, "")


def test_a_lazy_import_that_fails_is_named(tmp_path):
    tasks = TASKS + "@app.task\ndef lose(value: Missing): ..."
    _, errors = run_beside(tmp_path, "import tasks; tasks.lose.enqueue(1)", tasks)
    assert errors.endswith("tasks.lose: the annotation 'Missing' cannot be resolved: No module named 'nowhere'.\n")
