"""What is particular to PostgreSQL."""

import asyncio
import time
from collections import Counter
from importlib import import_module

import pytest

from stoker import ConfigError, StoreUnavailable, Unsupported
from stoker.stores.rows import ACTIVE, BLOCKED, COMPLETED, DELAYED, WAITING, Filter, Release, Step, Write
from tests.api.tools import PATIENCE, apps_at, echo_task, only_on, total
from tests.api.tour import take_tour
from tests.support.places import wait_for

from .tools import HOUR, add, add_many, apply, claim, counts, find, move, new_row, new_token, together, write

psycopg = pytest.importorskip("psycopg")
direct = only_on("postgres")


@pytest.fixture
def make_app(place):
    with apps_at(place) as make_app:
        yield make_app


@pytest.fixture
def by_hand(place):
    with psycopg.connect(place.url, autocommit=True) as connection:
        yield connection


@only_on("postgres", "pgbouncer")
def test_a_wrong_password_is_refused_without_waiting_for_it_to_mend(make_app, place):
    with pytest.raises(StoreUnavailable, match=r"stoker:\*\*\*@.* refused the call.*authentication failed") as caught:
        make_app(place.url.replace("s3cret", "s3cret-wrong")).enqueue("t")
    assert "s3cret" not in str(caught.value)


@direct
def test_a_missing_database_is_named(make_app, place):
    with pytest.raises(StoreUnavailable, match='"postgres_missing" does not exist'):
        make_app(f"{place.url}_missing").enqueue("t")


@direct
@pytest.mark.parametrize("flaw", ["?no_such_setting=1", "?sslmode"])
def test_a_bad_url_is_a_config_error(make_app, place, flaw):
    with pytest.raises(ConfigError, match="not a PostgreSQL URL") as caught:
        make_app(place.url + flaw).enqueue("t")
    assert "s3cret" not in str(caught.value)


@direct
def test_a_standby_can_be_read_but_takes_no_job(make_app, postgres_server):
    app = make_app()
    job = app.enqueue("t")
    with postgres_server.standby() as standby:
        assert make_app(standby.url).jobs.query() == [job]
        for namespace in (app.namespace, "not_set_up"):
            client = make_app(standby.url, store_timeout=2, namespace=namespace)
            with pytest.raises(StoreUnavailable, match="read-only replica"):
                client.enqueue("t")
        with psycopg.connect(standby.url) as connection, pytest.raises(Unsupported):
            app.enqueue("t", connection=connection)


@direct
def test_a_role_without_ddl_rights_works_once_the_schema_was_run_by_hand(make_app, place, by_hand):
    role = place.namespace
    by_hand.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'coal-s3cret'; CREATE SCHEMA {role}")
    by_hand.execute(f"GRANT USAGE ON SCHEMA {role} TO {role}; SET search_path = {role}")
    app = make_app(place.url.replace("//stoker:", f"//{role}:"))
    with pytest.raises(ConfigError, match="stoker migrate --sql"):
        app.enqueue("t")

    by_hand.execute(app.store.schema())
    by_hand.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {role} TO {role}")
    by_hand.execute(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {role} TO {role}")
    take_tour(app)

    # A connection whose search path does not lead to our tables still reaches them.
    by_hand.execute("RESET search_path")
    with by_hand.transaction():
        job = app.enqueue("t", connection=by_hand)
    assert job.refresh().status == "waiting"


@direct
def test_a_role_that_may_not_use_the_schema_is_told_so_and_makes_no_tables_elsewhere(make_app, place, by_hand):
    role = place.namespace
    by_hand.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'coal-s3cret'; CREATE SCHEMA {role}_jobs")
    by_hand.execute(f"CREATE SCHEMA {role}_own AUTHORIZATION {role}; SET search_path = {role}_jobs")
    by_hand.execute(f"ALTER ROLE {role} SET search_path = {role}_jobs, {role}_own")
    app = make_app(place.url.replace("//stoker:", f"//{role}:"))
    by_hand.execute(app.store.schema())
    by_hand.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA {role}_jobs TO {role}")
    by_hand.execute(f"GRANT ALL ON ALL SEQUENCES IN SCHEMA {role}_jobs TO {role}")
    with pytest.raises(ConfigError, match=f"GRANT USAGE ON SCHEMA {role}_jobs TO {role}") as caught:
        app.enqueue("t")
    by_hand.execute(str(caught.value).rpartition(": ")[2].rstrip("."))
    job = app.enqueue("t")
    assert by_hand.execute(f"SELECT id FROM {role}_jobs").fetchall() == [(job.id,)]


@direct
def test_a_missing_schema_is_a_config_error(make_app, place):
    with pytest.raises(ConfigError, match=r"search_path \(nowhere\) names no schema that exists"):
        make_app(place.url + "?options=-csearch_path%3Dnowhere").enqueue("t")


@direct
def test_a_refused_connection_is_not_called_silence(make_app, place):
    port = import_module("tests.support.servers.ports").Port()
    app = make_app(place.url.replace(f":{place.port}/", f":{port.number}/"), store_timeout=1)
    try:
        with pytest.raises(StoreUnavailable, match=r"^postgresql://\S+ refused connections for 1 s\. Check"):
            app.enqueue("t")
    finally:
        port.release()


@direct
def test_a_pool_is_named_as_no_connection(make_app, place):
    asyncpg = pytest.importorskip("asyncpg")

    async def enqueue():
        async with asyncpg.create_pool(place.url, min_size=0) as pool:
            await make_app().aenqueue("t", connection=pool)

    with pytest.raises(Unsupported, match=r"^This asyncpg\.pool\.Pool cannot hold a job"):
        asyncio.run(enqueue())


@direct
def test_a_newer_format_is_refused(make_app, place, by_hand):
    make_app().enqueue("t")
    by_hand.execute(f"UPDATE {place.namespace}_format SET stoker_format = 99")
    with pytest.raises(ConfigError, match=r"format 99.*Upgrade Stoker"):
        make_app().enqueue("t")


@direct
@pytest.mark.parametrize("table", ["history", "format"])
def test_foreign_tables_with_our_names_are_left_alone(make_app, place, by_hand, table):
    by_hand.execute(f"CREATE TABLE {place.namespace}_{table} (theirs integer)")
    with pytest.raises(ConfigError, match="not Stoker's"):
        make_app().enqueue("t")
    names = by_hand.execute("SELECT relname FROM pg_class WHERE starts_with(relname, %s)", [place.namespace])
    assert names.fetchall() == [(f"{place.namespace}_{table}",)]


@only_on("pgbouncer")
def test_everything_works_through_pgbouncer(make_app, by_hand):
    app = make_app()
    take_tour(app)
    with by_hand.transaction():
        job = app.enqueue("t", connection=by_hand)
        assert app.jobs.get(job.id) is None
    assert job.refresh().status == "waiting"


@direct
def test_an_old_snapshot_does_not_grow_the_backlog(make_app, by_hand):
    app, backlog = make_app(), []
    job = echo_task(app).prepare(1)
    with app.worker():
        by_hand.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")
        began = time.monotonic()
        for tick in range(60):  # 200 jobs a second
            time.sleep(max(began + tick / 20 - time.monotonic(), 0))
            app.enqueue_many([job] * 10)
            backlog.append(total(app, status="waiting"))
        wait_for(lambda: total(app, status="completed") == 600, PATIENCE)
    assert min(backlog[-20:]) <= 50


def count_of(by_hand, expression, table):
    query = f"SELECT {expression} FROM pg_stat_user_tables WHERE relname = %s"
    return by_hand.execute(query, [table]).fetchone()[0]


@direct
def test_a_table_that_was_empty_when_analysed_is_not_read_whole(store, place, by_hand):
    jobs = f"{place.namespace}_jobs"
    add_many(store, 100)
    apply(store, *[move(store, row, COMPLETED) for row in claim(store, limit=100)])
    by_hand.execute(f"VACUUM ANALYZE {jobs}")

    store.add([new_row() for _ in range(2000)])
    for _ in range(2):
        rows = claim(store, limit=10)
        store.exchange([move(store, row, COMPLETED) for row in rows[:5]])
        parking = [move(store, row, BLOCKED, parked_on="tag") for row in rows[5:]]
        assert store.change([Step(moves=parking, releases=[Release("tag", 1, new_token())])]) == [True]
    store.close()  # which makes the server publish its counts

    wait_for(lambda: count_of(by_hand, "n_tup_del", jobs) == 110)
    assert count_of(by_hand, "seq_tup_read + idx_tup_fetch", jobs) < 2000


@direct
def test_a_busy_worker_vacuums_behind_itself(store, place, by_hand, monkeypatch):
    monkeypatch.setattr(import_module("stoker.stores.sql.postgres.vacuum"), "ROWS_BETWEEN", 20)
    add_many(store, 20)
    claim(store, limit=20)
    wait_for(lambda: count_of(by_hand, "vacuum_count", f"{place.namespace}_jobs") == 1)


@direct
def test_ending_many_jobs_that_never_ran_is_vacuumed_too(store, place, by_hand, monkeypatch):
    monkeypatch.setattr(import_module("stoker.stores.sql.postgres.vacuum"), "ROWS_BETWEEN", 20)
    apply(store, *[move(store, row, COMPLETED) for row in add_many(store, 20)])
    wait_for(lambda: count_of(by_hand, "vacuum_count", f"{place.namespace}_jobs") == 1)


@direct
def test_a_change_that_was_given_up_stops_waiting_for_its_lock(connect, store, place, by_hand):
    waiting = "SELECT count(*) FROM pg_locks WHERE %s = ANY(pg_blocking_pids(pid))"
    write(store, "key", b"old")
    with by_hand.transaction():
        by_hand.execute(f"SELECT FROM {place.namespace}_records FOR UPDATE")
        with pytest.raises(StoreUnavailable):
            connect(timeout=0.5).change([Step(writes=[Write("key", b"new")])])
        wait_for(lambda: by_hand.execute(waiting, [by_hand.info.backend_pid]).fetchone() == (0,))
    assert store.read(["key"]) == {"key": b"old"}


def finish(store, count):
    add_many(store, count)
    return apply(store, *[move(store, row, COMPLETED) for row in claim(store, limit=count)])


@direct
def test_counting_reads_no_jobs(store, place, by_hand):
    finish(store, 100)
    store.add([new_row() for _ in range(200)])
    with by_hand.transaction():
        by_hand.execute(f"LOCK {place.namespace}_history")
        assert counts(store) == {WAITING: 200, COMPLETED: 100}
    store.close()  # which makes the server publish its counts
    wait_for(lambda: count_of(by_hand, "n_tup_ins", f"{place.namespace}_jobs") == 300)
    # Those of `finish`, which reads each row three times.
    assert count_of(by_hand, "seq_tup_read + idx_tup_fetch", f"{place.namespace}_jobs") <= 400


@direct
def test_counts_follow_changes_made_by_hand(store, place, by_hand):
    jobs, history = f"public.{place.namespace}_jobs", f"public.{place.namespace}_history"
    first, *_ = finish(store, 5)
    add_many(store, 3, status=BLOCKED)
    by_hand.execute("SET search_path = ''")
    by_hand.execute(f"DELETE FROM {history} WHERE id = %s", [first.id])
    by_hand.execute(f"UPDATE {jobs} SET status = {WAITING}")
    assert counts(store) == {WAITING: 3, COMPLETED: 4}
    assert store.trim("q", COMPLETED, store.clock.now() + HOUR, 4, 100) == 0
    by_hand.execute(f"TRUNCATE {jobs}, {history}")
    assert counts(store) == {}


@direct
def test_rows_added_in_a_callers_transaction_count_from_its_commit_and_hold_up_no_writer(store, by_hand):
    add(store)
    with by_hand.transaction(force_rollback=True):
        store.add_within(by_hand, [new_row()])
    with by_hand.transaction():
        store.add_within(by_hand, [new_row(), new_row(), new_row(status=BLOCKED)])
        add(store)
        assert counts(store) == {WAITING: 2}
    assert counts(store) == {WAITING: 4, BLOCKED: 1}


@direct
@pytest.mark.parametrize("is_within", [False, True])
def test_writers_keep_the_table_of_counts_short(store, place, by_hand, monkeypatch, is_within):
    monkeypatch.setattr(import_module("stoker.stores.sql.postgres.counts"), "ROWS_BETWEEN_FOLDS", 20)
    store._folding._rows = 0
    store.open()
    by_hand.execute(f"CREATE PUBLICATION {place.namespace} FOR TABLE {place.namespace}_counts")
    for _ in range(20):
        with by_hand.transaction():
            store.add_within(by_hand, [new_row()]) if is_within else store.add([new_row()])
    assert by_hand.execute(f"SELECT count(*) FROM {place.namespace}_counts").fetchone() == (1 + is_within,)
    assert counts(store) == {WAITING: 20}


@direct
def test_writers_that_each_write_little_keep_it_short_too(connect, place, by_hand, monkeypatch):
    monkeypatch.setattr(import_module("stoker.stores.sql.postgres.counts"), "ROWS_BETWEEN_FOLDS", 2)
    for _ in range(40):
        (store := connect()).add([new_row()])
        store.close()
    assert by_hand.execute(f"SELECT count(*) FROM {place.namespace}_counts").fetchone() < (40,)
    assert counts(store) == {WAITING: 40}


@only_on("postgres", "pgbouncer")
def test_counts_stay_true_when_moves_race_with_claims_and_folds(store):
    rows = add_many(store, 400, status=DELAYED, run_at=1)

    def block():
        for row in reversed(rows):
            store.exchange([move(store, row, BLOCKED, lane="aside")])

    def work():
        while claim(store, "q", "q", limit=3):
            store._folding.fold()

    together(block, work, work)
    tallies = store.tally(Filter(), ["lane", "status"])
    assert {each.group: each.count for each in tallies} == Counter((row.lane, row.status) for row in find(store))
    assert counts(store).keys() <= {BLOCKED, ACTIVE}


@direct
def test_a_trim_takes_no_younger_rows_in_place_of_those_that_another_is_taking(store, place, by_hand):
    rows = finish(store, 5)
    with by_hand.transaction():
        by_hand.execute(f"SELECT FROM {place.namespace}_history WHERE id = %s FOR UPDATE", [rows[0].id])
        assert store.trim("q", COMPLETED, store.clock.now() + HOUR, 3, 100) == 1
    assert find(store) == [rows[0], *rows[2:]]


@direct
def test_no_receipt_is_rewritten_without_end(store, place, by_hand, monkeypatch):
    monkeypatch.setattr(import_module("stoker.stores.sql.postgres.store"), "CALLS_PER_RECEIPT", 10)
    for _ in range(50):
        store.add([new_row()])
    assert by_hand.execute(f"SELECT count(*) FROM {place.namespace}_receipts").fetchone()[0] >= 5


@direct
def test_text_is_not_cut_short_at_a_nul(store):
    with pytest.raises(StoreUnavailable, match=r"refused the call.*0x00"):
        store.add([new_row(queue="q\0r")])
    assert find(store) == []


@direct
def test_a_heartbeat_sweeps_old_receipts_and_no_others(store, connect, place, by_hand):
    receipts = f"{place.namespace}_receipts"
    add(connect())
    by_hand.execute(f"UPDATE {receipts} SET made_at = now() - interval '2 hours'")
    add(store)
    store.heartbeat("w", b"", 600)
    assert by_hand.execute(f"SELECT made_at > now() - interval '1 hour' FROM {receipts}").fetchall() == [(True,)]
