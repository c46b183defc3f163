"""Fixtures for the whole suite. A server starts when a test first needs it, and is then shared."""

import gc
import importlib
import signal

import pytest

from stoker.stores.urls import url
from tests.support.places import ALL_KINDS, Place, kinds, start_or_skip

pytest.register_assert_rewrite("tests.observe.tools", "tests.worker.harness")


def _servers(module=""):
    # Imported late, so that tests on SQLite need no driver.
    return importlib.import_module(f"tests.support.servers.{module}".rstrip("."))


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    """Leave out the tests that name a kind of store which $STOKER_TEST_STORES does not."""
    unwanted = [kind for kind in ALL_KINDS if kind not in kinds(*ALL_KINDS)]

    def is_wanted(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return not any(params.get(name) in unwanted for name in ("place", "kind"))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_collection_finish():
    gc.freeze()  # or every search for garbage walks thousands of tests, and all the drivers


@pytest.fixture(autouse=True)
def _no_ambient_store(monkeypatch):
    monkeypatch.delenv("STOKER_URL", raising=False)


@pytest.fixture(params=kinds("sqlite", "redis", "postgres"))
def place(request, tmp_path) -> Place:
    """An empty store. Choose its kinds among ALL_KINDS with `parametrize("place", [...], indirect=True)`."""
    kind = request.param
    if kind == "sqlite":
        return Place(kind, url("sqlite", database=str(tmp_path / "stoker.db")), "stoker")
    if kind == "memory":
        return Place(kind, "memory://")
    return Place(kind, request.getfixturevalue(f"{kind}_server").url)


@pytest.fixture(scope="session")
def redis_server():
    # With a password, so that tests can look for leaks of it.
    with start_or_skip(lambda: _servers().Redis(password="coke-s3cret")) as server:
        yield server


@pytest.fixture(scope="session")
def valkey_server():
    with start_or_skip(lambda: _servers().Redis(binary="valkey-server")) as server:
        yield server


@pytest.fixture(scope="session")
def cluster_server():
    with start_or_skip(lambda: _servers().RedisCluster()) as server:
        yield server


@pytest.fixture(scope="module")  # few tests need its four processes, which are never idle
def sentinel_server():
    with start_or_skip(lambda: _servers().RedisSentinel()) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with start_or_skip(lambda: _servers().Postgres(fsync="off", max_connections=400)) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    with start_or_skip(lambda: _servers().PgBouncer(postgres_server)) as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with start_or_skip(lambda: _servers("mysql").Mysql()) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with start_or_skip(lambda: _servers("mysql").Mariadb()) as server:
        yield server


@pytest.fixture(scope="session")
def mongo_server():
    with start_or_skip(lambda: _servers("mongo").Mongo()) as server:
        yield server


@pytest.fixture(scope="session")
def mongo_standalone_server():
    with start_or_skip(lambda: _servers("mongo").Mongo(replica_set=False)) as server:
        yield server
