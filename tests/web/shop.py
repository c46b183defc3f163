"""An app to serve, and clients that reach it without a socket."""

import asyncio
import functools
import threading
from datetime import datetime
from decimal import Decimal

import httpx2

from stoker import App, Backoff, Fatal

TOKEN = "t0ps3cret"
BEARER = {"authorization": f"Bearer {TOKEN}"}


def new_shop(url=None, **settings):
    app = App(url, **settings)
    app.queue("mail", concurrency=4)

    @app.task(name="welcome", queue="mail")
    def welcome(to: str, at: datetime | None = None) -> str:
        return f"Hello {to}"

    @app.task(name="charge")
    def charge(amount: Decimal) -> Decimal:
        return amount

    @app.task(name="explode", backoff=Backoff.fixed(0))
    def explode() -> None:
        raise Fatal("boom")

    return app


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def client_of(asgi, peer="127.0.0.1", **options):
    """A client that seems to have the address `peer`."""
    transport = httpx2.ASGITransport(asgi, client=(peer, 50000))

    async def ask(request):
        reply = await transport.handle_async_request(request)
        return httpx2.Response(reply.status_code, headers=reply.headers, content=await reply.aread())

    blocking = httpx2.MockTransport(lambda request: asyncio.run_coroutine_threadsafe(ask(request), _loop()).result())
    return httpx2.Client(base_url="http://localhost:8080", transport=blocking, **options)


def refusal(reply, status=400):
    """The message of a reply that says no."""
    assert reply.status_code == status, reply.text
    assert set(reply.json()) == {"code", "message"}
    return reply.json()["message"]


app = new_shop()
