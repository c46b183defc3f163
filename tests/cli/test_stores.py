"""Which store a command finds, and whether it may set one up."""

import sqlite3
from contextlib import closing

import pytest

LOOKING = [["stats"], ["jobs"], ["queues"], ["workers"], ["jobs", "retry", "-q", "a"], ["queues", "clean", "a"]]


@pytest.mark.parametrize("words", LOOKING, ids=" ".join)
def test_looking_creates_no_file(shell, words):
    assert shell.error(*words).startswith("ConfigError: There is no database at ")
    assert list(shell.folder.glob("stoker.db*")) == []


def test_only_migrate_sets_a_store_up(shell, place):
    where = ("--url", place.url, "--namespace", place.namespace)
    for words in LOOKING:
        assert shell.error(*words, *where).startswith("ConfigError: ")
    for words in [["migrate"], ["migrate"], *LOOKING]:
        assert "s3cret" not in shell.run(*words, *where).output + str(shell.json(*words, *where))


def test_the_url_option_wins_over_the_app_and_the_environment(shell, monkeypatch):
    monkeypatch.setenv("STOKER_URL", "sqlite:///environment.db")
    (shell.folder / "shop.py").write_text("import stoker\nprint('noise')\napp = stoker.App('sqlite:///own.db')\n")
    for words, file in [
        ([], "environment.db"),
        (["shop:app"], "own.db"),
        (["shop:app", "--url", "sqlite:///option.db"], "option.db"),
        (["sqlite:///word.db"], "word.db"),
    ]:
        assert shell.json("migrate", *words)["store"].endswith(file)


def test_the_printed_sql_makes_a_working_store(shell):
    sql = shell.run("migrate", "--sql").stdout
    assert not (shell.folder / "stoker.db").exists()
    with closing(sqlite3.connect("stoker.db")) as connection:
        connection.executescript(sql)
    assert shell.json("jobs")["jobs"] == []


def test_a_file_that_is_not_ours(shell):
    assert "not a SQLite database" in shell.error("stats", "--url", "sqlite:///shop.py")


def test_a_bad_namespace_is_refused(shell):
    assert "namespace should be" in shell.error("migrate", "shop:app", "--namespace", "No Good")
