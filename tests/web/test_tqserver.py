"""The protocol's routes, called in this process as a mounted application would call them."""

import asyncio
import json

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import App, ConfigError, StoreUnavailable
from stoker.web.tqserver import Route, TqServer, route_for
from stoker.web.tqserver.bodies import Refused, read_data
from tests.api.conftest import app, local, make_app
from tests.api.tools import PATIENCE, eventually, in_loop, nonzero
from tests.messages.tools import advance, before_next, calls_of

__all__ = ["app", "local", "make_app"]

JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def client_of(app, server=None):
    server = server or TqServer(app)

    async def asgi(scope, receive, send):
        await server.handle(route_for(scope["path"]), scope, dict(scope["headers"]), receive, send)

    return httpx2.AsyncClient(transport=httpx2.ASGITransport(asgi), base_url="http://localhost")


def test_routes():
    assert route_for("/pop") == Route("messages", "pop", "/pop")
    assert route_for("/commit/abc") == Route("messages", "commit", "/commit/{key}", "abc")
    assert route_for("/queues/a/b/push") == Route("a/b", "push", "/queues/{queue}/push")
    assert route_for("/queues/commit/pop") == Route("commit", "pop", "/queues/{queue}/pop")
    assert route_for("/queues/pop/rollback/abc") == Route("pop", "rollback", "/queues/{queue}/rollback/{key}", "abc")
    for path in ("", "/", "pop", "/Pop", "/commit", "/x/pop", "/queues/pop", "/queues//pop", "/queues/a", "/api/pop"):
        assert route_for(path) is None


@in_loop
async def test_values_come_back_as_the_text_that_was_pushed(app):
    http = client_of(app)
    values = ["null", "false", "0", '""', '"123"', "1.10", "12345678901234567890.5", '{"a": ["é", "\\u0000"]}']
    for value in values:
        pushed = await http.post("/push", content=f'{{"other": 1, "data": {value} }}')
        assert (pushed.status_code, pushed.content) == (201, b"")
    assert (await http.get("/length")).json() == len(values)
    for value in values:
        popped = await http.get("/pop")
        assert (popped.status_code, popped.text, popped.headers["content-type"]) == (200, value, JSON)
    for route in ("/pop", "/tpop", "/pop?wait=0.01"):
        popped = await http.get(route)
        assert (popped.status_code, popped.content) == (204, b"")
    assert (await http.get("/length")).text == "0"


@in_loop
async def test_held_items_and_their_keys(app):
    http = client_of(app)

    async def status(path):
        answer = await http.get(path)
        assert not answer.content or isinstance(answer.json(), str)
        return answer.status_code

    async def tpop(query=""):
        item = (await http.get(f"/tpop{query}")).json()
        return item["data"], item["commitKey"]

    app.queue("messages").push_many(range(5))
    (_, first), (_, second) = await tpop(), await tpop()
    assert [await status(f"/rollback/{key}") for key in (first, second, first)] == [200, 200, 400]
    data, key = await tpop()
    advance(app, 10**7)
    assert (data, await status(f"/queues/other/commit/{key}")) == (0, 400)
    assert [await status(f"/commit/{key}") for key in (first, "", "nonsense", key, key)] == [400, 400, 400, 200, 400]

    data, key = await tpop("?lease=60")
    advance(app, 61)
    assert (await status(f"/commit/{key}"), (await tpop())[0]) == (400, data)
    assert (await status("/rollbackAll"), (await tpop())[0]) == (200, 1)
    assert (await status("/commitAll"), (await tpop())[0]) == (200, 2)
    assert [await status(route) for route in ("/clearAll", "/clearAll", "/commitAll", "/tpop")] == [200, 200, 200, 204]
    assert app.queue("messages").in_progress() == []


@in_loop
async def test_any_queue_is_served_and_none_is_declared(local):
    http = client_of(local)
    await http.post("/queues/été 1/push", json={"data": 1})
    assert ((await http.get("/length")).json(), local.declared_queues) == (0, {})
    assert local.queue("été 1").pop() == 1
    assert (await http.get(f"/queues/{'x' * 201}/pop")).status_code == 400


@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        (b"data=123&more=1", FORM, "123"),
        (b"data=", FORM, ""),
        (b"data=caf%C3%A9+%5B" + b"[" * 300, f"{FORM}; charset=UTF-8", "café " + "[" * 301),
        (b"data=caf%E9", f"{FORM}; charset=iso-8859-1", "café"),
        ('\ufeff{"data":\r\n"é"}\r\n'.encode(), f"{JSON}; charset=utf-8", "é"),
        ('{"data":"€"}'.encode("cp1252"), f'{JSON};charset="Windows-1252"', "€"),
        ('{"data":"é"}'.encode("utf-16"), f"{JSON}; charset=utf-16", "é"),
        (b'{"data":"' + b"[" * 500 + b'"}', JSON, "[" * 500),
        (b'{"data":' + b"[" * 100 + b"]" * 100 + b"}", JSON, json.loads("[" * 100 + "]" * 100)),
    ],
    ids=range(9),
)
@in_loop
async def test_bodies_that_are_taken(local, body, content_type, expected):
    pushed = await client_of(local).post("/push", content=body, headers={"content-type": content_type})
    assert (pushed.status_code, local.queue("messages").pop()) == (201, expected)


@in_loop
async def test_requests_that_are_refused():
    app = App("memory://", max_payload=1000)
    http = client_of(app)
    unparsed = [b"{", b"[1,", b'{"data":NaN}', b'{"data":1} x', b'{"data":"\xff"}', b'{"data":1e999}', b"[" * 150]
    for body in (*unparsed, b'{"data":' + b"[" * 101 + b"]" * 101 + b"}"):
        answer = await http.post("/push", content=body)
        assert (answer.status_code, answer.json()["code"]) == (400, "InvalidContent")
    for body, content_type, status in [
        *((body, JSON, 406) for body in (b"", b" ", b"{}", b"[]", b'"data"', b"null", b'{"Data":1}')),
        (b"other=1", FORM, 406),
        (b'{"data":1}', f"{JSON}; charset=klingon", 415),
        (b'{"data":1}', f"{JSON}; charset=zlib", 415),
        (b'{"data":"%b"}' % (b"x" * 999), JSON, 413),
    ]:
        answer = await http.post("/push", content=body, headers={"content-type": content_type})
        assert (answer.status_code, type(answer.json())) == (status, str)
    assert nonzero(app.queue("messages").counts()) == {}

    app.queue("messages").push(1)
    for path in ("/pop?wait=soon", "/pop?wait=-1", "/pop?wait=nan", "/tpop?lease=0", "/tpop?lease=", "/pop?lease=5"):
        answer = await http.get(path)
        assert (answer.status_code, path.partition("?")[2].partition("=")[0] in answer.json()) == (400, True)
    for method, path, allowed in [("GET", "/push", "POST"), ("HEAD", "/pop", "GET"), ("POST", "/clearAll", "GET")]:
        answer = await http.request(method, path)
        assert (answer.status_code, answer.headers["allow"]) == (405, allowed)
    assert app.queue("messages").length() == 1


@pytest.mark.parametrize(("piece", "status", "most_read"), [(b"[" * 50, 400, 3), (b" " * 65_536, 413, 18)], ids=[1, 2])
@in_loop
async def test_an_endless_body_is_refused_early(local, piece, status, most_read):
    read = []

    async def endless():
        while True:
            read.append(piece)
            yield piece

    answer = await client_of(local).post("/push", content=endless())
    assert (answer.status_code, len(read)) == (status, most_read)
    answer = await client_of(local).post("/push", content=endless(), headers={"content-length": "2000000"})
    assert (answer.status_code, len(read)) == (413, most_read)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.text('\\"[]{}a', max_size=12), st.sampled_from([100, 101]), st.integers(1, 7))
def test_nesting_is_measured_alike_wherever_the_body_is_cut(text, depth, size):
    value = json.dumps(text).encode()
    data = b"[%b," % value + b"[" * (depth - 1) + value + b"]" * depth
    body = b'{"data":%b}' % data
    pieces = [body[at : at + size] for at in range(0, len(body), size)]

    async def receive():
        return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}

    if depth == 100:
        assert asyncio.run(read_data({}, receive, 1000)) == data
    else:
        with pytest.raises(Refused, match="nested"):
            asyncio.run(read_data({}, receive, 1000))


@in_loop
async def test_a_store_that_fails_gives_500_and_tells_only_the_log_why(local, monkeypatch, caplog):
    def fail(*args):
        raise StoreUnavailable("no answer from db.internal")

    for operation in ("add", "change", "listing", "find"):
        monkeypatch.setattr(local.store, operation, fail)
    http = client_of(local)
    answers = [await http.get(path) for path in ("/pop", "/length", "/clearAll")]
    for answer in (*answers, await http.post("/push", json={"data": 1})):
        assert (answer.status_code, "db.internal" in answer.json()) == (500, False)
    assert "db.internal" in caplog.text


@in_loop
async def test_what_a_store_cannot_do_is_a_501_that_says_so():
    answer = await client_of(App("pubsub://project")).get("/pop")
    assert (answer.status_code, "only carries them" in answer.json()) == (501, True)


@pytest.mark.parametrize("action", ["pop", "tpop"])
@in_loop
async def test_a_client_that_hangs_up_as_its_item_comes_takes_nothing(app, monkeypatch, action):
    loop, events, sent = asyncio.get_running_loop(), asyncio.Queue(), asyncio.Queue()
    q = app.queue("messages")

    def hang_up():
        asyncio.run_coroutine_threadsafe(events.put({"type": "http.disconnect"}), loop).result()

    q.push_many([1, 2])
    before_next(monkeypatch, app.store, "consume" if action == "pop" else "change", hang_up)
    scope = {"method": "GET", "query_string": b"wait=20"}
    await TqServer(app).handle(route_for(f"/{action}"), scope, {}, events.get, sent.put)
    assert (sent.qsize(), q.pop(), q.pop()) == (0, 1, 2)


@in_loop
async def test_stopping_answers_those_who_wait(local):
    server = TqServer(local)
    waiting = asyncio.create_task(client_of(local, server).get("/pop?wait=100"))
    await eventually(lambda: server._waits)
    await server.stop()
    assert (await asyncio.wait_for(waiting, PATIENCE)).status_code == 204


@in_loop
async def test_the_notify_url_hears_the_length_and_cannot_hold_up_a_push(local, monkeypatch):
    heard, may_answer = [], asyncio.Event()

    async def target(reader, writer):
        heard.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        await may_answer.wait()
        writer.close()

    async with await asyncio.start_server(target, "127.0.0.1", 0) as listener:
        server = TqServer(local, f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/hook/")
        http, counts = client_of(local, server), calls_of(monkeypatch, local.store, "tally")
        await server.start()
        await eventually(lambda: heard == ["/hook/0"])
        for n in range(50):
            assert (await http.post("/push", json={"data": n})).status_code == 201
        may_answer.set()
        await eventually(lambda: heard[-1] == "/hook/50")
        assert len(counts) < 10
        await http.post("/queues/a b/push", json={"data": 1})
        await eventually(lambda: heard[-1] == "/hook/1?queue=a+b")
    assert (await http.post("/push", json={"data": "the target is gone"})).status_code == 201
    await server.stop()


@pytest.mark.parametrize("url", ["localhost:80", "ftp://localhost", "http://", "http://me:s3cret@localhost:port"])
def test_a_bad_notify_url_is_refused(local, url):
    with pytest.raises(ConfigError, match="notify URL") as refusal:
        TqServer(local, url)
    assert "s3cret" not in str(refusal.value)
