"""What is particular to SQLite, through the public API."""

import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import pytest
from msgspec.structs import replace

from stoker import ConfigError, Keep, StoreUnavailable
from stoker.stores.rows import COMPLETED
from stoker.stores.sql.sqlite import wal
from stoker.testing import drain
from tests.api.tools import apps_at, echo_task, nonzero, only_on, total
from tests.support.places import wait_for

from .tools import add_many, claim_of, ids, reread

pytestmark = only_on("sqlite")


@pytest.fixture
def make_app(place):
    with apps_at(place) as make_app:
        yield make_app


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stoker.db"


@pytest.fixture
def by_hand(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        yield connection


ENQUEUE = """
import sys, stoker
app = stoker.App(sys.argv[1], store_timeout=30)
print(flush=True)
for _ in range(5):
    app.enqueue("t")
"""


def test_eight_processes_open_a_new_file_that_another_has_locked(make_app, place, by_hand):
    by_hand.execute("BEGIN IMMEDIATE")
    with ExitStack() as stack:
        command = [sys.executable, "-c", ENQUEUE, place.url]
        processes = [stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)) for _ in range(8)]
        for process in processes:
            process.stdout.readline()
        time.sleep(3)  # how long the lock is held is the point
        assert [process.poll() for process in processes] == [None] * 8
        by_hand.execute("COMMIT")
        assert [process.wait(60) for process in processes] == [0] * 8
    assert total(make_app()) == 40


def test_a_lock_that_outlasts_the_timeout_is_a_typed_error(make_app, by_hand):
    app = make_app(store_timeout=0.2)
    first = app.enqueue("t")
    by_hand.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreUnavailable, match=r"within 0\.2 s.*write lock"):
        app.enqueue("t")
    assert app.jobs.query() == [first]
    by_hand.execute("ROLLBACK")
    assert [app.enqueue("t"), first] == app.jobs.query()


def test_a_file_that_is_no_database_is_left_alone(make_app, path):
    path.write_text("Dear diary,\n" * 100)
    with pytest.raises(ConfigError, match="is not a SQLite database"):
        make_app().enqueue("t")
    assert path.read_text() == "Dear diary,\n" * 100


@pytest.mark.parametrize("table", ["stoker_jobs", "Stoker_History", "stoker_format"])
def test_foreign_tables_with_our_names_are_left_alone(make_app, by_hand, path, table):
    by_hand.execute(f"CREATE TABLE {table} (theirs)")
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=r"not Stoker's.*namespace"):
        make_app().enqueue("t")
    by_hand.execute("BEGIN")
    with pytest.raises(ConfigError, match="not Stoker's"):
        make_app().enqueue("t", connection=by_hand)
    by_hand.execute("COMMIT")
    assert path.read_bytes() == before
    assert make_app(namespace="other").enqueue("t").refresh().status == "waiting"


def test_a_newer_format_is_refused(make_app, by_hand):
    make_app().enqueue("t")
    by_hand.execute("UPDATE stoker_format SET stoker_format = 99")
    with pytest.raises(ConfigError, match=r"format 99.*Upgrade Stoker"):
        make_app().enqueue("t")


def test_the_schema_can_be_run_by_hand(make_app, by_hand):
    app = make_app()
    by_hand.executescript(app.store.schema())
    assert [app.enqueue("t")] == app.jobs.query()


def test_a_path_that_cannot_be_opened_says_why(make_app, tmp_path):
    with pytest.raises(ConfigError, match=r"there is no folder .*missing"):
        make_app(f"sqlite:///{tmp_path}/missing/jobs.db").enqueue("t")
    with pytest.raises(ConfigError, match="Cannot open"):
        make_app(f"sqlite:///{tmp_path}").enqueue("t")
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_driver_option_is_refused(make_app):
    with pytest.raises(ConfigError, match="driver_options"):
        make_app(driver_options={"nonsense": 1}).enqueue("t")


def test_the_log_stays_bounded_under_a_worker(make_app, path):
    app, sizes = make_app(), []

    @app.task
    def swallow(text: str): ...

    with app.worker():
        for _ in range(40):
            jobs = app.enqueue_many([swallow.prepare("x" * 100_000)] * 10)
            jobs[-1].result(20)
            sizes.append(path.with_name("stoker.db-wal").stat().st_size)
    assert path.stat().st_size > 30 << 20
    assert max(sizes) < 24 << 20


def test_a_log_counts_as_full_by_what_is_in_use_and_not_by_its_size(place, by_hand, path):
    for statement in ("PRAGMA journal_mode = WAL", "PRAGMA wal_autocheckpoint = 0", "CREATE TABLE t (value)"):
        by_hand.execute(statement)
    assert not wal.is_full(str(path))
    by_hand.execute("INSERT INTO t VALUES (zeroblob(?))", (wal.LIMIT,))
    assert wal.is_full(str(path))
    by_hand.execute("PRAGMA wal_checkpoint")
    by_hand.execute("INSERT INTO t VALUES (1)")
    assert path.with_name("stoker.db-wal").stat().st_size > wal.LIMIT
    assert not wal.is_full(str(path))


def test_a_large_payload_follows_its_job_and_goes_with_it(make_app, by_hand):
    app, text = make_app(), "x" * 5_000
    echo, queue = echo_task(app), app.queue("brief", keep_completed=Keep.NOTHING)
    kept, small, deleted = app.enqueue_many([echo.prepare(text), echo.prepare("x"), echo.prepare(text + "y")])
    queue.push(text)

    def stored():
        return by_hand.execute("SELECT count(*) FROM stoker_payloads").fetchone()[0]

    assert stored() == 3
    deleted.delete()
    assert (queue.pop(), stored()) == (text, 1)
    kept.cancel()
    kept.retry()
    assert (drain(app), kept.result(0), small.result(0), stored()) == (2, text, "x", 1)
    assert app.store.trim("default", COMPLETED, 2**62, 0, 10) == 2
    assert stored() == 0


def delete(path):
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def test_a_write_to_a_deleted_file_is_not_acknowledged(make_app, path):
    app, onlooker = make_app(), make_app()
    assert [app.enqueue("t")] == app.jobs.query() == onlooker.jobs.query()
    delete(path)
    with pytest.raises(StoreUnavailable, match="deleted or replaced"):
        app.enqueue("t")
    assert [app.enqueue("t")] == app.jobs.query() == onlooker.jobs.query() == make_app().jobs.query()


def test_a_file_that_replaces_another_is_used_and_left_whole(make_app, path):
    app, backup = make_app(), path.with_name("backup.db")
    kept = app.enqueue("t")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM INTO ?", [str(backup)])
    app.enqueue("t")
    delete(path)
    backup.rename(path)
    newer = make_app().enqueue("t")
    with pytest.raises(StoreUnavailable, match="deleted or replaced"):
        app.enqueue_many([app.prepare("t")] * 2)
    assert [app.enqueue("t"), newer, kept] == make_app().jobs.query()


def test_a_worker_follows_to_the_new_file(make_app, path):
    app = make_app()
    echo = echo_task(app)
    with app.worker():
        assert echo.enqueue(1).result(20) == 1
        delete(path)
        assert echo_task(make_app()).enqueue(2).result(20) == 2


DAMAGE = {
    "payloads": ["payload = x'ff00fe'", "payload = '{\"value\": '", "payload = 7"],
    "other columns": ["options = x'ff'", "name = CAST(x'ff' AS TEXT)", "name = x'ff', attempt = 'a', priority = 'b'"],
}


@pytest.mark.parametrize("with_worker", [False, True], ids=["drain", "worker"])
@pytest.mark.parametrize("changes", DAMAGE.values(), ids=DAMAGE)
def test_damaged_rows_fail_and_the_rest_complete(make_app, by_hand, changes, with_worker):
    app = make_app()
    jobs = app.enqueue_many(map(echo_task(app).prepare, range(13)))
    for job, change in zip(jobs, changes, strict=False):
        by_hand.execute(f"UPDATE stoker_jobs SET {change} WHERE id = ?", [job.id])
    raw = [payload for (payload,) in by_hand.execute("SELECT CAST(payload AS BLOB) FROM stoker_jobs ORDER BY id")]

    if with_worker:
        with app.worker():
            wait_for(lambda: total(app, status=["completed", "failed"]) == 13)
    else:
        drain(app)
    assert nonzero(app.queue("default").counts()) == {"failed": 3, "completed": 10}
    failed = app.jobs.query(status="failed", sort="created_at")
    assert [(job.raw_arguments, job.attempt) for job in failed] == [(payload, 1) for payload in raw[:3]]
    assert [len(job.as_dict()["errors"]) for job in failed] == [1] * 3


@pytest.mark.parametrize("drop", [False, True])
def test_consuming_ends_the_accepted_rows_and_leaves_the_rest(make_app, drop):
    store = make_app().store
    rows, wanted = add_many(store, 5), claim_of(limit=4)
    assert store.consume(wanted, lambda seen: 0, drop=drop) is None
    assert reread(store, rows) == rows

    taken = store.consume(wanted, lambda seen: len(seen) - 1, drop=drop).claimed
    assert ids(taken) == ids(rows[:3])
    ended = [replace(row, status=COMPLETED, worker="", finished_at=row.started_at) for row in taken]
    assert reread(store, rows) == ([] if drop else ended) + rows[3:]
