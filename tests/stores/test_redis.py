"""What is particular to Redis: its deployments, its settings, its limits and its URLs."""

import time
import traceback
from contextlib import ExitStack, closing
from importlib import import_module

import pytest

from stoker.errors import ConfigError, StoreUnavailable
from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    COMPLETED,
    DELAYED,
    FAILED,
    WAITING,
    Filter,
    Order,
    Release,
    Step,
    Write,
)
from tests.support.places import Place, start_or_skip, wait_for

from .tools import (
    HOUR,
    add,
    add_many,
    apply,
    assert_hints,
    claim,
    counts,
    drop,
    find,
    ids,
    move,
    new_row,
    new_token,
    reread,
    store_at,
    write,
)

pytest.importorskip("redis")
pytest.importorskip("hiredis")

PASSWORD = "p@ss/w:rd?"
on_redis = pytest.mark.parametrize("place", ["redis"], indirect=True)


@pytest.fixture
def start():
    """Start a server of this test's own, by the name of its class."""
    with ExitStack() as stack:

        def start(*config, kind="Redis", **options):
            def make():
                return getattr(import_module("tests.support.servers"), kind)(*config, **options)

            return stack.enter_context(start_or_skip(make))

        yield start


@pytest.fixture
def client_of():
    with ExitStack() as stack:

        def client_of(url, **settings):
            return stack.enter_context(closing(store_at(Place("redis", url, "stoker"), **settings)))

        yield client_of


@pytest.fixture
def raw(redis_server):
    with redis_server.client() as client:
        yield client


def assert_runs_a_job(store, queue="q"):
    added = add(store, queue=queue)
    [claimed] = claim(store, queue)
    completed = apply(store, move(store, claimed, COMPLETED))
    assert reread(store, [added]) == completed


# Deployments.


def test_tls(start, client_of):
    server = start(tls=True, password=PASSWORD)
    store = client_of(server.url)
    assert_runs_a_job(store)
    with closing(store.watch(["q"])) as watch:
        assert_hints(store, watch, lambda: add(store))

    bare = server.url.partition("?")[0]
    assert_runs_a_job(client_of(bare, driver_options={"ssl_ca_certs": server.directory / "ca.pem"}), "a")
    assert_runs_a_job(client_of(bare + "?ssl_cert_reqs=none&ssl_check_hostname=false"), "b")
    with pytest.raises(StoreUnavailable, match="certificate that is not trusted"):
        client_of(bare).open()


def test_valkey(valkey_server, client_of):
    assert_runs_a_job(client_of(valkey_server.url, namespace="particular"))


def test_a_sentinel_failover_needs_no_new_client(start, client_of):
    group = start(kind="RedisSentinel")
    store = client_of(group.url)
    waiting = add(store, queue="before")
    with closing(store.watch(["q"])) as watch:
        assert_hints(store, watch, lambda: add(store))
        group.failover()
        assert ids(claim(store, "before")) == [waiting.id]
        assert_hints(store, watch, lambda: add(store))
    group.sentinels[0].kill()
    assert_runs_a_job(client_of(group.url), "after")


def test_a_silent_sentinel_is_passed_over(sentinel_server, client_of):
    with import_module("tests.support.proxy").SilentServer() as silent:
        url = sentinel_server.url.replace("://", f"://127.0.0.1:{silent.port},")
        assert_runs_a_job(client_of(url, namespace="silent", timeout=3))


def test_an_unknown_sentinel_service_is_named(sentinel_server, client_of):
    with pytest.raises(ConfigError, match="no service 'other'"):
        client_of(sentinel_server.url.replace("/stoker/", "/other/")).open()


def test_namespaces_spread_over_a_cluster_whatever_their_queues(cluster_server, client_of):
    one_node = f"redis+cluster://127.0.0.1:{cluster_server.nodes[0].port}"
    for namespace in "abc":
        assert_runs_a_job(client_of(one_node, namespace=namespace), "x{y}")
    for node in cluster_server.nodes:
        with node.client() as client:
            assert client.keys("{[abc]}:bodies")


def test_a_slot_that_is_moving_refuses_calls_whole_and_is_then_followed(start, client_of):
    nodes = start(kind="RedisCluster").nodes
    store = client_of(f"redis+cluster://127.0.0.1:{nodes[0].port}", namespace="b", timeout=1)
    before = add(store)
    with nodes[0].client() as old, nodes[1].client() as new:
        slot = old.execute_command("CLUSTER", "KEYSLOT", "b")
        old_id, new_id = (each.execute_command("CLUSTER", "MYID") for each in (old, new))
        new.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", old_id)
        old.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", new_id)
        old.migrate("127.0.0.1", nodes[1].port, ["{b}:bodies"], 0, 5000)
        with pytest.raises(StoreUnavailable):
            add(store)
        old.migrate("127.0.0.1", nodes[1].port, old.keys("{b}*"), 0, 5000)
        for each in (new, old):
            each.execute_command("CLUSTER", "SETSLOT", slot, "NODE", new_id)
    assert find(store) == [before]


def test_a_url_of_the_wrong_kind_is_explained(redis_server, cluster_server, sentinel_server, client_of):
    for url, advice in [
        (cluster_server.nodes[0].url, r"Use a redis\+cluster://"),
        (sentinel_server.sentinels[0].url, r"Use a redis\+sentinel://"),
        (redis_server.url.replace("redis", "redis+cluster", 1), "does not run in cluster mode"),
        (redis_server.url.replace("redis", "redis+sentinel", 1), "does not run in sentinel mode"),
    ]:
        with pytest.raises(ConfigError, match=advice):
            client_of(url).open()


# Settings of the server.


def test_a_policy_that_evicts_jobs_is_refused_even_without_config(start, client_of):
    server = start("--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", "")
    with pytest.raises(ConfigError, match="maxmemory-policy allkeys-lru"):
        client_of(server.url).add([new_row()])


def test_an_old_server_is_refused(redis_server, client_of, monkeypatch):
    link = import_module("stoker.stores.redis.link")
    monkeypatch.setattr(link.Link, "ask", lambda *_: b"# Server\r\nredis_version:6.2.14\r\n")
    with pytest.raises(ConfigError, match=r"6\.2\.14.*Redis 7 or later"):
        client_of(redis_server.url).open()


def test_only_a_server_without_persistence_gives_a_warning(start, client_of):
    [warning] = client_of(start(password=PASSWORD).url).open()
    assert "appendonly" in warning
    assert ":***@" in warning
    assert client_of(start(durable=True).url).open() == []


def test_a_restart_forgets_the_scripts_but_not_the_jobs(start, client_of):
    server = start(durable=True)
    store = client_of(server.url)
    assert_runs_a_job(store)
    added = add(store)
    server.restart(kill=True)
    assert ids(claim(store)) == [added.id]  # on a connection that died while idle


def test_a_full_server_refuses_new_jobs_and_still_drains(start, client_of):
    server = start()
    store = client_of(server.url, timeout=60)
    stored = add_many(store, 20)
    with server.client() as client:
        client.config_set("maxmemory", 1)
        client.script_flush()
    store.close()

    began = time.monotonic()
    with pytest.raises(StoreUnavailable, match="out of memory"):
        add_many(store, 3)
    assert time.monotonic() - began < 30
    assert find(store) == stored

    assert store.heartbeat("w", b"", 60) == []
    apply(store, *[move(store, row, COMPLETED) for row in claim(store)])
    write(store, "key", b"value")
    assert store.trim("q", COMPLETED, store.clock.now() + HOUR, 0, 100) == 20
    assert counts(store) == {}


def test_a_replica_is_refused_until_it_is_promoted(start, client_of):
    primary, server = start(), start()
    store = client_of(server.url, timeout=0.5)
    add(store)
    server.replica_of(primary)
    for client in (store, client_of(server.url, timeout=0.5)):
        with pytest.raises(StoreUnavailable, match="read-only replica"):
            add(client)
    with server.client() as client:
        client.replicaof("NO", "ONE")
    assert_runs_a_job(store)


@pytest.mark.parametrize("login", ["", ":wr0ng@", "nobody:wr0ng@"])
def test_a_wrong_login_fails_at_once(redis_server, client_of, login):
    began = time.monotonic()
    with pytest.raises(StoreUnavailable, match="username or password") as caught:
        client_of(f"redis://{login}127.0.0.1:{redis_server.port}", timeout=60).open()
    assert time.monotonic() - began < 30
    assert "wr0ng" not in "".join(traceback.format_exception(caught.value))


def test_a_user_needs_only_the_namespaces_keys(start, client_of):
    server = start()
    with server.client() as client:
        rules = ["on", ">secret", "~{stoker}:*", "resetchannels", "+@all", "-@admin"]
        client.execute_command("ACL", "SETUSER", "jobs", *rules)
    store = client_of(f"redis://jobs:secret@127.0.0.1:{server.port}")
    assert_runs_a_job(store)
    with closing(store.watch(["q"])) as watch:
        assert not watch.wait(0.05)


def test_database_numbers_stay_apart(start, client_of):
    base = start().url.removesuffix("/0")
    added = add(client_of(f"{base}/3"))
    assert find(client_of(f"{base}?db=3")) == [added]
    assert find(client_of(base)) == []
    with pytest.raises(ConfigError, match="no database with that number"):
        client_of(f"{base}/99").open()


# What is stored.


@on_redis
def test_a_newer_format_is_refused(store, place, raw):
    raw.set(f"{{{place.namespace}}}:format", 99)
    with pytest.raises(ConfigError, match="format 99"):
        add(store)


@on_redis
@pytest.mark.parametrize("damage", [b"\xc1junk", b"\x93\xa4ta", b"\x93\xa1\xff\xc4\x00\xc4\x00", b"\x01", b""])
def test_a_damaged_body_harms_no_other_row_and_can_be_moved(store, place, raw, damage):
    rows = add_many(store, 4, priority=7)
    for row in rows[:2]:
        raw.hset(f"{{{place.namespace}}}:bodies", row.id, damage)
    apply(store, move(store, reread(store, rows)[0], FAILED))
    damaged, *good = claim(store)
    assert (damaged.name, damaged.payload, damaged.queue) == ("", damage, "q")
    assert [row.payload for row in good] == [b"payload"] * 2
    apply(store, move(store, damaged, FAILED))
    assert [row.payload for row in find(store, Filter(statuses=[FAILED]))] == [damage] * 2
    assert counts(store) == {FAILED: 2, ACTIVE: 2}


@on_redis
def test_rows_and_records_that_are_gone_leave_no_key(store, place, raw):
    add_many(store, 3, status=BLOCKED, parked_on="tag", priority=-5)
    add_many(store, 2, status=DELAYED, run_at=1)
    add(store, status=DELAYED, run_at=store.clock.now() + HOUR)
    store.change([Step(writes=[Write("key", b"", 2**60)], releases=[Release("tag", 2, new_token())])])
    apply(store, *[move(store, row, COMPLETED) for row in claim(store, limit=2)])
    claim(store, limit=1)
    assert store.trim("q", COMPLETED, 2**60, 0, 1) == 1
    apply(store, *map(drop, find(store)))
    write(store, "key", None)
    assert counts(store) == {}
    lasting = [key for key in raw.keys(f"{{{place.namespace}}}:*") if raw.ttl(key) == -1]
    assert {key.partition(b":")[2] for key in lasting} == {b"format", b"seq"}


@on_redis
def test_a_huge_add_is_whole(connect):
    store = connect(timeout=60)
    store.add([new_row(payload=b"x" * 1342) for _ in range(50_000)])
    assert counts(store) == {WAITING: 50_000}


@on_redis
def test_queries_span_more_lanes_than_one_step_reads(store):
    queues = [f"q{number}" for number in range(300)]
    rows = [new_row(queue=queue, lane=lane) for lane in ("", "a", "b") for queue in queues]
    store.add(rows)
    for where in (Filter(), Filter(queues=queues)):
        assert counts(store, where) == {WAITING: 900}
        assert ids(find(store, where, Order("id", descending=True))) == ids(reversed(rows))


@on_redis
def test_a_row_that_is_promoted_during_a_walk_still_comes_once(store):
    rows = [new_row(status=DELAYED if number % 2 else WAITING, run_at=1) for number in range(200)]
    store.add(rows)
    batches = store.find(Filter(), Order(), first=5)
    seen = next(batches)
    claim(store, limit=1)
    assert ids(seen + [row for batch in batches for row in batch]) == ids(rows)


@on_redis
def test_a_watch_leaves_a_silent_connection(connect, store, place):
    with import_module("tests.support.proxy").Proxy(place.port) as proxy:
        remote = connect(url=proxy.url_for(place.url), timeout=0.5)
        with closing(remote.watch(["q"])) as watch:
            proxy.blackhole()
            add(store)
            assert not watch.wait(0.2)
            proxy.restore()
            wait_for(lambda: watch.wait(0.1), message="the watch to reconnect")
            assert_hints(store, watch, lambda: add(store))


# URLs.


@pytest.mark.parametrize(
    ("url", "addresses", "options"),
    [
        ("redis://", [("localhost", 6379)], {}),
        ("redis://me:p%40ss@[::1]:7/2", [("::1", 7)], {"username": "me", "password": "p@ss", "db": 2}),
        ("redis://host/?client_name=a&password=b", [("host", 6379)], {"client_name": "a", "password": "b"}),
        ("rediss+sentinel://a,b:1/jobs/4?sentinel_password=c", [("a", 26379), ("b", 1)], {"db": 4}),
        (
            "rediss+cluster://a.b:1,c?ssl_check_hostname=no",
            [("a.b", 1), ("c", 6379)],
            {"ssl_check_hostname": False},
        ),
    ],
)
def test_urls(url, addresses, options):
    target = import_module("stoker.stores.redis.target").parse_target(url, {})
    assert (target.addresses, target.options) == (addresses, options)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:s3cret@localhost:port", "port from 1 to 65535"),
        ("redis://:s3cret@localhost:70000", "port from 1 to 65535"),
        ("redis://:s3cret@a..b", "should be a host"),
        ("redis://:12/s3cret@localhost", "escape any"),
        ("redis://:12?s3cret@localhost", "escape any"),
        ("redis://:s3cret@localhost/jobs", "'db' should be a whole number"),
        ("redis://:s3cret@localhost:1,localhost:2", "several hosts need"),
        ("redis://:s3cret@localhost?client_nme=a", "unknown option 'client_nme'.*'client_name'"),
        ("redis://:s3cret@localhost?socket_timeout=1", "store_timeout"),
        ("redis://:s3cret@localhost?ssl_cert_reqs=none", "starts with rediss"),
        ("rediss://:s3cret@localhost?ssl_cert_reqs=maybe", "none, optional, required"),
        ("rediss://:s3cret@localhost?ssl_ca_certs=missing.pem", "'ssl_ca_certs' names no file"),
        ("redis+sentinel://localhost?sentinel_password=s3cret", "name the service"),
        ("redis+cluster://:s3cret@localhost/1", "only the database 0"),
    ],
)
def test_a_bad_url_names_its_cause_and_hides_the_password(client_of, url, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        client_of(url)
    assert "s3cret" not in str(caught.value)


def test_an_unknown_driver_option_is_refused(client_of):
    with pytest.raises(ConfigError, match="unknown option 'decode_responses'"):
        client_of("redis://localhost", driver_options={"decode_responses": True})
