"""What every operation shares: limits on its body, no unknown parameter, and one form for its errors.

An operation that is a plain `def` runs on a thread, so it may call the store.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote, unquote

import msgspec
from fastapi import APIRouter, Path
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import AfterValidator
from starlette.requests import Request
from starlette.responses import Response

from stoker import checks
from stoker.app import App
from stoker.errors import InvalidArguments
from stoker.twins import twin
from stoker.web.replies import Json, Refusal
from stoker.web.rest.bodies import JsonRequest
from stoker.web.rest.shapes import Error

_ROOM_FOR_OPTIONS = 1 << 16

Name = Annotated[str, Path(description="A / in it goes as %2F."), AfterValidator(unquote)]


def app_of(request: Request) -> App:
    app: App = request.app.state.app
    return app


def location(request: Request, collection: str, name: str) -> dict[str, str]:
    return {"location": f"{quote(request.scope['stoker.root'])}/api/{collection}/{quote(name, safe='')}"}


class _WithArguments(msgspec.Struct):
    arguments: msgspec.Raw


def arguments_for(request: Request, task: str, plain: dict[str, Any] | None) -> dict[str, Any] | None:
    """The body's arguments, read straight to the task's types so that a Decimal does not pass through a float."""
    if plain and (declared := app_of(request).tasks.get(task)) and isinstance(request, JsonRequest):
        with suppress(InvalidArguments):
            return declared.signature.decode(bytes(msgspec.json.decode(request.raw, type=_WithArguments).arguments))
    return plain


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
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if not inspect.iscoroutinefunction(endpoint):
            # On our threads. FastAPI's are shared with the application around us, which an outage would then starve.
            blocking, endpoint = endpoint, twin(endpoint)
            endpoint.__name__ = blocking.__name__
            vars(endpoint)["__signature__"] = inspect.signature(blocking, eval_str=True)
        super().__init__(path, endpoint, **options)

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
