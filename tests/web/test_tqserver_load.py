"""The protocol through a real `stoker serve`: many clients, a kill, and clients that hang up."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

from tests.api.conftest import app, make_app
from tests.api.tools import only_on
from tests.messages.tools import pop_all
from tests.support.places import wait_for

__all__ = ["app", "make_app"]


class Client(http.client.HTTPConnection):
    def __init__(self, server):
        super().__init__("127.0.0.1", server.port, timeout=60)

    def call(self, path, body=None):
        self.request("GET" if body is None else "POST", path, body and json.dumps(body).encode())
        answer = self.getresponse()
        return answer.status, json.loads(answer.read() or "null")


def test_64_clients_on_two_servers_never_share_an_item(serve, place, app):
    app.queue("messages").push_many(range(2000))
    servers = serve(place=place), serve(place=place)

    def consume(number):
        got = []
        with closing(Client(servers[number % 2])) as client:
            while (answer := client.call("/tpop" if number % 4 < 2 else "/pop"))[0] == 200:
                if isinstance(item := answer[1], dict):
                    assert client.call(f"/commit/{item['commitKey']}")[0] == 200
                    item = item["data"]
                got.append(item)
        assert answer[0] == 204
        return got

    with ThreadPoolExecutor(64) as pool:
        assert sorted(item for got in pool.map(consume, range(64)) for item in got) == list(range(2000))


def test_after_a_kill_every_push_is_there_and_every_commit_is_gone(serve, place, app):
    server = serve(place=place)
    server.http.post("/push", json={"data": "held"})
    key = server.http.get("/tpop").json()["commitKey"]
    numbers, pushed, committing, committed = count(), set(), set(), set()

    def produce():
        with closing(Client(server)) as client, suppress(OSError, http.client.HTTPException):
            for number in numbers:
                assert client.call("/push", {"data": number})[0] == 201
                pushed.add(number)

    def consume():
        with closing(Client(server)) as client, suppress(OSError, http.client.HTTPException):
            while True:
                if item := client.call("/tpop?wait=1")[1]:
                    committing.add(item["data"])
                    assert client.call(f"/commit/{item['commitKey']}")[0] == 200
                    committed.add(item["data"])

    with ThreadPoolExecutor(24) as pool:
        clients = [pool.submit(work) for work in (produce, produce, consume) * 8]
        try:
            wait_for(lambda: len(committed) > 100, 60)
        finally:
            server.kill()
    for client in clients:
        client.result()

    again = serve(place=place).http
    assert [again.get(path).status_code for path in (f"/commit/{key}", "/rollbackAll")] == [200, 200]
    left = pop_all(app.queue("messages"))
    assert len(left) == len(set(left))
    assert pushed - committing <= set(left)
    assert committed.isdisjoint(left)


@only_on("sqlite")
def test_waiting_hanging_up_and_early_refusals_on_a_socket(serve, place, app):
    server, q = serve(place=place), app.queue("messages")

    def sent(request):
        connection = socket.create_connection(("127.0.0.1", server.port), 30)
        connection.sendall(request.replace(b"\n", b" HTTP/1.1\r\nHost: localhost\r\n", 1))
        return connection

    with sent(b"GET /pop?wait=60\n\r\n") as gone:
        wait_for(lambda: app.store.scan("lease:"), message="its first claim")
        gone.shutdown(socket.SHUT_WR)
        assert gone.recv(100) == b""
    with sent(b"GET /pop?wait=60\n\r\n") as waiting:
        q.push("for the one who stayed")
        assert b" 200 " in waiting.recv(100)
    for length, status in ((10**9, b" 413 "), (10**6, b" 400 ")):
        with sent(b"POST /push\nContent-Length: %d\r\n\r\n%b" % (length, b"[" * 1000)) as connection:
            assert status in connection.recv(100)
    with sent(b'POST /push\nContent-Length: 100\r\n\r\n{"data":1}'):
        pass
    assert (server.stop(), q.length(), "Traceback" in server.output) == (0, 0, False)
