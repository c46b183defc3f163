"""What every operation shares: limits on its body, no unknown parameter, and one form for its errors."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Path
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import AfterValidator
from starlette.requests import Request
from starlette.responses import Response

from stoker import checks
from stoker.app import App
from stoker.errors import InvalidArguments
from stoker.web.replies import Json, Refusal
from stoker.web.rest.bodies import JsonRequest
from stoker.web.rest.shapes import Error

_ROOM_FOR_OPTIONS = 1 << 16

Name = Annotated[str, Path(description="A / in it goes as %2F."), AfterValidator(unquote)]


def app_of(request: Request) -> App:
    app: App = request.app.state.app
    return app


def new_router(name: str) -> APIRouter:
    return APIRouter(
        prefix=f"/api/{name}",
        tags=[name],
        route_class=_Operation,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": {"model": Error, "description": "The request is refused, and the message says why."},
            "5XX": {"model": Error, "description": "The store cannot do this (501), or does not answer (503)."},
        },
    )


class _Operation(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        has_parameters = "parameters" in (self.openapi_extra or {})

        async def guarded(bare: Request) -> Response:
            app, request = app_of(bare), JsonRequest(bare.scope, bare.receive)
            try:
                if not has_parameters and request.scope["query_string"] and request.query_params:
                    raise InvalidArguments(f"This takes no parameter, got {next(iter(request.query_params))!r:.100}.")
                if request.method != "GET":
                    # Twice the payload, for JSON that is written with more escapes and spaces than ours.
                    await request.read(2 * app.max_payload + _ROOM_FOR_OPTIONS)
                    if self.body_field is None and await request.json():
                        raise InvalidArguments("This takes no body.")
                return await handle(request)
            except RequestValidationError as error:
                return Refusal.of(_explained(error), app.logger).as_object()
            except Exception as error:
                return Refusal.of(error, app.logger).as_object()

        return guarded


def _explained(error: RequestValidationError) -> InvalidArguments:
    first = error.errors()[0]
    if cause := first.get("ctx", {}).get("error"):  # one of our own checks
        return InvalidArguments(str(cause))
    if len(first["loc"]) == 1:
        return InvalidArguments("The body should be a JSON object.")
    if first["type"] == "missing":
        return InvalidArguments(f"The body needs {first['loc'][-1]!r}.")
    return InvalidArguments(f"{first['loc'][1]}: {first['msg']}, got {checks.shown(first['input'])}.")
