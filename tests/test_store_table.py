"""The table in docs/stores/README.md says what the code does.

No server is needed. A store refuses what it cannot do before it connects, so each call here is stopped as soon as it
reaches for one. That these calls then work is for each store's own tests to show.
"""

import re
import socket
from pathlib import Path

import pytest

from stoker import App, Job, Unsupported, stores
from stoker.stores.contract import Store

PAGE = Path(__file__).parents[1] / "docs/stores/README.md"
JOB_ID = "0" * 26


def work(n: int = 0) -> None: ...


FEATURES = {
    "Retries, delays and timeouts": [lambda app: app.task(work, attempts=5, delay=60, timeout=1).enqueue()],
    "Subscribers": [lambda app: app.queue("q").subscribe(work), lambda app: app.queue("q").push(1)],
    "Listing and retrying failed jobs": [
        lambda app: app.jobs.query(status="failed"),
        lambda app: app.queue("q").retry_failed(),
    ],
    "Schedules": [lambda app: app.cron(every=5)(work), lambda app: app.schedules.create("s", "task", every=5)],
    "Cache": [lambda app: app.cache.set("k", 1), lambda app: app.cache.cached(ttl=5)],
    "Pausing a queue": [lambda app: app.queue("q").pause()],
    "Results and cancelling": [lambda app: Job(app, JOB_ID).result(), lambda app: Job(app, JOB_ID).cancel()],
    "Queries and counts": [lambda app: app.jobs.query(), lambda app: app.queue("q").counts()],
    "Priority": [lambda app: app.enqueue("task", priority=1)],
    "Limits, rates and keys": [
        lambda app: app.task(work, concurrency=1),
        lambda app: app.task(work, rate="1/s"),
        lambda app: app.task(work, key="{n}"),
    ],
    "Unique jobs": [lambda app: app.enqueue("task", unique=True)],
    "Flows": [lambda app: app.enqueue("task", after=JOB_ID)],
    "Taking and popping messages": [lambda app: app.queue("q").take(), lambda app: app.queue("q").pop()],
}
IN_TRANSACTION = "Enqueue in your transaction"


def tables():
    found = re.findall(r"(?:^\|.*\n)+", PAGE.read_text(), re.MULTILINE)
    return [[[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()] for table in found]


(HEADINGS, _, *ROWS), (_, _, *DURABILITY) = tables()
NAMES = [re.match(r"\[(.*)\]", heading)[1] for heading in HEADINGS[1:]]
COLUMNS = {name: {row[0]: row[place] for row in ROWS} for place, name in enumerate(NAMES, 1)}


class Reached(BaseException):
    """The call got as far as the server."""


def reach(*args, **kwargs):
    raise Reached


@pytest.fixture(params=NAMES)
def column(request):
    return COLUMNS[request.param]


@pytest.fixture
def kind(column):
    kind = stores._KINDS[column["URL"].strip("`").removesuffix("://")]
    for driver in kind.drivers:
        pytest.importorskip(driver)
    return kind


@pytest.fixture
def nowhere():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def url(column, kind, nowhere, monkeypatch, tmp_path):
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", nowhere)
    url = column["URL"].strip("`") + (f"/{tmp_path}/jobs.db" if column["URL"] == "`sqlite://`" else f"{nowhere}/0")
    if url.startswith("pubsub"):
        monkeypatch.setattr("stoker.stores.pubsub.link.Link._stub", reach)
        return "pubsub://project"
    for method in Store.__abstractmethods__ - {"close"}:
        monkeypatch.setattr(f"{kind.module}.{kind.store}.{method}", reach)
    return url


def is_supported(call, url, **options):
    app = App(url, **options)
    try:
        call(app)
    except Unsupported:
        return False
    except Reached:
        pass
    finally:
        app.close()
    return True


def test_the_tables_have_every_store_and_only_rows_that_are_checked():
    listed = [stores._KINDS[column["URL"].strip("`").removesuffix("://")] for column in COLUMNS.values()]
    assert sorted(listed) == sorted(set(stores._KINDS.values()))
    assert [row[0] for row in ROWS] == ["URL", "Extra to install", *FEATURES, IN_TRANSACTION]
    assert [row[0] for row in DURABILITY] == NAMES


def test_features(column, url):
    def found(call):
        if is_supported(call, url):
            return "yes"
        return "with `state=`" if is_supported(call, url, state="memory://") else "no"

    assert {feature: set(map(found, calls)) for feature, calls in FEATURES.items()} == {
        feature: {column[feature]} for feature in FEATURES
    }


def test_extras_and_transactions(column, kind, url):
    assert column["Extra to install"].strip("`") == (kind.extra or "none")
    refuses = type(App(url).store).add_within is Store.add_within
    assert refuses == (column[IN_TRANSACTION] == "no")


def test_the_settings_that_durability_rests_on_are_known_to_the_store_and_its_page(column, kind):
    place = list(COLUMNS.values()).index(column)
    settings = re.findall(r"`(\w+)", DURABILITY[place][2])
    page = (PAGE.parent / re.search(r"\((.*)\)", HEADINGS[place + 1])[1]).read_text()
    folder = Path(stores.__file__).parents[2] / kind.module.replace(".", "/")
    source = "".join(path.read_text() for path in folder.glob("*.py"))
    assert all(setting in page for setting in settings)
    assert all(setting in source for setting in settings[:1])  # the one that a worker warns about
