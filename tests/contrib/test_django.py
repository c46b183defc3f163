"""The project in ./project, driven through its manage.py."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.places import wait_for

PROJECT = Path(__file__).parent / "project"
SQLITE = "django.db.backends.sqlite3"
PRELUDE = "import django, json; django.setup(); from shop.models import Note; from shop.tasks import *\n"


class Site:
    def __init__(self, folder):
        self.folder, self.root = folder, PROJECT
        self.settings = {"database": {"ENGINE": SQLITE, "NAME": str(folder / "shop 100%.db")}}

    def start(self, *arguments, **streams):
        env = {**os.environ, "SHOP": json.dumps(self.settings)}
        if arguments[0] != str(self.root / "manage.py"):
            env |= {"PYTHONPATH": str(self.root), "DJANGO_SETTINGS_MODULE": "settings"}
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=env, stderr=subprocess.STDOUT, text=True, **streams)

    def python(self, *arguments, status=0):
        with self.start(*arguments, stdout=subprocess.PIPE) as process:
            try:
                output = process.communicate(timeout=100)[0]
            finally:
                process.kill()
        assert process.returncode == status, output
        return output

    def manage(self, *arguments, status=0):
        return self.python(str(self.root / "manage.py"), *arguments, status=status)

    def evaluate(self, expression, before=""):
        return json.loads(self.python("-c", f"{PRELUDE}{before}\nprint(json.dumps({expression}))").splitlines()[-1])

    def enqueue(self, calls):
        """Also makes the project's table."""
        setup = "django.core.management.call_command('migrate', run_syncdb=True, verbosity=0)"
        before = f"import django.core.management; from shop.reports import *; {setup}"
        return self.evaluate(f"[result.id for result in {calls}]", before)

    def outcomes(self, ids):
        """With the project's notes."""
        results = f"map(django.tasks.default_task_backend.get_result, {ids})"
        return self.evaluate(
            f"[[r.return_value if r.status == 'SUCCESSFUL' else r.status for r in {results}], "
            "sorted(Note.objects.values_list('text', flat=True))]"
        )

    @contextmanager
    def running(self, *arguments):
        log = self.folder / "process.log"
        with log.open("w") as output, self.start(*arguments, stdout=output) as process:
            try:
                yield process, log.read_text
            finally:
                process.terminate()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def use(site, kind, request):
    if kind == "sqlite":
        site.settings["database"]["TEST"] = {"NAME": str(site.folder / "test_shop.db")}
    elif kind == "redis":
        site.settings["options"] = {"url": request.getfixturevalue("redis_server").url, "namespace": f"d{os.getpid()}"}
    elif kind != "memory":
        parts = urlsplit(request.getfixturevalue(f"{kind}_server").create_database())
        site.settings["database"] = {
            "ENGINE": f"django.db.backends.{'postgresql' if kind == 'postgres' else 'mysql'}",
            "NAME": parts.path[1:],
            "USER": parts.username,
            "PASSWORD": parts.password or "",
            "HOST": parts.hostname,
            "PORT": parts.port,
        }


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres", "mysql", "redis"])
def test_under_djangos_test_runner(site, kind, request):
    use(site, kind, request)
    output = site.manage("test", "shop.cases", "--noinput")
    assert re.search(r"Ran [1-9]\d+ tests", output), output
    assert not (site.folder / "shop 100%.db").exists()


def test_the_dashboard(site, request):
    use(site, "sqlite", request)
    site.settings["has_users"] = site.settings["database"]["ATOMIC_REQUESTS"] = True
    assert "Ran 6 tests" in site.manage("test", "shop.dashboard_cases")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_worker_finds_and_runs_every_task(site, kind, request):
    use(site, kind, request)
    ids = site.enqueue(
        "[tucked_away.enqueue(), visitor.using(backend='default').enqueue(), anote.enqueue('async'), "
        "note.enqueue('sync'), third_time.enqueue('word')]"
    )
    assert "processes 2, concurrency 3" in site.manage("stoker_worker", "--burst", "--processes=2", "--concurrency=3")
    (*values, _, retried), notes = site.outcomes(ids)
    assert values == ["found", "visited", "async"]
    assert retried == [ids[-1], "RUNNING", 2, "word"]
    assert notes == ["async", "sync"]


def test_no_job_inherits_a_broken_connection(site, request):
    use(site, "postgres", request)
    site.settings["database"]["CONN_MAX_AGE"] = 600
    ids = site.enqueue(
        "[each.enqueue() for each in [break_connection] * 3 + [abreak_connection] * 3 + [leave_transaction_open]] "
        "+ [note.enqueue('kept')]"
    )
    site.manage("stoker_worker", "--burst", "--concurrency=1")
    values, notes = site.outcomes(ids)
    assert values[:6] == [False] * 6
    assert notes == ["kept"]


def test_coroutines_have_a_thread_each_and_a_crash_is_announced(site):
    ids = site.enqueue("[meet.enqueue(), meet.enqueue(), crash.using(queue_name='mail').enqueue()]")
    site.manage("stoker_worker", "--burst", "-q", "default")
    with site.running(str(PROJECT / "manage.py"), "stoker_worker", "-q", "mail") as (process, _):
        wait_for(lambda: site.outcomes(ids) == [[None, None, "FAILED"], ["crash FAILED"]], 60)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0


def test_on_sqlite_a_transaction_waits_for_a_busy_worker(site):
    site.enqueue("[]")
    reads_then_writes = (
        "for n in range(150):\n"
        "    with transaction.atomic():\n"
        "        Note.objects.count(); note.enqueue('a'); echo.enqueue()"
    )
    with site.running(str(PROJECT / "manage.py"), "stoker_worker") as (_, log):
        wait_for(lambda: "Ready" in log(), 60)
        site.settings["database"]["OPTIONS"] = {"timeout": 60}
        site.evaluate("0", reads_then_writes)
        wait_for(lambda: site.evaluate("Note.objects.count()") == 150, 60)


def test_a_transaction_on_another_database_is_waited_for(site):
    site.settings["more_databases"] = {"other": {"ENGINE": SQLITE, "NAME": str(site.folder / "other.db")}}
    steps = (
        "for text in ('undone', 'kept'):\n"
        "    with transaction.atomic('other'):\n"
        "        note.enqueue(text); transaction.set_rollback(text == 'undone', 'other')\n"
        "from stoker.contrib.django import get_app"
    )
    assert site.evaluate("[job.arguments for job in get_app().jobs.query()]", steps) == [{"text": "kept"}]


def test_the_address_serves_the_command_line_and_the_fixture(site):
    address, (job_id,) = "stoker.contrib.django.project:app", site.enqueue("[echo.enqueue()]")
    (site.folder / "test_it.py").write_text(
        "def test_it(stoker_app):\n"
        "    from shop.tasks import echo\n"
        "    assert [echo.enqueue().id] == [job.id for job in stoker_app.jobs.query()]\n"
    )
    site.python("-m", "pytest", "-o", f"stoker_app={address}")
    assert re.findall(r"\b[0-9a-f]{26}\b", site.python("-m", "stoker", "jobs", address, "--json")) == [job_id]


def test_reload(site):
    site.root = Path(shutil.copytree(PROJECT, site.folder / "copy"))
    with site.running(str(site.root / "manage.py"), "stoker_worker", "--reload") as (_, log):
        wait_for(lambda: "Ready" in log(), 60)
        (site.root / "shop/tasks/new.py").write_text("from django.tasks import task\n@task\ndef fresh(): ...\n")
        wait_for(lambda: "shop.tasks.new.fresh" in log(), 60)


def test_a_worker_refuses_a_database_in_memory(site):
    site.settings["database"]["NAME"] = ":memory:"
    assert "database in memory" in site.manage("stoker_worker", status=1)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"retries": 3}, "Did you mean 'attempts'?"),
        ({"tasks": {"shop.tasks.ecco": {}}}, "Did you mean 'shop.tasks.echo'?"),
        ({"queues": {"mial": {}}}, "Did you mean 'mail'?"),
        ({"imports": "shop.tasks"}, "should be a list of modules"),
    ],
)
def test_a_mistake_in_the_settings_fails_the_check(site, options, advice):
    site.settings["options"] = options
    assert advice in site.manage("check", status=1)


def test_urls_from_djangos_settings(tmp_path):
    from psycopg.conninfo import conninfo_to_dict

    from stoker.contrib.django import databases
    from stoker.stores.sql.mysql.address import connection_arguments
    from stoker.stores.urls import hide_password

    secret, empty = "p@ss/w?rd &=%#", dict.fromkeys(("NAME", "USER", "PASSWORD", "HOST", "PORT"), "")
    options = {"sslmode": "require", "pool": True, "assume_role": "shop"}
    url = databases._postgres(empty | {"NAME": "a b", "PASSWORD": secret, "HOST": "/run/pg", "OPTIONS": options})
    expected = {"dbname": "a b", "password": secret, "host": "/run/pg", "sslmode": "require", "options": "-c role=shop"}
    assert conninfo_to_dict(url) == expected
    assert "p%40ss" not in hide_password(url)

    (file := tmp_path / "my.cnf").write_text(f'\ufeff[client]\r\ndatabase = shop\r\npassword = "{secret}"\r\n', "utf-8")
    url = databases._mysql(empty | {"HOST": "/run/my.sock", "OPTIONS": {"read_default_file": str(file)}})
    arguments = connection_arguments(url, {})
    assert [arguments[name] for name in ("database", "password", "unix_socket")] == [
        "shop",
        secret.encode(),
        "/run/my.sock",
    ]
    assert databases._sqlite({"NAME": "file:/srv/a%20b.db?cache=shared"}) == "sqlite:////srv/a%20b.db"
