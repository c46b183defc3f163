import subprocess

import pytest

from stoker.cli import COMMANDS
from stoker.testing import drain
from tests.cli.shell import STOKER


def test_help(shell):
    assert all(command in shell.run().stdout for command in COMMANDS)
    for command in COMMANDS:
        assert "Usage: " in shell.run(command, "--help").stdout
    assert shell.error("nonsense", status=2).startswith("UsageError: ")
    assert shell.error("--nonsense", status=2).startswith("UsageError: ")


def test_users_text_stays_text(shell, app):
    job = app.enqueue("shop.explode", {"why": "[/x] :smile: \x1b[2J\x9b\u202e"}, queue="[bold]q[/]")
    app.queue("[bold]q[/]")
    drain(app, advance=1)
    for words in (["jobs"], ["jobs", job.id], ["jobs", "--json"], ["queues"], ["stats"]):
        printed = shell.run(*words).stdout
        assert "[bold]q[/]" in printed
        assert not set(printed) & set("\x1b\x9b\u202e")
        assert words[0] != "jobs" or "[/x] :smile:" in printed


def test_an_app_that_fails_to_import_shows_only_its_own_frames(shell):
    (shell.folder / "shop.py").write_text("import stoker\nstoker.App('redis://:s3cret@127.0.0.1', atempts=1)\n")
    first, *rest = shell.run("stats", "shop:app", status=1).stderr.splitlines()
    assert first.startswith("ConfigError: Importing 'shop' failed")
    (frame,) = [line for line in rest if line.startswith("  File ")]
    assert 'shop.py", line 2' in frame
    assert "s3cret" not in "".join(rest)


@pytest.mark.parametrize(
    "words",
    [
        ["stats", "--url", "reddis://:s3cret@127.0.0.1"],
        ["stats", "shop:app", "redis://:s3cret@127.0.0.1"],
        ["worker", "redis://:s3cret@127.0.0.1"],
        ["redis://:s3cret@127.0.0.1"],
        ["jobs", "--sort", "redis://:s3cret@127.0.0.1/0?a-long-tail=to-be-shortened"],
    ],
)
def test_a_misplaced_url_keeps_its_password_hidden(shell, words):
    done = shell.finish(*words)
    assert done.returncode != 0
    assert "s3c" not in done.stdout + done.stderr


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(shell, app, form):
    app.enqueue("elsewhere")
    with subprocess.Popen([*STOKER, "jobs", *form], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_narrow_encoding_is_no_error(shell, app, monkeypatch):
    app.enqueue("注文")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    done = shell.finish("stats")
    assert (done.returncode, done.stderr) == (0, "")


def test_secrets_are_masked_for_people_and_not_for_programs(shell, app):
    @app.task(name="sign_in", attempts=1)
    def sign_in(user: str, password: str) -> None:
        raise PermissionError(f"{password} is wrong for {user}")

    arguments = {"user": "ada", "password": "hunter2!"}
    schedule = app.schedules.create("nightly", sign_in, every=3600, arguments=arguments, metadata={"token": "hunter2!"})
    job = schedule.trigger()
    drain(app)
    waiting = app.enqueue("sign_in", arguments)

    for words in (["jobs"], ["jobs", "show", job.id], ["schedules", "show", "nightly"]):
        printed = shell.run(*words).stdout
        assert "*** is wrong for ada" in printed, words
        assert "hunter2" not in printed, words
    assert shell.json("jobs", "show", waiting.id)["arguments"] == arguments

    job.delete()
    schedule.update(arguments=arguments | {"password": "another"})
    assert "hunter2" not in shell.run("schedules", "show", "nightly").stdout
