"""What a task sees, and what its caller gets back."""

import asyncio
import json
import logging
import threading

import pytest

from stoker import App, InvalidArguments, JobFailed, NotFound, current_job
from stoker.testing import drain
from tests.support.places import wait_for

from .tools import PATIENCE, echo_task, failing_task, in_loop


def test_a_task_knows_its_job(local):
    @local.task
    def look(n: int) -> list:
        job = current_job()
        return [job.id, job.attempt, job.arguments, job.cancelled, job.context, job.scheduled_for.isoformat()]

    job = look.using(delay=60).enqueue(1)
    drain(local, advance=60)
    assert job.result() == [job.id, 1, {"n": 1}, False, {}, job.run_at.isoformat()]
    with pytest.raises(NotFound, match="apply"):
        look(1)


def test_progress_is_seen_while_the_job_runs(app):
    go_on = threading.Event()

    @app.task
    def work():
        current_job().report_progress(25.9)
        go_on.wait(PATIENCE)
        current_job().report_progress(100)

    job = work.enqueue()
    with app.worker():
        wait_for(lambda: job.refresh().progress == 25)
        assert job.status == "active"
        go_on.set()
        job.result(PATIENCE)
    assert job.progress == 100


@pytest.mark.parametrize("percent", [-1, 101, float("nan"), "50", True])
def test_progress_is_a_percentage(local, percent):
    @local.task(attempts=1)
    def work():
        current_job().report_progress(percent)

    assert work.apply().errors[0].type == InvalidArguments.__name__


@in_loop
async def test_waiting_for_a_result_can_time_out(local):
    job = echo_task(local).enqueue(1)
    with pytest.raises(TimeoutError, match="still waiting"):
        job.result(timeout=0)
    with pytest.raises(TimeoutError, match="still waiting"):
        await job.aresult(timeout=0.01)
    job.cancel()
    with pytest.raises(JobFailed, match="was cancelled"):
        await job.aresult()
    job.delete()
    with pytest.raises(NotFound):
        job.result()


def test_a_job_as_a_dict_is_plain_json(local):
    good, bad = echo_task(local).enqueue([1]), failing_task(local, attempts=1).enqueue()
    drain(local)
    good, bad = json.loads(json.dumps([good.refresh().as_dict(), bad.refresh().as_dict()]))
    assert (good["status"], good["arguments"], good["result"]) == ("completed", {"value": [1]}, [1])
    assert (bad["result"], bad["errors"][0]["message"]) == (None, "no route")


def test_a_tasks_log_records_name_its_job(local, caplog):
    @local.task(name="chatty")
    def chatty():
        current_job().logger.warning("%d%% done", 50, extra={"shop": 7})

    job = chatty.apply()
    (record,) = caplog.records
    assert (record.message, record.job_id, record.task, record.attempt) == ("50% done", job.id, "chatty", 1)
    assert record.shop == 7


def test_a_custom_logger_gets_every_line(caplog):
    class Lines(list):
        debug = info = warning = error = list.append

    caplog.set_level(logging.DEBUG, "stoker")
    lines = Lines()
    app = App("memory://", logger=lines)

    @app.task(attempts=1)
    async def chatty():
        current_job().logger.info("from the task")
        await asyncio.sleep(0)
        raise OSError("no route")

    with app.worker(), pytest.raises(JobFailed):
        chatty.enqueue().result(PATIENCE)
    assert "from the task" in lines
    assert any("no route" in line for line in lines)
    assert [record for record in caplog.records if record.name == "stoker"] == []
