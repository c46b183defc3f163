"""The dashboard for staff, and the REST API for superusers.

`path("stoker/", include("stoker.contrib.django.urls"))`
"""

import asyncio
import functools
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.db import connections, transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import NoReverseMatch, path, reverse
from django.views.decorators.csrf import csrf_exempt

from stoker.app import App
from stoker.contrib.django.homes import home_of
from stoker.web import AsgiApp


@csrf_exempt  # the server refuses other sites' requests itself, and its forms carry no token of Django's
def dashboard(request: HttpRequest, rest: str = "", backend: str = "default", read_only: bool = False) -> HttpResponse:
    if not hasattr(request, "user"):
        raise ImproperlyConfigured("Stoker's dashboard is for staff, so it needs Django's AuthenticationMiddleware.")
    is_api = rest.lstrip("/").partition("/")[0] == "api"
    if not (request.user.is_active and getattr(request.user, "is_staff", False)):
        if request.user.is_authenticated or request.method != "GET" or is_api:
            raise PermissionDenied
        from django.contrib.auth.views import redirect_to_login  # which needs that app to be installed

        return redirect_to_login(request.get_full_path(), _admins_login())
    if is_api and not getattr(request.user, "is_superuser", False):  # it runs any task, and masks no secret
        raise PermissionDenied
    home = home_of(backend)
    home.discover()
    server = _server(home.app, read_only)

    from stoker.web.tqserver import route_for

    if route_for(f"/{rest}") is not None:  # they change things by GET, and a link carries the session's cookie
        raise Http404
    return async_to_sync(_ask)(server, _scope_of(request, rest), request.body)


def _admins_login() -> str | None:
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return None


@functools.lru_cache(16)
def _server(app: App, read_only: bool) -> AsgiApp:
    async def is_let_in(request: object) -> bool:
        return True  # by the view

    return app.asgi(access=is_let_in, read_only=read_only)


def _scope_of(request: HttpRequest, rest: str) -> dict[str, Any]:
    meta = request.META
    headers = {name.lower(): value for name, value in request.headers.items() if value} | {"host": request.get_host()}
    # Only the path as it was sent tells a "/" in a name from one between segments.
    sent = (meta.get("RAW_URI") or meta.get("REQUEST_URI") or "").partition("?")[0].encode("latin-1", "replace")
    of_asgi = getattr(request, "scope", {})
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "raw_path": of_asgi.get("raw_path", sent),
        "root_path": request.path.removesuffix(rest).rstrip("/"),
        "query_string": meta.get("QUERY_STRING", "").encode("utf-8" if of_asgi else "latin-1"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers.items()],
        "client": (meta.get("REMOTE_ADDR", ""), 0),
    }


async def _ask(server: AsgiApp, scope: dict[str, Any], body: bytes) -> HttpResponse:
    response, incoming = HttpResponse(), asyncio.Queue[dict[str, Any]]()
    del response["content-type"]
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.body":
            response.write(message.get("body", b""))
            return
        response.status_code = message["status"]
        for name, value in message["headers"]:
            if name.lower() == b"set-cookie":
                response.cookies.load(value.decode("latin-1"))
            else:
                response[name.decode("latin-1")] = value.decode("latin-1")

    await server(scope, incoming.get, send)
    return response


# On SQLite, a transaction of the request's would hold the lock that the store's own connection needs.
for _database in connections:
    transaction.non_atomic_requests(_database)(dashboard)

app_name = "stoker"
urlpatterns = [path("", dashboard, name="dashboard"), path("<path:rest>", dashboard)]
