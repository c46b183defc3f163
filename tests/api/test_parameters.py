"""Every shape of signature, under postponed annotations."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, NoReturn

import pytest

from stoker import App, ConfigError, Fatal, InvalidArguments
from stoker.testing import drain

from .tools import in_loop, only_on

if TYPE_CHECKING:
    from decimal import Decimal

DAY = date(2027, 1, 31)


@App("memory://").task
def defined_first(later: DefinedLater) -> DefinedLater:
    return later


@dataclass
class DefinedLater:
    day: date


def test_an_annotation_may_name_a_class_further_down():
    assert defined_first.using(priority=1).apply(DefinedLater(DAY)).result() == DefinedLater(DAY)
    assert defined_first.using(priority=2).signature is defined_first.signature


def test_an_annotation_may_name_a_local_class(local):
    @dataclass
    class Local:
        day: date

    @local.task
    def carry(values: list[Local]) -> Local:
        return values[0]

    assert carry.apply([Local(DAY)]).result() == Local(DAY)


def test_an_annotation_only_for_type_checkers_is_explained(local):
    @local.task
    def pay(amount: Decimal): ...

    with pytest.raises(ConfigError, match=r"'Decimal' is not defined.*top level"):
        pay.enqueue(1)


def test_a_task_may_never_return(local):
    @local.task
    def refuse() -> NoReturn:
        raise Fatal

    assert refuse.apply().errors[0].type == "Fatal"


def test_defaults_are_the_functions_own_and_are_not_stored(local):
    missing = object()

    @local.task
    def look(a: int, b: date = missing, c: int = None) -> list[bool]:  # noqa: RUF013
        return [b is missing, c is None]

    assert look.apply(1).arguments == {"a": 1}
    assert look.apply(1).result() == look.apply(c=None, a=1).result() == [True, True]
    assert look.apply(1, DAY, 2).result() == [False, False]


def test_every_kind_of_parameter_is_bound_as_python_would(local):
    @local.task
    def shapes(a: int, b: int = 2, /, c: int = 3, *rest: date, d: int = 4, **more: date) -> str:
        return repr((a, b, c, rest, d, more))

    for args, kwargs in [((1,), {}), ((1,), {"c": 0, "a": DAY}), ((1, 0, 0, DAY, DAY), {"d": 0, "rest": DAY})]:
        assert shapes.apply(*args, **kwargs).result() == shapes(*args, **kwargs)
    assert shapes.apply(1, 2, 3, DAY, e=DAY).arguments == {"a": 1, "b": 2, "c": 3, "rest": (DAY,), "more": {"e": DAY}}
    with pytest.raises(InvalidArguments, match="argument 'more'"):
        shapes.enqueue(1, e="tomorrow")


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [((), {"b": 1}, "missing.*'a'"), ((1, 2), {}, "too many"), ((1,), {"b": 1, "c": 1}, "unexpected.*'c'")],
)
def test_a_call_that_does_not_bind_is_refused(local, args, kwargs, words):
    @local.task(name="pair")
    def pair(a: int, *, b: int): ...

    with pytest.raises(InvalidArguments, match=f"pair: .*{words}"):
        pair.enqueue(*args, **kwargs)


@in_loop
async def test_parameters_may_have_the_names_that_we_use(local):
    @local.task
    def clash(self: int, queue: int, delay: int, call: int, args: int, _kwargs: int) -> list[int]:
        return [self, queue, delay, call, args, _kwargs]

    given = {"self": 1, "queue": 2, "delay": 3, "call": 4, "args": 5, "_kwargs": 6}
    jobs = [clash.enqueue(**given), await clash.aenqueue(**given), local.enqueue(clash.name, given)]
    jobs += [*local.enqueue_many([clash.prepare(**given)]), clash.apply(**given), await clash.aapply(**given)]
    drain(local)
    assert [job.result(0) for job in jobs] == [clash(**given)] * 6


@only_on("sqlite")
def test_by_name_other_keywords_stand_beside_the_rest(app, make_app):
    @app.task(name="tag")
    def tag(item: int, **days: date) -> dict[str, date]:
        return days

    arguments = {"item": 1, "sold": "2027-01-31"}
    jobs = [sender.enqueue("tag", arguments) for sender in (app, make_app())]
    drain(app)
    assert [app.jobs.get(job.id).result() for job in jobs] == [{"sold": DAY}] * 2


@only_on("sqlite")
def test_a_job_from_an_older_version_of_its_task(app, make_app):
    @app.task(name="greet")
    def greet(to: str, added_since: int = 1) -> int:
        return added_since

    sender = make_app()
    fits, misfit = sender.enqueue("greet", {"to": "a"}), sender.enqueue("greet", {"to": "a", "removed_since": 1})
    assert drain(app, advance=60) == 2
    assert fits.result() == 1
    misfit = app.jobs.get(misfit.id)
    assert (misfit.status, misfit.arguments) == ("failed", {"to": "a", "removed_since": 1})
    assert "removed_since" in misfit.errors[0].message
