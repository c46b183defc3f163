"""A worker inside the caller's process."""

import asyncio
import os
import threading

import psutil
import pytest

from stoker import App, Unsupported
from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import PATIENCE, assert_untroubled, ended, is_gone, on_sqlite, summary
from tests.worker.tasks import awork, isolated, work


@pytest.mark.parametrize("options", [{"isolated": True}, {"timeout": 5}, {"on_crash": "fail"}], ids=str)
def test_a_task_that_cannot_be_isolated_is_refused_at_start(tmp_path, options):
    app = App(f"sqlite:///{tmp_path}/stoker.db")
    app.task(lambda: None, name="nested", **options)
    with pytest.raises(Unsupported, match="nested needs a process of its own"), app.worker():
        pass
    assert app.workers() == []


def test_a_job_that_asks_for_isolation_too_late_fails_and_says_why():
    app = App("memory://", attempts=1)
    task = app.task(lambda: None, name="nested")
    with app.worker():
        assert summary(ended(task.using(timeout=5).enqueue())) == ("failed", 1, ["Unsupported"])


def test_it_isolates_when_the_app_can_be_imported(app):
    with app.worker():
        stuck = work.using(timeout=0.5, attempts=1).enqueue("stuck", "hold-gil", 100)
        crash = isolated.using(attempts=1).enqueue("crash", "exit")
        assert_untroubled([work.enqueue("here"), isolated.enqueue("apart")])
        assert summary(ended(stuck)) == ("failed", 1, ["JobTimeout"])
        assert summary(ended(crash)) == ("failed", 1, ["ProcessDied"])
    pids = {entry.tag: entry.pid for entry in journal.entries("start")}
    assert pids.pop("here") == os.getpid()
    assert all(map(is_gone, pids.values()))


@on_sqlite
def test_leaving_the_block_finishes_short_jobs_and_gives_long_ones_back(app):
    short, long = work.enqueue("short", seconds=0.3), awork.enqueue("long", seconds=100)
    with app.worker(queues=["default"], grace=2):
        journal.wait("start", count=2)
    assert [summary(short), summary(long)] == [("completed", 1, []), ("waiting", 0, [])]


def test_async_with_runs_coroutines_on_the_callers_loop():
    app = App("memory://")

    @app.task
    async def loop_id() -> int:
        return id(asyncio.get_running_loop())

    async def main():
        async with app.worker():
            assert await (await loop_id.aenqueue()).aresult(PATIENCE) == await loop_id()
        await asyncio.sleep(0.01)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_lifespan_that_raises_is_raised_by_the_with():
    app = App("memory://")

    @app.lifespan
    def broken():
        raise RuntimeError("no coal")
        yield

    with pytest.raises(RuntimeError, match="no coal"), app.worker():
        pass


@on_sqlite
def test_starting_and_stopping_leaks_no_threads_or_files(app):
    def shift():
        with app.worker(queues=["default"]):
            assert_untroubled([work.enqueue("a"), awork.enqueue("b")])

    def own_threads():
        # Those for store calls belong to the process, and there is a limit to them.
        return {t for t in threading.enumerate() if t.name.startswith("stoker-") and t.name != "stoker-call"}

    shift()
    threads, files = own_threads(), psutil.Process().num_fds()
    for _ in range(15):
        shift()
    wait_for(lambda: own_threads() <= threads, message="the threads to end")
    app.close()
    assert psutil.Process().num_fds() <= files + 2
