import pytest

from stoker.engine.formats import read_notes
from stoker.testing import drain
from stoker.web.dashboard import census, finding, memo
from tests.dashboard.tools import Visitor, let_in, new_shop


def ship(shop, order_id, **arguments):
    return shop.enqueue("shop.ship", {"order_id": order_id, **arguments})


def test_a_failed_job_is_found_read_and_retried(place, shop, visitor):
    ship(shop, 102)
    job = ship(shop, 1021, broken=True)
    drain(shop)
    assert visitor.open("/jobs", q="1021").job_ids == [job.id]
    page = visitor.open("/job", id=job.id)
    assert page.text.count("ConnectionError: no courier for 1021") == page.text.count("Traceback (most") == 2
    assert "No live worker serves its queue" in visitor.press(page, "Retry").text
    assert job.refresh().status == "waiting"


def test_a_stale_page_does_not_run_a_job_twice(shop, visitor):
    job = ship(shop, 1)
    job.cancel()
    page = visitor.open("/job", id=job.id)
    job.retry()
    drain(shop)
    assert "nothing was done" in visitor.press(page, "Retry").text
    assert job.refresh().status == "completed"


def test_cancel_and_delete(shop, visitor):
    job = ship(shop, 1)
    page = visitor.press(visitor.open("/job", id=job.id), "Cancel 1 job")
    assert job.refresh().status == "cancelled"
    assert "The job is deleted" in visitor.press(page, "Delete 1 job").text
    assert visitor.open("/job", id=job.id).status == visitor.press(page, "Retry").status == 404


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        *((text, True) for text in ("77", " ORD-77 ", "id=4021", "order.id = 4021", "ZOË", 'say "hi"', "ECHO")),
        *((text, True) for text in ("example.com", "tags=gift", "a=b", "paid=true")),
        *((text, False) for text in ("402", "ref=4021", "hunter22", "token=hunter22", "tags", ".*", "\0")),
    ],
)
def test_what_a_search_matches(shop, visitor, text, is_found):
    order = {"id": 4021, "ref": "ord-77", "to": "Zoë@example.com", "tags": ["gift"], "paid": True, "token": "hunter22"}
    job = shop.enqueue("shop.echo", {"value": {"order": order, "note": 'say "hi" a=b'}})
    assert visitor.open("/jobs", q=text).job_ids == [job.id] * is_found


def test_filters_and_pages(place, shop, visitor):
    jobs = shop.enqueue_many(shop.prepare("shop.ship", {"order_id": n}) for n in range(60))
    other = shop.enqueue("shop.echo", {"value": {}}, delay=60)
    first = visitor.open("/jobs", queue="orders")
    older = visitor.open(next(link for link in first.links if "before=" in link))
    assert first.job_ids + older.job_ids == [job.id for job in reversed(jobs)]
    assert "Older jobs" not in older.text
    assert visitor.open("/jobs", status="delayed").job_ids == visitor.open("/jobs", task="shop.echo").job_ids
    assert visitor.open("/jobs", task="shop.echo").job_ids == [other.id]
    assert "Due in" in visitor.open("/jobs", q=other.id.upper()).text


def test_a_search_that_runs_out_of_time_says_so_and_can_go_on(shop, visitor, monkeypatch):
    monkeypatch.setattr(finding, "_LONGEST_HUNT", 0)
    jobs = shop.enqueue_many(shop.prepare("shop.ship", {"order_id": n}) for n in range(70))
    page = visitor.open("/jobs", q="order_id=3")
    assert "stopped after 51 jobs" in page.text
    assert "No job matches" not in page.text
    assert visitor.open(next(link for link in page.links if "before=" in link)).job_ids == [jobs[3].id]


def test_a_long_search_shows_old_failures_first(shop, visitor, monkeypatch):
    monkeypatch.setattr(finding, "_LOOK_AT_FAILED_AFTER", -1)
    fine, broken = ship(shop, 7), ship(shop, 7, broken=True)
    drain(shop)
    shop.enqueue_many(shop.prepare("shop.ship", {"order_id": 8}) for _ in range(60))
    assert visitor.open("/jobs", q="7").job_ids == [broken.id, fine.id]
    monkeypatch.setattr(finding, "_LONGEST_HUNT", -1)
    assert visitor.open("/jobs", q="7").job_ids == [broken.id]


@pytest.mark.parametrize("query", [{"status": "lost"}, {"before": "x"}, {"queue": "\0"}, {"q": "x" * 501}])
def test_a_bad_search_is_explained(visitor, query):
    assert visitor.open("/jobs", **query).status == 400


def test_failures_are_grouped_within_a_bound(shop, visitor, monkeypatch):
    broken = [ship(shop, n, broken=True) for n in range(3)]
    shop.enqueue("shop.refuse", {"why": "no mailbox"})
    drain(shop)
    page = visitor.open("/failures")
    assert page.text.index("3 shop.ship ConnectionError") < page.text.index("1 shop.refuse Fatal no mailbox")
    assert "among the latest" not in page.text
    group = visitor.open(next(link for link in page.links if "error=ConnectionError" in link))
    assert set(group.job_ids) == {job.id for job in broken}
    monkeypatch.setattr(census, "_MOST_FAILURES", 2)
    visitor.sees("among the latest 2 failures", "/failures")


def test_failures_that_are_slow_to_group_do_not_linger_after_a_retry(shop, visitor, monkeypatch):
    monkeypatch.setattr(memo, "_WORTH_WAITING_FOR", 0)
    monkeypatch.setattr(memo, "_REST", 10_000)
    ship(shop, 1, broken=True)
    drain(shop)
    visitor.press(visitor.press(visitor.open("/failures"), "Retry…"), "Retry 1 job")
    assert "Nothing has failed" in visitor.open("/failures").text


def test_a_flow_links_both_ways_before_and_after_it_has_run(shop, visitor):
    parents = [ship(shop, 1), ship(shop, 2)]
    last = shop.enqueue("shop.echo", {"value": {}}, after=parents)
    for done in (0, 2):
        page = visitor.open("/job", id=last.id)
        assert page.job_ids == [job.id for job in parents]
        assert f"{done} of 2 inputs done" in page.text
        assert visitor.open("/job", id=parents[0].id).job_ids == [last.id]
        drain(shop)
    parents[0].delete()
    assert "No longer stored" in visitor.open("/job", id=last.id).text


def test_large_arguments_are_cut_short(shop, visitor):
    users = [{"name": f"user{n}", "token": f"hunter-{n}"} for n in range(5000)]
    job = shop.enqueue("shop.echo", {"value": {"users": users}})
    page = visitor.open("/job", id=job.id)
    assert all(words in page.text for words in ("user600", "and 4,334 more"))
    assert "hunter" not in page.html
    assert "kB of arguments" in visitor.open("/jobs", q="user4999").text


def test_a_held_message_shows_without_its_commit_key(shop, visitor):
    inbox = shop.queue("inbox")
    inbox.push({"order": 7})
    delivery = inbox.take()
    lease = read_notes(shop.store.get([delivery.id])[delivery.id].notes).lease
    listed, page = visitor.open("/jobs", q="7"), visitor.open("/job", id=delivery.id)
    assert "Message order=7" in listed.text
    assert "A client holds this message" in page.text
    for secret in (delivery.key[-32:], str(lease)):
        assert secret not in listed.html + page.html


def test_a_bulk_action_changes_only_what_was_counted(place, shop, visitor):
    shop.enqueue_many(shop.prepare("shop.refuse", {"why": str(n)}) for n in range(3))
    later = shop.enqueue("shop.refuse", {"why": "later"}, delay=3600)
    drain(shop)
    asked = visitor.press(visitor.open("/jobs", status="failed"), "Delete all…")
    assert "Delete 3 jobs?" in asked.text
    rescued = shop.jobs.query(status="failed")[0]
    later.retry()
    drain(shop)
    rescued.retry()

    # Another process takes the confirmation.
    twin = new_shop(place.url, namespace=place.namespace)
    elsewhere = Visitor(twin.asgi(access=let_in))
    elsewhere.http.cookies = visitor.http.cookies
    assert "Deleted 2 jobs The other 1 had changed" in elsewhere.press(asked, "Delete 3 jobs").text
    twin.close()
    assert {job.id: job.status for job in shop.jobs.query()} == {later.id: "failed", rescued.id: "waiting"}


def test_a_whole_search_is_cancelled_and_retried_once(shop, visitor):
    shop.enqueue_many(shop.prepare("shop.echo", {"value": {"even": n % 2 == 0}}) for n in range(2600))
    asked = visitor.press(visitor.open("/jobs", q="even=true"), "Cancel all…")
    assert "Cancelled 1,300 jobs" in visitor.press(asked, "Cancel 1,300 jobs").text
    asked = visitor.press(visitor.open("/jobs", status="cancelled"), "Retry all…")
    assert "Retried 1,300 jobs" in visitor.press(asked, "Retry 1,300 jobs").text
    shop.jobs.cancel(queue="mail")
    visitor.press(asked, "Retry 1,300 jobs")
    assert shop.queue("mail").counts()["cancelled"] == 2600


def test_a_bulk_action_needs_a_filter_and_a_prompt_answer(shop, visitor):
    job = ship(shop, 1)
    page = visitor.open("/jobs", queue="orders")
    assert "no job is hit by mistake" in visitor.press(page, "Delete all…", queue="").text
    assert "Nothing to retry" in visitor.press(page, "Retry the failed…").text
    asked = visitor.press(page, "Delete all…")
    shop.store.clock.advanced += 16 * 60 * 10**6
    assert "not confirmed within 15 minutes" in visitor.press(asked, "Delete 1 job").text
    assert job.refresh().status == "waiting"


def test_a_message_is_found_however_its_json_was_escaped(shop, visitor):
    for body, text in ((rb'{"data":"Zo\u00eb"}', "Zoë"), (rb'{"data":"INV\/2027"}', "INV/2027")):
        assert visitor.http.post("/push", content=body, headers={"content-type": "application/json"}).status_code == 201
        (found,) = shop.jobs.query(arguments={"data": text})
        assert visitor.open("/jobs", q=text).job_ids == [found.id]


def test_a_number_is_not_looked_for_in_task_names(shop, visitor):
    wanted, other = (shop.enqueue("sync_s3", {"order_id": n}) for n in (3, 100))
    assert visitor.open("/jobs", q="3").job_ids == [wanted.id]
    assert visitor.open("/jobs", q="s3").job_ids == [other.id, wanted.id]


def test_a_secret_is_masked_as_a_key_of_a_result(shop, visitor):
    job = shop.task(lambda password: {password: 1}, name="index").enqueue("hunter22")
    drain(shop)
    page = visitor.open("/job", id=job.id)
    assert '"***": 1' in page.text
    assert "hunter22" not in page.html
