"""Jobs, queues and workers over REST."""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import quote

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.codec.nesting import Nesting
from stoker.testing import drain
from tests.support.places import wait_for
from tests.web.shop import BEARER, TOKEN, client_of, new_shop, refusal

NO_JOB = "0" * 26


def create(api, name="explode", arguments=None, status=201, **options):
    reply = api.post("/api/jobs", json={"name": name, "arguments": arguments, **options})
    assert reply.status_code == status, reply.text
    return reply.json()


def ids(api, query):
    reply = api.get(f"/api/jobs?{query}")
    assert reply.status_code == 200, reply.text
    return [job["id"] for job in reply.json()["data"]]


def post_raw(api, content):
    return api.post("/api/jobs", content=content, headers={"content-type": "application/json; charset=utf-8"})


def test_a_job_from_creation_to_deletion(place):
    app = new_shop(place.url, namespace=place.namespace)
    with client_of(app.asgi(token=TOKEN), headers=BEARER) as api:
        job = create(api, "welcome", {"to": "Zoë", "at": "2030-01-31T09:00:00Z"}, priority=5, attempts=7, delay=60)
        path = f"/api/jobs/{job['id']}"
        assert [job[field] for field in ("queue", "status", "priority", "attempts")] == ["mail", "delayed", 5, 7]
        assert api.get(path).json() | {"duplicate": False} == job
        assert api.post(f"{path}/cancel").json()["cancelled"] is True
        assert api.post(f"{path}/retry").json()["status"] == "waiting"
        assert "is waiting" in refusal(api.post(f"{path}/retry"), 409)
        drain(app)
        assert api.get(path).json()["result"] == "Hello Zoë"
        assert api.post(f"{path}/cancel").json()["cancelled"] is False
        assert ids(api, "filter[queue]=mail&sort=-finished_at&filter[finished_at][gt]=2020-01-01T00:00Z") == [job["id"]]
        assert api.delete(path).status_code == 204
        for reply in (api.get(path), api.delete(path), api.post(f"{path}/cancel"), api.get("/api/jobs/%00")):
            assert "There is no job" in refusal(reply, 404)
    app.close()


def test_a_name_causes_no_import(shop, api):
    assert "this" not in sys.modules
    for name in ("this", "this.s", "this:s"):
        assert create(api, name)["status"] == "waiting"
    drain(shop)
    assert "this" not in sys.modules


def test_a_decimal_keeps_every_digit(shop, api):
    reply = post_raw(api, b'\xef\xbb\xbf{"name": "charge",\r\n"arguments": {"amount": 12345678901234567.10}}')
    assert shop.jobs.get(reply.json()["id"]).arguments == {"amount": Decimal("12345678901234567.10")}


def test_unique_jobs_and_flows(shop, api):
    first = create(api, unique=True)
    assert create(api, unique=True, status=200) == first | {"duplicate": True}
    child = create(api, "welcome", {"to": "a"}, after=[first["id"]])
    assert (child["status"], child["after"]) == ("blocked", [first["id"]])
    assert create(api, after=[NO_JOB], status=404)["code"] == "NotFound"
    drain(shop)
    create(api, unique=True)
    for job, code in ((first, "KeyTaken"), (child, "DependencyFailed")):
        reply = api.post(f"/api/jobs/{job['id']}/retry")
        assert (reply.status_code, reply.json()["code"]) == (409, code)


def test_concurrent_creations_share_commits(shop, monkeypatch):
    sizes, add = [], shop.store.add
    monkeypatch.setattr(shop.store, "add", lambda rows: (sizes.append(len(rows)), add(rows))[1])

    async def burst():
        transport = httpx2.ASGITransport(shop.asgi(token=TOKEN))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost", headers=BEARER) as client:
            return await asyncio.gather(*(client.post("/api/jobs", json={"name": "explode"}) for _ in range(50)))

    assert {reply.status_code for reply in asyncio.run(burst())} == {201}
    assert sum(sizes) == 50
    assert len(sizes) < 25


def test_a_bad_body_names_its_fault(shop, api):
    for body, status, words in [
        (b"", 400, "should be a JSON object"),
        (b"[]", 400, "should be a JSON object"),
        (b"{}", 400, "needs 'name'"),
        (b'{"name": "t"', 400, "not JSON"),
        (b'{"name": "\xff"}', 400, "not JSON"),
        (b'{"name": "\\ud800"}', 400, "not JSON"),
        (b'{"name": "t", "arguments": {"x": NaN}}', 400, "not JSON"),
        (b'{"name": "t", "priorty": 1}', 400, "Did you mean 'priority'?"),
        (b'{"name": "t", "connection": 1}', 400, "'connection' is not"),
        (b'{"name": "t", "priority": "1"}', 400, "priority: "),
        (b'{"name": "t", "after": ["x"]}', 400, "after: "),
        (b'{"name": "t", "run_at": "2030-01-31T09:00:00"}', 400, "run_at should be a time with its zone"),
        (b'{"name": "t", "run_at": "2030-01-31T09:00:00Z", "delay": 1}', 400, "not both"),
        (b'{"name": "t", "unique": "{a.__class__}", "arguments": {"a": 1}}', 400, "have no 'a.__class__'"),
        (b'{"name": "welcome", "arguments": {"to": 1}}', 400, "argument 'to' should be a str"),
        (b'{"name": "t", "arguments": {"x": "%s"}}' % (b"x" * (1 << 20)), 413, "max_payload"),
        (b'{"name": "t", "arguments": {"x": %s}}' % (b"[" * 101 + b"]" * 101), 413, "nested over 100"),
    ]:
        assert words in refusal(post_raw(api, body), status), body[:80]
    assert "Content-Type" in refusal(api.post("/api/jobs", data={"name": "t"}), 415)
    assert shop.jobs.query() == []
    assert post_raw(api, b'{"name": "t", "arguments": {"x": %s}}' % (b"[" * 100 + b"]" * 100)).status_code == 201


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, inner), default=0) if isinstance(value, dict | list) else 0


TEXTS = st.text('[]{}"\\a', max_size=6)


@settings(derandomize=True, deadline=None, database=None)
@given(st.recursive(TEXTS, lambda v: st.lists(v) | st.dictionaries(TEXTS, v), max_leaves=8), st.integers(1, 9))
def test_depth_is_the_same_however_the_body_is_cut(value, size):
    raw, depth = json.dumps(value).encode(), depth_of(value)
    for limit in range(depth + 2):
        nesting = Nesting(limit)
        assert any(nesting.is_exceeded_by(raw[at : at + size]) for at in range(0, len(raw), size)) == (limit < depth)


def test_a_chunk_that_ends_shallower_than_it_began_is_measured_too():
    nesting = Nesting(5)
    assert [nesting.is_exceeded_by(chunk) for chunk in (b"[[[", b"[[[]]]]]]")] == [False, True]


def test_filters_sorts_and_pages(shop, api):
    a = create(api, "t", {"order": {"id": 7}, "zip": "10115"}, queue="a,b", priority=3)
    b = create(api, "welcome", {"to": "x"}, priority=1)
    c = create(api, priority=2)
    drain(shop)
    ended = api.get(f"/api/jobs/{b['id']}").json()["finished_at"]
    for query, jobs in {
        "": [c, b, a],
        "sort=-priority": [a, c, b],
        "filter[queue]=a,b&filter[queue]=mail": [b, a],
        "filter[status]=failed,completed": [c, b],
        "filter[name]=t": [a],
        "filter[kind]=message": [],
        "filter[arguments][order][id]=7": [a],
        'filter[arguments][zip]="10115"': [a],
        'filter[arguments]={"to": "x"}': [b],
        f"filter[created_at][gte]={b['created_at']}": [c, b],
        f"filter[created_at][gt]={b['created_at'].replace('Z', '+00:00')}": [c],
        f"filter[created_at][lte]={b['created_at']}": [b, a],
        f"filter[created_at][lt]={b['created_at']}&filter[created_at][gte]=0001-01-01T00:00:00Z": [a],
        f"filter[finished_at][gte]={ended}&filter[name]=welcome": [b],
        f"filter[finished_at][gt]={ended}&filter[name]=welcome": [],
        f"filter[finished_at][lt]={(datetime.now(UTC) + timedelta(1)).isoformat()}": [c, b],
    }.items():
        assert ids(api, query) == [job["id"] for job in jobs], query
    cursor = api.get("/api/jobs?page[size]=2").json()["next_cursor"]
    last = api.get("/api/jobs", params={"page[size]": 2, "page[cursor]": cursor}).json()
    assert ([job["id"] for job in last["data"]], last["next_cursor"]) == ([a["id"]], None)
    assert api.get("/api/jobs/aggregate?by=queue,status&avg=priority&filter[name]=explode").json() == {
        "data": [{"queue": "default", "status": "failed", "count": 1, "avg_priority": 2}]
    }


def test_a_bad_filter_names_the_field(api):
    for query, words in {
        "filter[qeue]=a": "'filter[qeue]' is not a parameter here. Did you mean 'filter[queue]'?",
        "filter[queue]=": "filter[queue] should be",
        "filter[status]=faild": "filter[status]. Did you mean 'failed'?",
        "filter[created_at][gte]=yesterday": "filter[created_at][gte] should be a time",
        "filter[created_at][gte]=2030-01-31T09:00": "with its zone",
        "filter[created_at][since]=2030-01-31T09:00Z": "'filter[created_at][since]' is not",
        "filter[arguments]={}": "filter[arguments] should be",
        "filter[arguments][a]=1&filter[arguments][a][b]=2": "given twice",
        "sort=-finished": "sort. Did you mean '-finished_at'?",
        "page[size]=1001": "page[size] should be",
        "page[cursor]=%F0": "cursor",
    }.items():
        assert words in refusal(api.get(f"/api/jobs?{query}")), query


def test_changing_many_jobs_needs_a_filter(shop, api):
    for queue in "aab":
        create(api, queue=queue)
    assert "needs a filter" in refusal(api.delete("/api/jobs"))
    assert "Did you mean" in refusal(api.delete("/api/jobs?filter[status]=waiting&filter[queu]=a"))
    assert "no body" in refusal(api.post("/api/jobs/cancel?filter[status]=waiting", json={"queue": "a"}))
    assert api.post("/api/jobs/cancel?filter[queue]=a").json() == {"count": 2}
    drain(shop)
    assert api.post("/api/jobs/retry?filter[name]=explode").json() == {"count": 1}
    assert api.delete("/api/jobs?filter[finished_at][gt]=2020-01-01T00:00Z").json() == {"count": 2}
    assert [job.queue for job in shop.jobs.query()] == ["b"]


@pytest.mark.parametrize("name", ["eu/limits", "50%2F %?#", "почта"])
def test_a_queue_is_managed_without_being_declared(shop, api, name):
    declared, path = set(shop.declared_queues), f"/api/queues/{quote(name, safe='')}"
    create(api, queue=name)
    assert api.post(f"{path}/pause").json()["paused"] is True
    queue = api.get(path).json()
    assert (queue["name"], queue["counts"]["waiting"], queue["counts"]["failed"]) == (name, 1, 0)
    assert queue in api.get("/api/queues").json()["data"]
    assert api.get(f"{path}?filter[kind]=message").json()["counts"]["waiting"] == 0
    assert api.post(f"{path}/resume").json()["paused"] is False
    assert api.post(f"{path}/clean").json() == {"count": 0}
    assert "no parameter" in refusal(api.post(f"{path}/clean?older_than=60", json={"status": "waiting"}))
    assert api.post(f"{path}/clean", json={"status": "waiting", "older_than": 3600}).json() == {"count": 0}
    assert api.post(f"{path}/clean", json={"status": ["waiting", "failed"]}).json() == {"count": 1}
    assert set(shop.declared_queues) == declared


def test_limits_are_overridden_and_cleared(shop, api):
    path = "/api/queues/mail/limits"
    assert api.get(path).json() == {"concurrency": 4, "rate": None, "overridden": []}
    assert api.patch(path, json={"concurrency": 1, "rate": "5/s"}).json()["overridden"] == ["concurrency", "rate"]
    assert shop.queue("mail").limits().concurrency == 1
    assert "rate should be" in refusal(api.patch(path, json={"rate": "fast"}))
    assert api.delete(f"{path}?only=concurrency").json() == {"concurrency": 4, "rate": "5/s", "overridden": ["rate"]}
    assert api.delete(path).json()["overridden"] == []


def test_workers_are_listed(shop, api):
    with shop.worker(queues=["mail"], concurrency=3):
        (worker,) = wait_for(lambda: api.get("/api/workers").json()["data"])
    assert (worker["queues"], worker["concurrency"]) == (["mail"], 3)


def test_unknown_paths_and_methods(api):
    assert "/api/job" in refusal(api.get("/api/job"), 404)
    reply = api.put("/api/jobs")
    assert (reply.status_code, set(reply.headers["allow"].split(", "))) == (405, {"GET", "POST", "DELETE"})


@pytest.mark.parametrize("path", ["/api/openapi.json", "/api/jobs", "/api/jobs/" + "0" * 26])
def test_head_answers_as_get_does_without_the_body(api, path):
    head, get = api.head(path), api.get(path)
    assert (head.status_code, head.content) == (get.status_code, b"")
    assert head.headers["content-length"] == str(len(get.content))


def test_a_fault_of_ours_is_logged_and_not_shown(shop, api, monkeypatch, caplog):
    monkeypatch.setattr(shop, "workers", lambda: {}["s3cret"])
    assert refusal(api.get("/api/workers"), 500) == "The server failed. Its log says why."
    assert "KeyError: 's3cret'" in caplog.text
