from datetime import UTC, datetime
from decimal import Decimal

import pytest


@pytest.mark.parametrize(
    ("words", "queue"),
    [
        (["shop:app", "shop.welcome", '{"to": "ada", "coupon": 7}'], "mail"),
        (["shop", "shop.welcome", "--arg", "to=ada", "--arg", "coupon=7"], "mail"),
        (["shop.welcome", '{"to": "ada", "coupon": 7}'], "default"),
        (["shop.welcome", "--arg", "to=ada", "--arg", "coupon=7", "--queue", "mail"], "mail"),
        (["sqlite:///stoker.db", "shop.welcome", '{"to": "ada", "coupon": 7}'], "default"),
    ],
)
def test_the_forms_that_people_try(shell, app, words, queue):
    printed = shell.run("enqueue", *words).stdout
    (job,) = app.jobs.query()
    assert (job.name, job.queue, job.arguments) == ("shop.welcome", queue, {"to": "ada", "coupon": 7})
    assert job.id in printed


def test_job_options(shell, app):
    options = ["--priority", "-5", "--attempts", "9", "--run-at", "2099-01-31T09:00+01:00", "--timeout", "2m"]
    job = app.jobs.get(shell.json("enqueue", "elsewhere", *options)["id"])
    assert (job.status, job.priority, job.attempts) == ("delayed", -5, 9)
    assert job.run_at == datetime(2099, 1, 31, 8, tzinfo=UTC)


def test_values_reach_their_parameters_unchanged(shell, app):
    exact = "12345678901234567.890"
    for words in (["--arg", f"amount={exact}"], [f'{{"amount": {exact}}}']):
        job = shell.json("enqueue", "shop:app", "shop.charge", *words)
        assert app.jobs.get(job["id"]).arguments == {"amount": Decimal(exact)}
    assert shell.json("enqueue", "shop:app", "shop.welcome", "--arg", "to=10115")["arguments"] == {"to": "10115"}


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        (["shop:app", "shop.welcom"], 1, "Did you mean 'shop.welcome'?"),
        (["shop:app", "shop.welcome", '{"to": 7}'], 1, "argument 'to'"),
        (["shop:app", "shop.welcome"], 1, "InvalidArguments: "),
        (["shop.welcome", "{to: ada}"], 1, "one JSON object"),
        (["shop.welcome", "[1]"], 1, "one JSON object"),
        (["shop.welcome", '{"a": NaN}'], 1, "InvalidArguments: "),
        (["shop.welcome", '{"a":' + "[" * 5000], 1, "InvalidArguments: "),
        (["shop.welcome", "--file", "absent.jsonl"], 1, "Cannot read absent.jsonl"),
        (["shop.welcome", "--run-at", "2099-01-31 09:00"], 2, "no time zone"),
        (["shop.welcome", "--arg", "to"], 2, "name=value"),
        (["shop.welcome", "--arg", "a=1", "--arg", "a.b=2"], 2, "twice"),
        (["shop.welcome", "{}", "--arg", "to=ada"], 2, "one way"),
        (["shop:app"], 2, "TASK"),
        (["shop:app", "{}"], 2, "TASK"),
        ([], 2, "TASK"),
    ],
)
def test_bad_input_stores_nothing(shell, words, status, expected):
    assert expected in shell.error("enqueue", *words, status=status)
    assert not (shell.folder / "stoker.db").exists()


@pytest.mark.parametrize("source", [["--file", "in.jsonl"], ["in.jsonl"], ["--file", "-"], ["-"]])
def test_lines_as_windows_saves_them(shell, app, source):
    data = '\ufeff{"to": "zoë"}\r\n\r\n  \r\n{"to": "a\u2028b"}'.encode()
    (shell.folder / "in.jsonl").write_bytes(data)
    ids = shell.json("enqueue", "shop:app", "shop.welcome", *source, input=data)["ids"]
    assert [app.jobs.get(id).arguments["to"] for id in ids] == ["zoë", "a\u2028b"]


@pytest.mark.parametrize("bad", [b'{"to": 7}', b'{"to": "ada"', b'"ada"', b'{"to": "zo\xeb"}'])
def test_one_bad_line_is_named_and_nothing_is_stored(shell, app, bad):
    error = shell.error("enqueue", "shop:app", "shop.welcome", "-", input=b'{"to": "ada"}\n\n' + bad)
    assert error.startswith("InvalidArguments: stdin, line 3: ")
    assert app.jobs.query() == []


def test_no_lines_and_too_many(shell, app):
    assert shell.json("enqueue", "elsewhere", "-", input="\n") == {"enqueued": 0, "ids": []}
    assert shell.error("enqueue", "elsewhere", "-", input="{}\n" * 50_001).startswith("TooLarge: ")
    assert app.jobs.query() == []


def test_waiting_for_the_result(shell):
    late = shell.run("enqueue", "shop:app", "shop.welcome", "--arg", "to=ada", "--wait-timeout", "0", status=1)
    assert late.stderr.splitlines()[-1].startswith("TimeoutError: ")

    shell.start("worker", "shop:app")
    assert shell.run("enqueue", "shop:app", "shop.welcome", "--arg", "to=ada", "--wait").stdout == '"Hello ada"\n'
    assert shell.json("enqueue", "shop:app", "shop.charge", "-", "--wait", input='{"amount": 1.50}')["results"] == [
        "1.50"
    ]
    failed = shell.run("enqueue", "shop:app", "shop.explode", "--arg", "why=boom", "--wait", status=1)
    assert failed.stderr.splitlines()[-1].startswith("JobFailed: ")


def test_unique_and_after(shell, app):
    welcome = ("enqueue", "shop:app", "shop.welcome", "--arg", "to=ada")
    first = shell.json(*welcome, "--unique", "{to}")
    assert f"nothing: job {first['id']}" in shell.run(*welcome, "--unique", "{to}").stdout
    second = shell.json(*welcome, "--after", first["id"])
    assert (second["status"], second["after"], second["duplicate"]) == ("blocked", [first["id"]], False)
    assert "0 of 1 done" in shell.run("jobs", "show", second["id"]).stdout
    assert "no job" in shell.error(*welcome, "--after", "0" * 26)


def test_a_file_is_refused_at_the_line_that_makes_it_too_large(shell, monkeypatch):
    monkeypatch.setattr("stoker.cli.enqueue.MAX_BYTES", 100)
    lines = f'{{"note": "{"x" * 60}"}}\n' * 2 + "never read\n"
    assert shell.error("enqueue", "elsewhere", "-", input=lines).startswith("TooLarge: A file may hold")
