"""get, query, aggregate, counts and peek."""

import random
from dataclasses import dataclass
from datetime import UTC, date, datetime

import pytest

import stoker.jobs
from stoker import Backoff, ConfigError, InvalidArguments, Status, current_job
from stoker.testing import drain

from .tools import echo_task, failing_task, pages, recording_task

SORTS = ["created_at", "run_at", "started_at", "finished_at", "priority", "attempt"]


@pytest.fixture
def jobs(app):
    """Jobs of two queues in five statuses, oldest first."""
    echo, fail = echo_task(app), failing_task(app, backoff=Backoff.fixed(0))
    dice = random.Random(1)

    def enqueue(task, count, **options):
        return [task.using(queue="ab"[n % 2], priority=dice.randint(-1, 1), **options).enqueue(n) for n in range(count)]

    jobs = enqueue(echo, 6) + enqueue(fail, 4)
    drain(app)
    jobs += enqueue(echo, 4) + enqueue(echo, 4, delay=3600)
    jobs[-1].cancel()
    return [job.refresh() for job in jobs]


def test_get_gives_none_for_what_is_no_job(app):
    job = app.enqueue("t")
    assert app.jobs.get(job.id) == job
    assert [app.jobs.get(id) for id in ("0" * 26, "", "\0", job.id.upper() + "G")] == [None] * 4
    with pytest.raises(InvalidArguments, match="should be a str, got Job"):
        app.jobs.get(job)


def test_every_sort_pages_through_every_job_once(app, jobs):
    for field in SORTS:
        # What has not happened yet sorts as earliest.
        expected = sorted(jobs, key=lambda job: (getattr(job, field) is not None, getattr(job, field) or 0, job.id))
        for sort, order in [(field, expected), (f"-{field}", expected[::-1])]:
            found = list(pages(app, sort=sort, limit=6))
            assert [job for page in found for job in page] == order, sort
            assert [len(page) for page in found] == [6, 6, 6]
    assert app.jobs.query() == jobs[::-1]


def test_filters_combine(app, jobs):
    def found(**filters):
        return app.jobs.query(sort="created_at", **filters)

    assert found(queue="a") == jobs[::2]
    assert found(queue=["a", "b"], name="fail") == found(status=Status.FAILED) == jobs[6:10]
    assert found(status=["waiting", "cancelled"], queue="b") == [jobs[11], jobs[13], jobs[17]]
    assert found(created_after=jobs[3].created_at, created_before=jobs[6].created_at) == jobs[4:6]
    assert found(arguments={"value": 3}, name="echo") == [jobs[3], jobs[13], jobs[17]]
    extremes = {"created_after": datetime.min.replace(tzinfo=UTC), "created_before": datetime.max.replace(tzinfo=UTC)}
    assert found(kind="job", **extremes) == jobs
    assert found(queue=[]) == found(queue="c") == found(kind="message") == found(status=[]) == []


def test_a_cursor_outlives_its_job_and_ignores_newer_ones(app):
    jobs = [app.enqueue("t") for _ in range(4)]
    first = app.jobs.query(limit=2)
    first[-1].delete()
    app.enqueue("t")
    assert app.jobs.query(cursor=first.next_cursor) == [jobs[1], jobs[0]]


def test_arguments_are_matched_by_value(local):
    @dataclass
    class Order:
        shop: str
        day: date

    @local.task
    def ship(order: Order, note=None): ...

    day = date(2027, 1, 1)
    notes = [1, True, "1", 11, 'é"\n', None, [1]]
    jobs = [ship.enqueue(Order(f"shop {n}", day), note) for n, note in enumerate(notes)]
    for job, note in zip(jobs, notes, strict=True):
        assert local.jobs.query(arguments={"note": note}) == [job]
    assert local.jobs.query(arguments={"order": Order("shop 1", day)}) == [jobs[1]]
    assert local.jobs.query(arguments={"order": {"day": day}}) == jobs[::-1]
    assert local.jobs.query(arguments={"shop": "shop 1"}) == []


def test_a_search_that_runs_out_of_time_goes_on_from_its_cursor(app, monkeypatch):
    monkeypatch.setattr(stoker.jobs, "_SEARCH_BUDGET", 0)
    echo = echo_task(app)
    jobs = app.enqueue_many(echo.prepare(n % 100) for n in range(300))
    found = list(pages(app, arguments={"value": 7}, limit=10, sort="created_at"))
    assert [] in found[:-1]
    assert [job for page in found for job in page] == jobs[7::100]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"qeue": "a"}, "Did you mean 'queue'"),
        ({"status": "faild"}, "Did you mean 'failed'"),
        ({"sort": "-finished"}, "Did you mean 'finished_at'"),
        ({"limit": 0}, "limit"),
        ({"cursor": "nonsense"}, "cursor"),
        ({"cursor": 5}, "cursor"),
        ({"created_after": datetime(2027, 1, 1)}, "naive"),
        ({"queue": 5}, "queue"),
        ({"arguments": [1]}, "dict"),
        ({"arguments": {"a": object()}}, "JSON"),
    ],
)
def test_a_bad_query_says_what_is_wrong(local, query, words):
    with pytest.raises((ConfigError, InvalidArguments), match=words):
        local.jobs.query(**query)


def test_a_cursor_belongs_to_its_sort(local):
    local.enqueue_many([local.prepare("t")] * 2)
    with pytest.raises(ConfigError, match="not from a query with this sort"):
        local.jobs.query(sort="priority", cursor=local.jobs.query(limit=1).next_cursor)


def test_aggregates_count_and_average(app, jobs):
    assert app.jobs.aggregate() == [{"count": 18}]
    assert app.jobs.aggregate(by=["queue", "status"], avg=["attempt", "progress"], status=["failed", "delayed"]) == [
        {"queue": "a", "status": "delayed", "count": 2, "avg_attempt": 0, "avg_progress": 0},
        {"queue": "a", "status": "failed", "count": 2, "avg_attempt": 3, "avg_progress": 0},
        {"queue": "b", "status": "delayed", "count": 1, "avg_attempt": 0, "avg_progress": 0},
        {"queue": "b", "status": "failed", "count": 2, "avg_attempt": 3, "avg_progress": 0},
    ]
    assert app.jobs.aggregate("name", avg="attempt", arguments={"value": 0}) == [
        {"name": "echo", "count": 3, "avg_attempt": 1 / 3},
        {"name": "fail", "count": 1, "avg_attempt": 3},
    ]
    assert app.jobs.aggregate(created_after=jobs[15].created_at) == [{"count": 2}]
    assert app.jobs.aggregate(avg="attempt", queue="c") == []
    with pytest.raises(ConfigError, match="Did you mean 'status'"):
        app.jobs.aggregate("state")


def test_counts_name_every_status(app, jobs):
    expected = {"waiting": 2, "delayed": 1, "blocked": 0, "active": 0, "completed": 3, "failed": 2, "cancelled": 1}
    assert app.queue("b").counts() == app.queue("b").counts(kind="job") == expected
    assert app.queue("empty").counts() == dict.fromkeys(expected, 0)


def test_peek_shows_the_job_that_runs_next(app):
    queue, (record, _) = app.queue("default"), recording_task(app)
    record.using(delay=60, priority=9).enqueue("later")
    assert queue.peek() is None
    record.enqueue("last")
    first, _ = app.enqueue_many([record.using(priority=1).prepare("first")] * 2)
    assert queue.peek() == queue.peek() == first
    assert first.refresh().status == "waiting"


def test_a_running_job_is_listed_as_active(app):
    @app.task
    def look() -> bool:
        return app.jobs.query(status="active") == [current_job()]

    job = look.enqueue()
    drain(app)
    assert job.result() is True


def test_a_search_by_end_reads_little_beyond_its_bounds(app, monkeypatch):
    echo, read, find = echo_task(app), [], app.store.find

    def finish(count):
        jobs = app.enqueue_many(echo.prepare(n) for n in range(count))
        app.jobs.cancel(status="waiting")
        return jobs

    def counting_find(*arguments):
        for rows in find(*arguments):
            read.extend(rows)
            yield rows

    after = finish(600)[-1].refresh().finished_at
    wanted = finish(3)
    before = finish(600)[0].refresh().finished_at
    monkeypatch.setattr(app.store, "find", counting_find)
    bounds = {"finished_after": after, "finished_before": before}

    assert app.jobs.aggregate(**bounds) == [{"count": 3}]
    for sort, expected in (("finished_at", wanted), ("-finished_at", wanted[::-1])):
        page = app.jobs.query(sort=sort, **bounds)
        assert (page, page.next_cursor) == (expected, None)
    assert len(read) < 600
