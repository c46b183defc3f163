"""`stoker serve` as a process."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stoker import App, url
from tests.support.places import wait_for
from tests.web.shop import BEARER, TOKEN


def failure(folder, *arguments, prelude="pass"):
    script = f"import sys; {prelude}; from stoker.cli import main; main()"
    command = [sys.executable, "-c", script, "serve", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    return line


def test_it_needs_no_app_and_stops_cleanly(serve, tmp_path):
    server = serve()
    assert f"Ready: http://127.0.0.1:{server.port} " in server.output
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda n: server.http.post("/api/jobs", json={"name": f"t{n}"}), range(64)))
    assert server.http.get("/api/jobs", headers={"host": "elsewhere.example"}).status_code == 403
    assert server.stop() == 0
    assert server.output.splitlines()[-1].startswith("Ready")
    app = App(url("sqlite", database=tmp_path / "stoker.db"))
    assert {job.id: job.name for job in app.jobs.query(limit=99)} == {r.json()["id"]: r.json()["name"] for r in replies}
    app.close()


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_reply_without_a_body_is_not_held_back(serve, connection):
    server = serve()
    for path in ("/metrics", "/commitAll", "/metrics"):
        method = "HEAD" if path == "/metrics" else "GET"
        assert server.http.request(method, path, headers={"connection": connection}).status_code == 200


def test_a_stop_does_not_wait_for_long_polls(serve):
    server = serve()
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as waiting:
        waiting.sendall(b"GET /pop?wait=60 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert server.http.get("/length").json() == 0
        assert server.stop() == 0
        assert waiting.recv(100).startswith(b"HTTP/1.1 204")


def test_it_refuses_to_face_a_network_unguarded(tmp_path):
    assert "--allow or --token" in failure(tmp_path, "--host", "0.0.0.0")


def test_a_taken_port_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in failure(tmp_path, "--port", str(taken.getsockname()[1]))


def test_a_missing_extra_is_named(tmp_path):
    assert "stoker[server]" in failure(tmp_path, prelude="sys.modules['fastapi'] = sys.modules['starlette'] = None")


def test_forwarded_headers_count_only_from_a_named_proxy(serve):
    server = serve("--allow", "127.0.0.2,192.0.2.1", "--proxy", "127.0.0.3")

    def status(source, forwarded, path="/length"):
        return server.client(source).get(path, headers={"x-forwarded-for": forwarded}).status_code

    assert status("127.0.0.2", "192.0.2.9") == 200
    assert status("127.0.0.1", "127.0.0.2") == 403
    assert status("127.0.0.3", "192.0.2.1") == 200
    assert status("127.0.0.3", "192.0.2.1", "/api/jobs") == 403
    assert status("127.0.0.3", "127.0.0.2, 192.0.2.9") == 403  # the first is the client's own claim


def test_config_files_the_token_and_read_only_reach_the_server(serve, shop, tmp_path):
    shop.queues()  # a read-only server creates no database
    (tmp_path / "main.json").write_bytes(b'\xef\xbb\xbf{"ips": ["127.0.0.2"], // ours\r\n"port": "1"}\r\n')
    server = serve("--config", tmp_path, "--read-only", "--access-log", env={"STOKER_TOKEN": TOKEN})
    assert server.port != 1  # the flag wins
    assert server.http.get("/length", headers={"x-forwarded-for": "127.0.0.2"}).status_code == 401
    assert server.client("127.0.0.2").get("/pop").json() == "This server is read-only."
    assert server.http.get("/api/openapi.json", headers=BEARER).status_code == 200
    wait_for(lambda: "GET /api/openapi.json" in server.output)
    assert TOKEN not in server.output


def test_oversized_requests_are_refused_before_they_end(serve):
    server = serve()
    post = b"POST /api/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"

    def answer(request):
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
            connection.sendall(request)
            return connection.recv(12)

    chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
    assert answer(post + b"Content-Length: 9000000000\r\n\r\n") == b"HTTP/1.1 413"
    assert answer(post + b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 40) == b"HTTP/1.1 413"
    assert answer(post + b"Content-Length: 100000\r\n\r\n" + b"[" * 200) == b"HTTP/1.1 413"
    with suppress(ConnectionError):  # it may hang up while we still send
        assert answer(post + b"X-Long: " + b"x" * 2_000_000) == b"HTTP/1.1 400"
    large = {"name": "t", "arguments": {"text": "x" * 1_000_000}}
    assert server.http.post("/api/jobs", json=large).status_code == 201
    assert "Traceback" not in server.output


@pytest.mark.parametrize("scheme", ["redis", "postgresql"])
def test_an_outage_is_a_503_without_the_password(serve, tmp_path, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = f"{scheme}://me:s3cret@127.0.0.1:{closed.getsockname()[1]}/0"
        (tmp_path / "down.py").write_text(f"import stoker\napp = stoker.App({json.dumps(store)}, store_timeout=0.1)")
        server = serve("down:app")
        for reply in (server.http.get("/api/queues"), server.http.post("/api/jobs", json={"name": "t"})):
            assert (reply.status_code, reply.json()["code"]) == (503, "StoreUnavailable")
            assert "s3cret" not in reply.text
    assert "s3cret" not in server.output
