import pytest

from stoker.testing import drain


@pytest.fixture
def failed(app):
    job = app.enqueue("shop.explode", {"why": "boom"})
    drain(app, advance=1)
    return job.refresh()


def ids(listing):
    return [job["id"] for job in listing["jobs"]]


def test_filters(shell, app, failed):
    ada = app.enqueue("shop.welcome", {"to": "ada", "coupon": 7})
    order = app.enqueue("elsewhere", {"order": {"id": 7}, "zip": "10115"}, delay=60)
    for words, expected in [
        ([], [order, ada, failed]),
        (["shop:app", "--status", "failed", "--queue", "default"], [failed]),
        (["list", "--status", "waiting,delayed", "--sort", "created_at"], [ada, order]),
        (["shop", "--name", "shop.welcome"], [ada]),
        (["--arg", "coupon=7", "--arg", "to=ada"], [ada]),
        (["--arg", "order.id=7", "--arg", 'zip="10115"'], [order]),
        (["--created-before", "1h"], []),
        (["--created-after", "2020-01-01T00:00Z", "--limit", "1"], [order]),
    ]:
        assert ids(shell.json("jobs", *words)) == [job.id for job in expected], words
    table = shell.run("jobs").stdout
    assert all(job.id in table for job in (order, ada, failed))
    assert "RuntimeError: boom" in table


def test_a_search_goes_on_through_partial_pages(shell, app, monkeypatch):
    monkeypatch.setattr("stoker.jobs._SEARCH_BUDGET", 0)
    jobs = app.enqueue_many(app.prepare("elsewhere", {"n": n % 500}) for n in range(1500))

    first = shell.json("jobs", "--arg", "n=0", "--limit", "2")
    rest = shell.json("jobs", "--arg", "n=0", "--cursor", first["next_cursor"])

    assert (ids(first), ids(rest)) == ([jobs[1000].id, jobs[500].id], [jobs[0].id])
    assert rest["next_cursor"] is None


def test_one_job_is_shown_with_every_traceback(shell, failed):
    for words in ([failed.id], ["show", failed.id], ["shop:app", "show", failed.id], ["show", "shop:app", failed.id]):
        shown = shell.run("jobs", *words).stdout
        assert shown.count("Traceback") == 2
        assert "boom on run 1" in shown
        assert "boom on run 2" in shown


def test_changes_by_id(shell, app, failed):
    assert shell.json("jobs", "cancel", failed.id) == {"cancelled": 0}
    assert shell.json("jobs", "retry", failed.id) == {"retried": 1}
    assert shell.json("jobs", "retry", failed.id) == {"retried": 0}
    assert shell.run("jobs", "shop:app", "cancel", failed.id).stdout == "Cancelled 1 job.\n"
    assert shell.error("jobs", "delete", failed.id, "0" * 26).startswith("NotFound: ")
    assert failed.refresh().status == "cancelled"
    assert shell.json("jobs", "delete", failed.id) == {"deleted": 1}
    assert app.jobs.get(failed.id) is None


def test_changes_by_filter(shell, app, failed):
    app.enqueue_many(app.prepare("shop.welcome", {"to": to}) for to in ("ada", "alan"))
    assert shell.json("jobs", "retry", "--queue", "default") == {"retried": 1}
    assert shell.json("jobs", "cancel", "--arg", "to=ada") == {"cancelled": 1}
    assert shell.json("jobs", "delete", "--queue", "mail") == {"deleted": 2}
    assert ids(shell.json("jobs", "--status", "waiting")) == [failed.id]


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        (["delete"], 2, "needs ids, or a filter"),
        (["delete", "--queue", "default", "--limit", "1"], 2, "--limit"),
        (["delete", "oops", "--queue", "default"], 2, "not both"),
        (["delete", "--queue", ""], 1, "ConfigError: "),
        (["shop:app", "delet", "--queue", "default"], 1, "Did you mean 'delete'?"),
        (["show", "oops"], 1, "NotFound: "),
        (["--status", "faild"], 1, "is not a status"),
        (["--cursor", "oops"], 1, "cursor"),
    ],
)
def test_mistakes_change_nothing(shell, failed, words, status, expected):
    assert expected in shell.error("jobs", *words, status=status)
    assert failed.refresh().status == "failed"
