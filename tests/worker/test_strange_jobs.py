"""Jobs that a worker does not know, or cannot read."""

import sqlite3
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support.places import MONGO_KINDS, MYSQL_KINDS
from tests.worker import journal
from tests.worker.harness import PATIENCE, assert_untroubled, on_every_store, summary, wait_for_count
from tests.worker.tasks import work

on_redis = pytest.mark.parametrize("place", ["redis"], indirect=True)


@on_every_store
def test_an_unknown_task_waits_for_a_worker_that_has_it(app, start):
    job = app.enqueue("newcomer", {"tag": "b"}, attempts=1)
    old = start()
    assert_untroubled([work.enqueue("a")])
    old.wait_for_log("There is no task 'newcomer'")
    assert summary(job) == ("waiting", 0, [])
    new = start("newcomer").ready()
    began = time.monotonic()
    assert job.result(PATIENCE) == new.pid
    assert time.monotonic() - began < 15
    assert summary(job) == ("completed", 1, [])

    later = [app.enqueue("newcomer", {"tag": str(n)}, attempts=1) for n in range(20)]
    assert_untroubled(later)
    assert len(journal.entries("start")) == 22


def redis_client(place):
    import redis

    return redis.Redis.from_url(place.url)


def overwrite(place, job, column, raw):
    statement = f'UPDATE "{place.namespace}_jobs" SET {column} = ? WHERE id = ?'
    if place.kind == "redis":
        with redis_client(place) as client:
            client.hset(f"{{{place.namespace}}}:bodies", job.id, raw)
    elif place.kind in MONGO_KINDS:
        import pymongo

        with pymongo.MongoClient(place.url) as client:
            client.jobs[f"{place.namespace}_jobs"].update_one({"_id": job.id}, {"$set": {column: raw}})
    elif place.kind in MYSQL_KINDS:
        import pymysql

        url = urlsplit(place.url)
        login = {"user": url.username, "password": url.password, "database": url.path[1:], "ssl_disabled": True}
        with pymysql.connect(host=url.hostname, port=url.port, autocommit=True, **login) as connection:
            connection.cursor().execute(statement.replace('"', "`").replace("?", "%s"), (raw, job.id))
    elif place.kind == "sqlite":
        with closing(sqlite3.connect(place.url.removeprefix("sqlite:///"))) as connection, connection:
            connection.execute(statement, (raw, job.id))
    else:
        import psycopg

        with psycopg.connect(place.url) as connection:
            connection.execute(statement.replace("?", "%s"), (raw, job.id))


@on_every_store
def test_undecodable_records_fail_with_their_bytes_kept(app, place, start):
    damage = [b"\xff\x00junk", b'{"tag": "cut sho', b"[" * 5000]
    damaged = [work.enqueue("damaged") for _ in damage]
    good = app.enqueue_many(work.prepare(str(n)) for n in range(10))
    for job, raw in zip(damaged, damage, strict=True):
        overwrite(place, job, "payload", raw)
    assert start(burst=True).exit_status() == 0
    assert [summary(job) for job in damaged] == [("failed", 1, ["InvalidArguments"])] * 3
    assert [job.raw_arguments for job in damaged] == damage
    assert_untroubled(good)


@pytest.mark.parametrize("place", ["sqlite", "postgres", "mysql", "mongo"], indirect=True)
def test_damaged_options_fail_the_job_and_damaged_notes_are_dropped(place, start):
    bad_options, bad_notes = work.enqueue("options"), work.enqueue("notes")
    overwrite(place, bad_options, "options", b"\xffjunk")
    overwrite(place, bad_notes, "notes", b"\xffjunk")
    assert start(burst=True).exit_status() == 0
    assert summary(bad_options) == ("failed", 1, ["InvalidArguments"])
    assert_untroubled([bad_notes])


def damage_states(place, jobs):
    key = f"{{{place.namespace}}}:states"
    with redis_client(place) as client:
        client.hset(key, mapping={jobs[0].id: b"\xc1junk", jobs[1].id: b"", jobs[2].id: b"\x9f\x01"})
        client.hdel(key, jobs[3].id)


@on_redis
def test_a_damaged_state_fails_only_its_own_job(app, place, queue, start):
    jobs = app.enqueue_many(work.prepare(str(n)) for n in range(14))
    payloads = [job.raw_arguments for job in jobs[:4]]
    damage_states(place, jobs)
    assert set(app.jobs.query()) == set(jobs[4:])
    assert start(burst=True).exit_status() == 0
    assert [summary(job) for job in jobs[:4]] == [("failed", 1, ["InvalidArguments"])] * 4
    assert [job.raw_arguments for job in jobs[:4]] == payloads
    assert_untroubled(jobs[4:])


@on_redis
@pytest.mark.parametrize("is_killed", [False, True], ids=["alive", "killed"])
def test_a_state_damaged_while_its_job_runs_fails_only_that_job(app, place, queue, start, is_killed):
    jobs = app.enqueue_many(work.prepare(str(n), "gate") for n in range(6))
    worker = start(lease=1)
    journal.wait("start", count=6)
    if is_killed:
        worker.kill()
        start(lease=1)
    damage_states(place, jobs)
    journal.open_gate()
    assert_untroubled(jobs[4:])
    wait_for_count(queue, "failed", 4)
    assert queue.counts()["active"] == 0


@pytest.mark.parametrize("place", MONGO_KINDS, indirect=True)
def test_a_document_that_lacks_a_field_fails_only_its_own_job(app, place, start):
    import pymongo

    jobs = app.enqueue_many(work.prepare(str(n)) for n in range(8))
    with pymongo.MongoClient(place.url) as client:
        for job, field in zip(jobs, ["name", "queue", "token", "payload"], strict=False):
            client.jobs[f"{place.namespace}_jobs"].update_one({"_id": job.id}, {"$unset": {field: 1}})
    assert start(burst=True).exit_status() == 0
    assert [summary(job) for job in jobs[:4]] == [("failed", 1, ["InvalidArguments"])] * 4
    assert_untroubled(jobs[4:])
