"""What is particular to MySQL and MariaDB."""

import dataclasses
import time
from contextlib import closing
from functools import partial

import pytest
from msgspec.structs import replace

from stoker import App, ConfigError, StoreUnavailable
from stoker.stores.rows import BLOCKED, COMPLETED, DELAYED, FAILED, WAITING, Filter, Order, Release, Step, Write
from stoker.stores.sql import search
from tests.api.tools import apps_at
from tests.api.tour import take_tour
from tests.support.places import MYSQL_KINDS, Place, kinds, start_or_skip, wait_for

from .tools import (
    HOUR,
    add,
    add_many,
    claim,
    claim_of,
    counts,
    drop,
    ids,
    move,
    new_row,
    new_token,
    store_at,
    together,
    write,
)

pymysql = pytest.importorskip("pymysql")
both = pytest.mark.parametrize("place", MYSQL_KINDS, indirect=True)


@pytest.fixture
def make_app(place):
    with apps_at(place) as make_app:
        yield make_app


@pytest.fixture
def server(place, request):
    return request.getfixturevalue(f"{place.kind}_server")


@pytest.fixture
def by_hand(server):
    with server.connect(client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS) as connection:

        def run(script):
            with connection.cursor() as cursor:
                cursor.execute(script)
                return cursor.fetchall()

        yield run


@pytest.fixture(scope="module", params=[kind for kind in kinds(*MYSQL_KINDS) if kind in MYSQL_KINDS])
def strict_server(request, tmp_path_factory):
    """One of the tests' own, which is durable, has TLS, and takes packets of 4 MiB."""
    trustme = pytest.importorskip("trustme")
    from tests.support.servers import mysql

    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    settings = {"ssl_cert": folder / "server.pem", "ssl_key": folder / "server.pem", "max_allowed_packet": "4M"}
    with start_or_skip(lambda: getattr(mysql, request.param.title())(durable=True, **settings)) as server:
        server.certificates = folder
        yield server


def opened(url, **settings):
    return closing(store_at(Place("mysql", url), **settings))


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:s3cret@db",
        "mysql://u:s3cret@db:port/d",
        "mysql://u:s3cret/more@db/d",
        "mysql://u:12#s3cret@db/d",
        "mysql://u:s3cret@db/d?no_such_setting=1",
        "mysql://u:s3cret@db/d?ssl_mode=maybe",
        "mysql://u:s3cret@db/d?ssl_ca=missing.pem",
        "mysql://u:s3cret@db/d?ssl_ca=ca.pem&ssl_mode=disabled",
        "mariadb://u:s3cret@db/d?charset=latin1",
    ],
)
def test_a_bad_url_is_a_config_error(url):
    with pytest.raises(ConfigError, match="not a MySQL URL") as caught:
        App(url).store.schema()
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("option", ["autocommit", "no_such_option"])
def test_an_option_that_would_be_ignored_is_refused(option):
    with pytest.raises(ConfigError, match=option):
        App("mysql://db/d", driver_options={option: True}).store.schema()


@both
def test_a_wrong_password_or_database_is_refused_at_once(make_app, place):
    with pytest.raises(StoreUnavailable, match=r"stoker:\*\*\*@.* refused the call.*Access denied") as caught:
        make_app(place.url.replace("s3cret", "s3cret-wrong")).enqueue("t")
    assert "s3cret" not in str(caught.value)
    with pytest.raises(StoreUnavailable, match="Unknown database 'stoker_missing'"):
        make_app(f"{place.url}_missing").enqueue("t")


@both
def test_a_unix_socket_by_url_or_by_option(make_app, server):
    url = f"mariadb://{server.user}:{server.password}@/{server.database}"
    job = make_app(f"{url}?unix_socket={server.socket}").enqueue("t")
    assert make_app(url, driver_options={"unix_socket": str(server.socket)}).jobs.get(job.id).name == "t"


def test_tls_checks_what_it_is_asked_to(strict_server):
    url, ca = strict_server.url, strict_server.certificates / "ca.pem"
    stranger, by_name = ca.with_name("stranger.pem"), url.replace("127.0.0.1", "localhost")

    def cipher(url, **options):
        with opened(url, driver_options=options) as store:
            return store.reading(lambda session: session.run("SHOW STATUS LIKE 'Ssl_cipher'"))[0][1]

    assert not cipher(f"{url}?ssl_mode=disabled")
    assert cipher(f"{url}?ssl-mode=REQUIRED")
    assert cipher(f"{url}?ssl_ca={ca}&ssl_mode=verify_identity")
    assert cipher(f"{by_name}?ssl_ca={ca}")
    for refused in (
        partial(cipher, f"{url}?ssl_ca={stranger}"),
        partial(cipher, url, ssl_ca=str(stranger)),
        partial(cipher, f"{by_name}?ssl_ca={ca}&ssl_mode=verify_identity"),
    ):
        with pytest.raises(StoreUnavailable, match=r"refused the call.*CERTIFICATE_VERIFY_FAILED"):
            refused()


@both
def test_required_tls_is_not_given_up(connect, place):
    with pytest.raises(StoreUnavailable, match="SSL is required"):
        connect(url=f"{place.url}?ssl_mode=required").open()


def test_settings_that_can_lose_jobs_are_reported(strict_server):
    with opened(strict_server.url) as store, strict_server.connect() as admin:
        assert store.open() == []
        admin.query("SET GLOBAL innodb_flush_log_at_trx_commit = 2")
        try:
            [warning] = store.open()
        finally:
            admin.query("SET GLOBAL innodb_flush_log_at_trx_commit = 1")
    assert "innodb_flush_log_at_trx_commit = 2" in warning


def test_a_batch_may_be_far_larger_than_a_packet(strict_server):
    with opened(strict_server.url, timeout=60) as store:
        rows = [new_row(payload=bytes([number]) * (1 << 20)) for number in range(64)]
        store.add(rows)
        claimed = claim(store, limit=6)
        assert [row.payload for row in claimed] == [row.payload for row in rows[:6]]
        assert store.exchange([move(store, row, COMPLETED, result=row.payload) for row in claimed]).stale == []
        with pytest.raises(ConfigError, match="max_allowed_packet is 4,194,304"):
            store.add([*(new_row(payload=bytes(1 << 20)) for _ in range(4)), new_row(payload=bytes(4 << 20))])
        add(store)
        assert counts(store) == {WAITING: 59, COMPLETED: 6}


@both
def test_long_keys_are_kept_whole_or_refused(store):
    keys = ["é" * 1499 + ending for ending in ("a", "A", "a ")]
    for key in keys:
        write(store, key, key.encode())
    with pytest.raises(ConfigError, match="key of up to 3,000 bytes"):
        write(store, "é" * 1501, b"")
    assert store.read(keys) == {key: key.encode() for key in keys}
    assert [each.key for each in store.listing("é")] == sorted(keys)


@both
def test_a_large_step_takes_few_statements(connect):
    store = connect(pool_size=1)
    rows, keys = add_many(store, 1000), [f"permit:{number}" for number in range(1000)]
    step = Step(
        dict.fromkeys(keys),
        [Write(key, b"held") for key in keys],
        [move(store, row, BLOCKED, parked_on=key) for row, key in zip(rows, keys, strict=True)],
        releases=[Release(key, 1, new_token()) for key in keys[:900]],
    )
    before = tally_of(store, "Questions")
    assert store.change([step]) == [True]
    assert tally_of(store, "Questions") - before < 30
    assert counts(store) == {WAITING: 900, BLOCKED: 100}


@both
def test_the_list_of_parked_rows_follows_every_way_in_and_out(store, place, by_hand):
    released, dropped, ended, retagged, kept = add_many(store, 5, status=BLOCKED, parked_on="a", priority=-(2**31))
    parking = move(store, add(store), BLOCKED, parked_on="b")
    moves = [parking, drop(dropped), move(store, ended, COMPLETED), move(store, retagged, BLOCKED, parked_on="b")]
    assert store.exchange(moves).stale == []
    assert store.exchange(moves).stale == [each.old.id for each in moves]
    store.change([Step(releases=[Release("a", 1, new_token())])])
    assert ids(claim(store)) == [released.id]
    listed = by_hand(f"SELECT id, parked_on FROM {place.namespace}_parked ORDER BY id")
    assert [(id.decode(), tag) for id, tag in listed] == [(retagged.id, b"b"), (kept.id, b"a"), (parking.old.id, b"b")]


@both
def test_large_payloads_last_exactly_as_long_as_their_rows(store, place, by_hand):
    def stored_apart():
        return [id.decode() for (id,) in by_hand(f"SELECT job FROM {place.namespace}_payloads ORDER BY job")]

    rows = [new_row(payload=bytes([number]) * 5000) for number in range(5)]
    store.add([*rows, small := new_row(payload=b"small")])
    dropped, deleted, trimmed, retried, kept, _ = claim(store, limit=6)
    assert stored_apart() == ids(rows)
    ends = [move(store, deleted, FAILED), move(store, trimmed, COMPLETED), move(store, retried, FAILED)]
    outdated = drop(replace(kept, token=new_token()))
    assert store.exchange([drop(dropped), *ends, outdated]).stale == [kept.id]
    assert store.change([Step(moves=[drop(ends[0].new), move(store, ends[2].new, WAITING)])]) == [True]
    assert store.trim("q", COMPLETED, store.clock.now() + HOUR, 0, 10) == 1
    assert stored_apart() == [retried.id, kept.id]
    assert {row.id: row.payload for row in store.get(ids([*rows, small])).values()} == {
        row.id: row.payload for row in (*rows[3:], small)
    }
    assert [row.payload for row in claim(store)] == [rows[3].payload]


def tally_of(store, name):
    """For a store with one connection."""
    return int(store.reading(lambda session: session.run(f"SHOW SESSION STATUS LIKE '{name}'"))[0][1])


@both
def test_a_claim_reads_few_more_rows_than_it_has_room_for(connect):
    store = connect(pool_size=1)
    rows = add_many(store, 300, payload=bytes(5000))
    before = tally_of(store, "Handler_read_next")
    assert ids(claim(store, limit=300, max_bytes=100_000)) == ids(rows[:20])
    assert tally_of(store, "Handler_read_next") - before < 100


@both
def test_a_look_at_many_lanes_reads_only_their_heads(connect):
    store = connect(pool_size=1)
    later = store.clock.now() + HOUR
    store.add([new_row(queue="a") for _ in range(2000)])
    store.add([new_row(queue="é", status=DELAYED, run_at=later - number) for number in range(2000)])
    before = tally_of(store, "Handler_read_next")
    assert store.exchange([], claim_of("b", "c", "é", "z", "ü")).next_due == later - 1999
    assert [row.queue for row in claim(store, "b", "z", "a", "é", limit=1)] == ["a"]
    assert tally_of(store, "Handler_read_next") - before < 20


@both
def test_delayed_rows_are_sorted_without_reading_them(store):
    now = store.clock.now()
    store.add([new_row(status=DELAYED, run_at=now + HOUR - number) for number in range(2000)])
    (shelf,) = search.shelves(Filter(["q"], [DELAYED]), now, store.layout)
    page = search.page([(shelf, True)], "id, run_at, notes", Order("run_at"), (now + 1, ""), 5)
    explaining = f"EXPLAIN FORMAT=TRADITIONAL {page.text}"
    plan = store.reading(lambda session: session.ask([session.filled(explaining, *page.params)]))[0].rows
    assert b"by_place" in plan[-1]
    assert {b"Using index", b"Using index for skip scan"} & set(plan[-1][-1].split(b"; "))


@both
def test_a_name_that_is_not_text_does_not_stop_its_lane(store, place, by_hand):
    rows = add_many(store, 2)
    by_hand(f"UPDATE {place.namespace}_jobs SET name = x'ff' WHERE id = '{rows[0].id}'")
    assert ids(claim(store)) == ids(rows)


@both
def test_no_deadlock_reaches_eight_producers_and_eight_workers(connect):
    connect().open()
    done = []

    def produce(store):
        for number in range(20):
            store.add([new_row(priority=number % 3) for _ in range(10)])

    def work(store):
        batch, deadline = [], time.monotonic() + 60
        while (batch or len(done) < 1600) and time.monotonic() < deadline:
            exchanged = store.exchange([move(store, row, COMPLETED) for row in batch], claim_of(limit=15))
            assert exchanged.stale == []
            done.extend(ids(batch))
            batch = exchanged.claimed

    together(*[partial(role, connect()) for role in (produce, work) * 8])
    assert len(set(done)) == len(done) == 1600
    assert counts(connect()) == {COMPLETED: 1600}


@both
def test_what_is_kept_for_each_call_is_cleared_away(store, connect, place, by_hand):
    for _ in range(300):
        store.add([new_row()])
    assert by_hand(f"SELECT count(*) FROM {place.namespace}_places")[0][0] < 150
    by_hand(f"UPDATE {place.namespace}_receipts SET made_at = made_at - 7200")
    connect().heartbeat("w", b"", 60)
    assert by_hand(f"SELECT count(*) FROM {place.namespace}_receipts") == ((0,),)


@both
def test_a_client_that_stalls_loses_its_locks(store, connect):
    row = add(store)

    def stall(session):
        store.lock_tokens(session, "{jobs}", [row.id])
        assert ids(wait_for(lambda: claim(store), 30)) == [row.id]
        raise InterruptedError

    with pytest.raises(InterruptedError):
        connect().writing(stall)


@both
def test_a_user_without_ddl_rights_works_once_the_schema_was_run_by_hand(make_app, place, server, by_hand):
    user = place.namespace
    by_hand(f"CREATE USER {user} IDENTIFIED BY 'pâté'; GRANT SELECT, INSERT, UPDATE, DELETE ON stoker.* TO {user}")
    app = make_app(place.url.replace(f"stoker:{server.password}", f"{user}:p%C3%A2t%C3%A9"))
    with pytest.raises(ConfigError, match="stoker migrate --sql"):
        app.enqueue("t")
    by_hand(app.store.schema())
    take_tour(app)


def test_a_read_only_server_can_be_read_but_takes_no_job(strict_server):
    place = Place("mysql", strict_server.url)
    user = place.namespace
    as_user = dataclasses.replace(place, url=place.url.replace("//stoker:", f"//{user}:"))
    with strict_server.connect() as admin, closing(store_at(place)) as owner:
        row = add(owner)
        admin.query(f"CREATE USER {user} IDENTIFIED BY '{strict_server.password}'")
        admin.query(f"GRANT ALL ON stoker.* TO {user}")
        admin.query("SET GLOBAL read_only = ON")
        try:
            with closing(store_at(as_user, timeout=2)) as store:
                assert store.get([row.id]) == {row.id: row}
                with pytest.raises(StoreUnavailable, match="read-only replica"):
                    add(store)
        finally:
            admin.query("SET GLOBAL read_only = OFF")


@both
def test_a_set_up_that_was_cut_short_is_finished(store, by_hand):
    by_hand(
        store.schema()
        .partition(f"CREATE TABLE IF NOT EXISTS `{store.settings.namespace}_places`")[0]
        .rpartition(";")[0]
    )
    assert ids([add(store)]) == ids(claim(store))


@both
def test_a_newer_format_is_refused(make_app, place, by_hand):
    make_app().enqueue("t")
    by_hand(f"UPDATE {place.namespace}_format SET stoker_format = 99")
    with pytest.raises(ConfigError, match=r"format 99.*Upgrade Stoker"):
        make_app().enqueue("t")


@both
@pytest.mark.parametrize("table", ["history", "format"])
def test_foreign_tables_with_our_names_are_left_alone(make_app, place, by_hand, table):
    by_hand(f"CREATE TABLE {place.namespace}_{table} (theirs integer)")
    with pytest.raises(ConfigError, match="not Stoker's"):
        make_app().enqueue("t")
    assert by_hand(f"SHOW TABLES LIKE '{place.namespace}%'") == ((f"{place.namespace}_{table}",),)
