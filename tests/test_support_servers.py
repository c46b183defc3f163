"""The proxy's faults are what they claim to be; otherwise the tests built on them prove nothing."""

import contextlib
import os
import socket
import socketserver
import threading
import time

import pytest

from tests.support.proxy import Proxy, SilentServer


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            while data := self.request.recv(1 << 16):
                self.server.received += data
                if not data.endswith(b"..."):  # there is more of this request to come
                    self.request.sendall(data)


@pytest.fixture
def echo():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.received = bytearray()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def proxy(echo):
    with Proxy(echo.server_address[1]) as proxy:
        yield proxy


def connect(proxy):
    return socket.create_connection(("127.0.0.1", proxy.port), timeout=10)


def ask(client, request):
    client.sendall(request)
    return client.recv(1024)


def assert_silent(client):
    client.settimeout(0.2)
    with pytest.raises(TimeoutError):
        ask(client, b"anyone?")


def test_bulk_traffic_arrives_whole(proxy):
    data = os.urandom(20_000_000).replace(b".", b"-")

    def send():
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)

    with connect(proxy) as client, client.makefile("rb") as replies:
        threading.Thread(target=send).start()
        assert replies.read() == data


def test_reset_ends_open_connections_only(proxy):
    with connect(proxy) as used, connect(proxy) as unused:
        assert ask(used, b"a") == b"a"
        proxy.reset()
        for client in (used, unused):
            with pytest.raises(ConnectionResetError):
                client.recv(1)
    with connect(proxy) as client:
        assert ask(client, b"b") == b"b"


@pytest.mark.parametrize("matching", [None, b"COMMIT"])
def test_a_swallowed_request_reaches_the_server(proxy, echo, matching):
    swallowed = proxy.swallow_reply(matching)
    with connect(proxy) as client, pytest.raises(ConnectionResetError):
        ask(client, b"COMMIT;")
    assert swallowed.wait(10)
    assert echo.received == b"COMMIT;"
    with connect(proxy) as client:
        assert ask(client, b"COMMIT;") == b"COMMIT;"


def test_swallowing_waits_for_a_match_even_across_reads(proxy, echo):
    swallowed = proxy.swallow_reply(b"COM...MIT")
    with connect(proxy) as client:
        assert ask(client, b"BEGIN") == b"BEGIN"
        assert not swallowed.is_set()
        client.sendall(b"COM...")
        while not echo.received.endswith(b"..."):
            time.sleep(0.01)
        with pytest.raises(ConnectionResetError):
            ask(client, b"MIT")


def test_only_connections_touched_by_a_blackhole_stay_silent(proxy, echo):
    with connect(proxy) as idle, connect(proxy) as busy:
        assert ask(idle, b"a") + ask(busy, b"b") == b"ab"
        proxy.blackhole()
        with connect(proxy) as late:
            assert_silent(busy)
            assert_silent(late)
            proxy.restore()
            assert_silent(busy)
            assert_silent(late)
        with connect(proxy) as fresh:
            assert ask(idle, b"c") + ask(fresh, b"d") == b"cd"
    assert echo.received == b"abcd"


def test_delay_applies_each_way(proxy):
    proxy.delay(0.1)
    with connect(proxy) as client:
        started = time.monotonic()
        assert ask(client, b"a") == b"a"
        assert time.monotonic() - started >= 0.2


def test_a_target_that_is_down_resets_the_client():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with (
            Proxy(not_listening.getsockname()[1]) as proxy,
            pytest.raises(ConnectionResetError),
            connect(proxy) as client,
        ):
            client.recv(1)


def test_url_for_changes_only_the_address(proxy):
    url = proxy.url_for("redis://:p%40ss@localhost:6379/2?a=b")
    assert url == f"redis://:p%40ss@127.0.0.1:{proxy.port}/2?a=b"


def test_a_silent_server_accepts_and_never_answers():
    with SilentServer() as server, connect(server) as client:
        assert_silent(client)
