"""mypy and pyright both report the marked lines of the sample, and no others."""

import json
import re
import subprocess
import sys

import pytest

SAMPLE = """
from datetime import datetime
from typing import Any, assert_type

from stoker import App, Job, Page, Prepared, Queue

app = App()
mail = app.queue("mail")


@app.task
def bare(to: str, at: datetime | None = None) -> int:
    return 1


@mail.task(attempts=5)
def with_options(to: str) -> list[str]:
    return []


@app.task(queue="mail")
async def coroutine(to: str) -> bytes:
    return b""


@mail.task
async def bare_coroutine(*, to: str) -> float:
    return 1


assert_type(bare("a"), int)
assert_type(bare.enqueue("a").result(), int)
assert_type(bare.apply("a").refresh().result(), int)
assert_type(with_options.using(priority=1).using(delay=1).enqueue("a").result(), list[str])
assert_type(coroutine.enqueue("a").result(), bytes)
assert_type(bare_coroutine.using(delay=1).enqueue(to="a").result(), float)
assert_type(coroutine.prepare("a"), Prepared[bytes])
assert_type(app.enqueue_many(bare.prepare(to) for to in "ab"), list[Job[int]])
app.enqueue_many([bare.prepare("a"), coroutine.prepare("a")])

bare(1)  # wrong
bare.enqueue(1)  # wrong
bare.enqueue()  # wrong
bare.enqueue("a", when=None)  # wrong
bare.apply("a", "tomorrow")  # wrong
with_options.using(delay=1).enqueue(1)  # wrong
with_options.using(dleay=1)  # wrong
with_options.using(priority="high")  # wrong
coroutine.prepare(1)  # wrong
bare_coroutine.enqueue("a")  # wrong
bare.enqueue("a").result().upper()  # wrong


async def main() -> None:
    job = await coroutine.using(delay=1).aenqueue("a")
    assert_type(await coroutine("a"), bytes)
    assert_type(await job.aresult(), bytes)
    assert_type(await job.arefresh(), Job[bytes])
    assert_type(await job.acancel(), bool)
    assert_type(await bare.aapply("a"), Job[int])
    assert_type(await app.aenqueue_many([bare.prepare("a")]), list[Job[int]])
    assert_type(await app.jobs.aget("id"), Job[Any] | None)
    assert_type(await app.jobs.aquery(queue="mail", limit=1), Page)
    assert_type(await app.aqueues(), list[Queue])
    assert_type(await mail.acounts(), dict[str, int])

    await coroutine.using(delay=1).aenqueue(1)  # wrong
    await app.jobs.aget(1)  # wrong
    await app.jobs.aquery(limit="all")  # wrong
    await app.jobs.adelete(queue=1)  # wrong
    await mail.aclean(older_than="a day")  # wrong
"""


def run(folder, *command):
    return subprocess.run([sys.executable, "-m", *command, "sample.py"], cwd=folder, capture_output=True, text=True)


def mypy(folder):
    output = run(folder, "mypy", "--strict", "--follow-imports=silent", "--cache-dir=/dev/null").stdout
    return {int(line): text for line, text in re.findall(r"^sample\.py:(\d+): error: (.*)", output, re.MULTILINE)}


def pyright(folder):
    report = json.loads(run(folder, "pyright", "--outputjson", "--pythonpath", sys.executable).stdout)
    return {found["range"]["start"]["line"] + 1: found["message"] for found in report["generalDiagnostics"]}


@pytest.mark.parametrize("check", [mypy, pyright])
def test_wrong_arguments_are_caught_and_results_are_known(check, tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    errors = check(tmp_path)
    wrong = {number for number, line in enumerate(SAMPLE.splitlines(), 1) if line.endswith("# wrong")}
    assert {line: message for line, message in errors.items() if line not in wrong} == {}
    assert set(errors) == wrong
