"""Run by Django's own test runner, on each kind of database."""

import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import connection, models, transaction
from django.tasks import TaskResultStatus, default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone
from django.utils.safestring import mark_safe
from msgspec.structs import replace

from shop import tasks
from shop.models import Note
from stoker import InvalidArguments, Plugin
from stoker.contrib.django import StokerBackend, get_app, stoker_task
from stoker.engine.formats import RunError
from stoker.testing import clean_store, drain

EARLY = get_app()  # before the test database exists
nameless = lambda: None  # noqa: E731


class Size(models.TextChoices):
    LARGE = "L"


class Undo(Exception):
    pass


def finished(result, advance=0):
    drain(get_app(), advance=advance)
    result.refresh()
    return result


def stored():
    return sorted(job.arguments["text"] for job in get_app().jobs.query())


def is_shared():
    return "url" not in settings.TASKS["default"]["OPTIONS"] and get_app().url != "memory://"


class Transactions(TransactionTestCase):
    def setUp(self):
        for job in EARLY.jobs.query(limit=1000):
            job.delete()

    def test_the_store_is_the_test_database(self):
        if is_shared():
            tasks.note.enqueue("a")
            assert "test_" in EARLY.url
            with connection.cursor() as cursor:
                cursor.execute("SELECT count(*) FROM stoker_jobs")
                assert cursor.fetchone()[0] == 1
        else:
            assert EARLY.settings.url == settings.TASKS["default"]["OPTIONS"].get("url", "memory://")

    def test_a_job_is_seen_only_after_the_commit(self):
        with transaction.atomic():
            result = tasks.note.enqueue("a")
            assert stored() == []
            assert tasks.note.get_result(result.id).args == ["a"]
            if is_shared():
                with connection.cursor() as cursor:
                    cursor.execute("SELECT count(*) FROM stoker_jobs")
                    assert cursor.fetchone()[0] == 1
        assert [job.id for job in get_app().jobs.query()] == [result.id]
        assert finished(result).return_value == Note.objects.get().pk

    def test_a_rollback_stores_nothing(self):
        with suppress(Undo), transaction.atomic():
            result = tasks.note.enqueue("a")
            raise Undo
        assert stored() == []
        with pytest.raises(TaskResultDoesNotExist):
            result.refresh()

    def test_a_savepoint_takes_only_its_own_jobs_back(self):
        with transaction.atomic():
            tasks.note.enqueue("before")
            with suppress(Undo), transaction.atomic():
                undone = tasks.note.enqueue("undone")
                raise Undo
            with transaction.atomic():
                tasks.note.enqueue("kept")
            with pytest.raises(TaskResultDoesNotExist):
                undone.refresh()
        assert stored() == ["before", "kept"]

    def test_aenqueue_joins_the_transaction_around_it(self):
        with suppress(Undo), transaction.atomic():
            async_to_sync(tasks.note.aenqueue)("undone")
            raise Undo
        assert stored() == []

    def test_a_duplicate_stands_for_the_job_that_holds_the_key(self):
        first = tasks.ship.enqueue(7)
        with transaction.atomic():
            second = tasks.ship.enqueue(order_id=7)
        assert second.id == first.id
        assert len(get_app().jobs.query()) == 1

    def test_a_coroutine_uses_the_orm(self):
        assert finished(tasks.anote.enqueue("a")).return_value == Note.objects.get().text == "a"


class InATestCase(TestCase):
    def test_a_result_can_be_read_back(self):
        assert tasks.note.get_result(tasks.note.enqueue("a").id).status == TaskResultStatus.READY


class Backend(TestCase):
    def setUp(self):
        self.app = self.enterContext(clean_store(get_app()))

    def test_arguments_come_back_as_they_were_passed(self):
        for args, kwargs in [
            ([], {}),
            ([1], {"second": 2}),
            ([], {"first": 1, "second": 2}),
            ([], {"second": [2]}),
            ([1, 2, 3, 4], {"flag": True, "colour": "red"}),
        ]:
            result = tasks.echo.get_result(tasks.echo.enqueue(*args, **kwargs).id)
            assert (result.args, result.kwargs) == (args, kwargs)
            assert finished(result).return_value == tasks.echo.call(*args, **kwargs)

    def test_a_plugin_does_not_change_that(self):
        class Stamp(Plugin):
            def around_enqueue(self, jobs):
                jobs[0].metadata["by"] = "us"
                return super().around_enqueue(jobs)

        self.addCleanup(self.app.plugins.remove, self.app.use(Stamp()))
        assert tasks.echo.get_result(tasks.echo.enqueue(first=1).id).kwargs == {"first": 1}

    def test_values_arrive_as_json(self):
        result = tasks.echo.enqueue((Size.LARGE, mark_safe("<b>")), {1: b"x"})
        assert finished(result).return_value[:2] == [["L", "<b>"], {"1": "x"}]

    def test_what_cannot_run_is_refused(self):
        with pytest.raises(TypeError, match="datetime"):
            tasks.echo.enqueue(datetime.now(UTC))
        with pytest.raises(InvalidArguments, match="text"):
            tasks.note.enqueue()
        with pytest.raises(InvalidTask, match="lambda"):
            task(nameless)
        assert self.app.jobs.query() == []

    def test_a_decorator_may_supply_arguments(self):
        assert finished(tasks.greet.enqueue("Ada")).return_value == "hello Ada"

    def test_higher_priority_runs_first(self):
        for priority in (0, -100, 100):
            result = tasks.note.using(priority=priority).enqueue(str(priority))
            assert tasks.note.get_result(result.id).task == tasks.note.using(priority=priority)
        drain(self.app)
        assert [note.text for note in Note.objects.order_by("pk")] == ["100", "0", "-100"]

    def test_run_after_defers(self):
        for uses_zones in (True, False):
            with override_settings(USE_TZ=uses_zones), clean_store(self.app):
                due = timezone.now() + timedelta(hours=1)
                result = tasks.echo.using(run_after=due, queue_name="mail").enqueue()
                assert tasks.echo.get_result(result.id).task == result.task
                assert finished(result, advance=3500).status == TaskResultStatus.READY
                assert finished(result, advance=101).status == TaskResultStatus.SUCCESSFUL
                assert result.enqueued_at < due <= result.started_at <= result.finished_at

    def test_the_context_counts_attempts(self):
        result = finished(tasks.third_time.enqueue("word"))
        assert result.return_value == [result.id, "RUNNING", 2, "word"]
        assert result.attempts == 3

    def test_a_coroutine_gets_its_context(self):
        result = finished(tasks.own_id.enqueue())
        assert result.return_value == result.id

    def test_retries_come_from_the_settings(self):
        results = [finished(each.enqueue(), advance=600) for each in (tasks.fail, tasks.stubborn)]
        assert [(result.status, result.attempts) for result in results] == [("FAILED", 2), ("FAILED", 4)]
        assert [result.errors[-1].exception_class for result in results] == [tasks.Declined, ValueError]
        assert 'raise ValueError("no")' in results[1].errors[0].traceback

    def test_a_result_that_is_not_json_fails_without_a_retry(self):
        result = finished(tasks.unstorable.enqueue(), advance=600)
        assert (result.status, result.attempts) == ("FAILED", 1)
        assert "not JSON" in result.errors[0].traceback

    def test_signals(self):
        heard = []
        for name in ("enqueued", "started", "finished"):

            def hear(sender, task_result, name=name, **_):
                heard.append((name, sender, task_result.status))

            getattr(signals, f"task_{name}").connect(hear, weak=False)
            self.addCleanup(getattr(signals, f"task_{name}").disconnect, hear)
        for each, runs, end in (
            (tasks.echo, 1, "SUCCESSFUL"),
            (tasks.own_id, 1, "SUCCESSFUL"),
            (tasks.fail, 2, "FAILED"),
        ):
            heard.clear()
            finished(each.enqueue(), advance=600)
            expected = [("enqueued", "READY"), *[("started", "RUNNING")] * runs, ("finished", end)]
            assert heard == [(name, StokerBackend, status) for name, status in expected]

    def test_results_that_are_not_there(self):
        for result_id in ("", "nonsense", "0" * 26):
            with pytest.raises(TaskResultDoesNotExist):
                default_task_backend.get_result(result_id)
        with pytest.raises(TaskResultMismatch):
            tasks.note.get_result(tasks.echo.enqueue().id)

    def test_a_job_can_name_only_a_task(self):
        for name in ("shop.bystander.run", "os.getpid", "shop.tasks.with_greeting"):
            job = self.app.enqueue(name)
            assert drain(self.app) == 0
            with pytest.raises(TaskResultDoesNotExist):
                default_task_backend.get_result(job.id)
        assert "shop.bystander" not in sys.modules

    def test_a_stored_error_imports_nothing(self):
        from stoker.contrib.django.homes import home_of
        from stoker.engine.formats import Notes

        error = RunError("Boom", "", "shop.bystander.Boom: no\n", timezone.now())
        row = replace(self.app.jobs.get(tasks.echo.enqueue().id)._row, notes=Notes((error,)).encode())
        (found,) = home_of("default").declare(tasks.echo).result_of(row).errors
        with pytest.raises(ValueError, match=r"shop\.bystander\.Boom"):
            _ = found.exception_class

    def test_a_transaction_of_the_code_under_test(self):
        with self.captureOnCommitCallbacks(execute=True), transaction.atomic():
            result = tasks.note.enqueue("a")
            assert stored() == []
        assert finished(result).status == "SUCCESSFUL"

    def test_stokers_own_features_reach_a_task(self):
        jobs = self.app.enqueue_many(stoker_task(tasks.note).prepare(text) for text in "ab")
        assert finished(tasks.note.get_result(jobs[1].id)).return_value == Note.objects.get(text="b").pk

    async def test_the_async_calls(self):
        result = await tasks.echo.aenqueue(1)
        assert (await tasks.echo.aget_result(result.id)).args == [1]
