import threading

import pytest

from stoker import App
from stoker.testing import drain
from stoker.web.dashboard.memo import Memo
from tests.dashboard.tools import Visitor, let_in
from tests.support.places import wait_for


def test_an_empty_store_says_what_to_do():
    visitor = Visitor(App("memory://").asgi(access=let_in))
    for path, words in {
        "/": "No queues yet",
        "/jobs": "No jobs yet",
        "/failures": "Nothing has failed",
        "/schedules": "No schedules yet",
        "/workers": "No worker is running",
    }.items():
        assert words in visitor.open(path).text


def test_the_overview_has_depth_and_age(place, shop, visitor):
    shop.enqueue_many(shop.prepare("shop.ship", {"order_id": n}) for n in range(1200))
    shop.store.clock.advanced += 2 * 3600 * 10**6
    page = visitor.sees("Waiting 1,200", "/")
    assert "Oldest waiting 2 h" in page.text
    assert "orders no worker" in page.text


def test_a_queue_is_paused_and_limited(shop, visitor):
    queue = shop.queue("../a/push", concurrency=4)
    page = visitor.press(visitor.open("/queue", name=queue.name), "Pause")
    assert queue.is_paused()
    page = visitor.press(visitor.press(page, "Resume"), "Save limits", concurrency=" 2 ", rate="5/s")
    assert (queue.is_paused(), queue.limits().concurrency, queue.limits().rate) == (False, 2, "5/s")
    for wrong in ({"rate": "fast"}, {"concurrency": "two"}, {"concurrency": "0"}):
        refused = visitor.press(page, "Save limits", **wrong)
        assert refused.status == 400
        assert refused.forms["Save limits"][1].items() >= wrong.items()
    assert "4 at once" in visitor.press(page, "Save limits", concurrency="").text
    assert queue.limits().overridden == ("rate",)


def test_a_schedule_is_triggered_disabled_and_deleted(shop, visitor):
    schedule = shop.schedules.create("daily/ship", "shop.ship", cron="0 9 * * *", arguments={"order_id": 1})
    page = visitor.open(next(link for link in visitor.open("/schedules").links if "/schedule?" in link))
    assert page.text.count("09:00:00 UTC") == 5
    page = visitor.press(page, "Trigger now")
    assert page.job_ids == [schedule.runs()[0].id]
    page = visitor.press(page, "Disable")
    assert not schedule.refresh().enabled
    visitor.press(page, "Enable")
    visitor.press(visitor.open("/schedules"), "Pause all")
    assert schedule.refresh().status == "paused"
    assert "No schedules yet" in visitor.press(page, "Delete the schedule").text


def test_editing_a_schedule_keeps_its_secrets(shop, visitor):
    value = {"token": "hunter22", "hosts": [{"name": "a", "password": "pw-of-a"}, {"name": "b", "password": "pw-of-b"}]}
    schedule = shop.schedules.create("sync", "shop.echo", every=90, arguments={"value": value})
    page = visitor.press(visitor.open("/schedule", name="sync"), "Save the schedule")
    assert (schedule.refresh().every, schedule.arguments) == (90, {"value": value})
    assert "hunter22" not in page.html

    typed = '{"value": {"token": "***", "hosts": [{"name": "b", "password": "***"}], "new": 1}}'
    page = visitor.press(page, "Save the schedule", timing="*/5 * * * *", timezone="Europe/Paris", arguments=typed)
    wanted = {"value": {"token": "hunter22", "hosts": value["hosts"][1:], "new": 1}}
    assert (schedule.refresh().cron, schedule.timezone, schedule.arguments) == ("*/5 * * * *", "Europe/Paris", wanted)

    wrongs = [{"timing": "soon"}, {"timing": "nan"}, {"timezone": "Mars"}, {"arguments": "[1]"}, {"arguments": "{}"}]
    for wrong in (*wrongs, {"arguments": typed.replace('"b"', '"c"')}):
        refused = visitor.press(page, "Save the schedule", **wrong)
        assert (refused.status, schedule.refresh().arguments) == (400, wanted)
        assert refused.forms["Save the schedule"][1].items() >= wrong.items()


def test_a_declared_schedule_is_edited_in_code(shop, visitor):
    shop.cron("0 9 * * *", name="report")(lambda: None)
    drain(shop)
    assert set(visitor.open("/schedule", name="report").forms) == {"Trigger now", "Disable"}


def test_a_worker_shows_what_it_is_running(shop, visitor):
    release = threading.Event()
    job = shop.task(lambda: release.wait(30), name="linger").enqueue()
    with shop.worker(lease=2):
        try:
            assert visitor.sees("1 of 10 slots", "/workers").job_ids == [job.id]
        finally:
            release.set()


def test_a_slow_reading_is_shared_and_never_waited_for():
    memo, release, readings = Memo(), threading.Event(), []

    def read():
        readings.append(release.wait(20))
        return len(readings)

    assert [memo.get("count", read, 0.03) for _ in range(3)] == [(None, True)] * 3
    release.set()
    assert wait_for(lambda: memo.get("count", read, 0)[0]) == 1
    memo.expire()
    wait_for(lambda: memo.get("count", read, 0)[0] > 1)


def test_pubsub_explains_what_it_cannot_show(monkeypatch):
    pytest.importorskip("google.pubsub_v1")
    from tests.pubsub.tools import PROJECT_URL
    from tests.support.servers.ports import Port

    port = Port()  # ours, and silent: none of these pages needs Pub/Sub itself
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{port.number}")
    alone, with_state = App(PROJECT_URL), App(PROJECT_URL, state="memory://")
    for app, path, words in [
        (alone, "/", "cannot count them"),
        (alone, "/queue?name=mail", "need a store beside it"),
        (alone, "/schedules", "Name one with state="),
        (alone, "/workers", "Name one with state="),
        (alone, "/jobs?status=waiting", "needs a store that keeps jobs"),
        (with_state, "/", "Nothing completed in the last hour"),
        (with_state, "/queue?name=mail", "Pause"),
        (with_state, "/schedules", "No schedules yet"),
    ]:
        page = Visitor(app.asgi(access=let_in)).open(path)
        assert (page.status, words in page.text) == (200, True), page.text
    port.release()


@pytest.mark.parametrize("new_secrets", [{"password": "another"}, {}])
def test_a_schedules_last_error_never_shows_an_earlier_password(shop, visitor, new_secrets):
    arguments = {"order_id": 1, "broken": True, "password": "hunter22"}
    schedule = shop.schedules.create("s", "shop.ship", every=3600, arguments=arguments)
    failed = schedule.trigger()
    drain(shop)
    schedule.trigger().cancel()
    schedule.update(arguments={"order_id": 1, **new_secrets})
    for _ in range(30):  # more than the page lists
        schedule.trigger()
    assert "Last error ConnectionError: no courier for 1 ***" in visitor.open("/schedule", name="s").text
    failed.delete()
    page = visitor.open("/schedule", name="s")
    assert "no courier for 1 ***" in page.text
    assert "hunter22" not in page.html


def test_a_last_error_without_secrets_outlives_its_job(shop, visitor):
    failed = shop.schedules.create("s", "shop.refuse", every=3600, arguments={"why": "closed"}).trigger()
    drain(shop)
    failed.delete()
    assert "Fatal: closed" in visitor.open("/schedule", name="s").text


def test_an_edit_tells_true_from_one_and_refuses_deep_arguments(shop, visitor):
    schedule = shop.schedules.create("s", "elsewhere", every=3600, arguments={"n": 1})
    page = visitor.open("/schedule", name="s")
    (save,) = (label for label, (action, _) in page.forms.items() if action.endswith("/do/edit"))
    refused = visitor.press(page, save, arguments='{"n":' + "[" * 600 + "]" * 600 + "}")
    assert (refused.status, "levels deep" in refused.text) == (400, True)
    visitor.press(page, save, arguments='{"n":true}')
    assert schedule.refresh().arguments["n"] is True
