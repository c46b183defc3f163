import asyncio
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from stoker import Backoff, Fatal, JobFailed, Retry, StokerError, current_job
from stoker.testing import drain

from .tools import PATIENCE, failing_task


def waits(job):
    return [round((later.at - earlier.at).total_seconds(), -2) for earlier, later in pairwise(job.refresh().errors)]


def test_every_failed_run_leaves_its_traceback(app):
    @app.task(name="send", backoff=Backoff.fixed(100))
    def send():
        try:
            raise KeyError("inner")
        except KeyError as error:
            raise OSError(f"run {current_job().attempt}") from error

    job = send.enqueue()
    assert drain(app) == 1
    assert (job.refresh().status, job.attempt, job.finished_at) == ("delayed", 1, None)
    assert drain(app, advance=1000) == 2

    with pytest.raises(JobFailed, match=r"\(send\) failed: OSError: run 3") as caught:
        job.result()
    assert (caught.value.job, job.status, job.attempt, waits(job)) == (job, "failed", 3, [100, 100])
    assert [(error.type, error.message) for error in job.errors] == [("OSError", f"run {n}") for n in (1, 2, 3)]
    for error in job.errors:
        assert all(text in error.traceback for text in ("in send", "KeyError: 'inner'", "raise OSError"))
        assert "execution.py" not in error.traceback


def test_a_worker_retries_until_the_job_succeeds(app):
    @app.task(backoff=Backoff.fixed(0.01))
    async def flaky() -> int:
        if current_job().attempt < 3:
            raise OSError
        return 7

    job = flaky.enqueue()
    with app.worker():
        assert job.result(PATIENCE) == 7
    assert (job.attempt, len(job.errors)) == (3, 2)


def test_exponential_backoff_doubles_up_to_its_cap(local):
    job = failing_task(local, attempts=5, backoff=Backoff.exponential(100, cap=500, jitter=False)).enqueue()
    drain(local, advance=2000)
    assert waits(job) == [100, 200, 400, 500]


@pytest.mark.parametrize(("attempt", "least", "most"), [(1, 1, 1.25), (3, 4, 5), (10_000, 2880, 3600)])
def test_the_default_backoff_is_spread_and_capped(local, attempt, least, most):
    delays = {local.policy("any").backoff(SimpleNamespace(attempt=attempt), OSError()) for _ in range(50)}
    assert len(delays) > 40
    assert least <= min(delays) < max(delays) <= most


def test_attempts_and_backoff_may_be_functions(local):
    def backoff(job, error):
        return timedelta(seconds=100 * job.attempt * len(error.args))

    job = failing_task(local, attempts=lambda job: job.arguments["value"], backoff=backoff).enqueue(4)
    drain(local, advance=1000)
    assert (job.attempts, waits(job)) == (4, [100, 200, 300])


def test_a_broken_policy_function_is_logged_and_the_default_applies(local, caplog):
    job = failing_task(local, attempts=lambda job: 1 / 0, backoff=lambda job, error: "soon").enqueue()
    assert drain(local, advance=60) == 3
    assert job.refresh().status == "failed"
    assert "The attempts of fail failed" in caplog.text
    assert "The backoff of fail failed" in caplog.text


@pytest.mark.parametrize(
    ("error", "runs"),
    [
        (Fatal("bad card"), 1),
        (KeyError("a subclass of a fatal type"), 1),
        (Retry(after="soon"), 1),
        (ValueError(), 3),
        (TimeoutError(), 3),
        (StokerError(), 3),
        (SystemExit(1), 3),
        (asyncio.CancelledError(), 3),
    ],
    ids=repr,
)
def test_only_fatal_errors_are_not_retried(local, error, runs):
    @local.task(fatal=LookupError)
    def plain():
        raise error

    @local.task(fatal=[LookupError])
    async def coroutine():
        raise error

    jobs = [plain.enqueue(), coroutine.enqueue()]
    drain(local, advance=60)
    assert [(job.refresh().status, job.attempt, len(job.errors)) for job in jobs] == [("failed", runs, runs)] * 2


def test_retry_spends_no_attempt(app):
    asked = [Retry(after=100), Retry(timedelta(seconds=100)), Retry()]

    @app.task(attempts=1, backoff=Backoff.fixed(500))
    def poll() -> int:
        if asked:
            raise asked.pop(0)
        return current_job().attempt

    job = poll.enqueue()
    assert drain(app, advance=650) == 3
    assert (job.refresh().status, job.attempt, job.errors) == ("delayed", 0, [])
    assert drain(app, advance=50) == job.result() == 1


def test_a_timeout_stops_a_coroutine_and_spends_an_attempt(local):
    @local.task(attempts=2)
    async def hang():
        await asyncio.Event().wait()

    job = hang.using(timeout=0.02).enqueue()
    drain(local, advance=60)
    assert [error.type for error in job.refresh().errors] == ["JobTimeout"] * 2


def test_odd_error_text_is_kept_in_a_storable_form(app):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    errors = [OSError("a\0b \ud800"), OSError("x" * 3_000_000), Unprintable()]

    @app.task(backoff=Backoff.fixed(0))
    def fail():
        raise errors.pop(0)

    job = fail.enqueue()
    drain(app)
    odd, long, unprintable = job.refresh().errors
    assert (odd.message, unprintable.type) == ("a\0b \\ud800", "Unprintable")
    assert "characters cut" in long.message
    assert len(long.traceback) < 40_000
