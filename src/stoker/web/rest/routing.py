"""Declaring operations, and calling them.

FastAPI's routers declare them, and so write the OpenAPI document. Requests do not pass through FastAPI, which took
longer over each than the store did. An operation takes the request, then the name in its path and its `body` if it has
them. One that is a plain `def` runs on a thread, so it may call the store.
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, get_type_hints

from fastapi import APIRouter, Path
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.responses import Response

from stoker import checks
from stoker.errors import InvalidArguments
from stoker.twins import twin
from stoker.web.replies import Json
from stoker.web.rest.request import Request
from stoker.web.rest.shapes import Error

Name = Annotated[str, Path(description="A / in it goes as %2F.")]


def new_router(name: str) -> APIRouter:
    return APIRouter(
        prefix=f"/api/{name}",
        tags=[name],
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": {"model": Error, "description": "The request is refused, and the message says why."},
            "5XX": {"model": Error, "description": "The store cannot do this (501), or does not answer (503)."},
        },
    )


class Operation:
    def __init__(self, route: APIRoute) -> None:
        self.path, function = route.path, route.endpoint
        self._call: Callable[..., Awaitable[Response]] = (
            function if inspect.iscoroutinefunction(function) else twin(function)
        )
        self._has_parameters = "parameters" in (route.openapi_extra or {})
        self._body = TypeAdapter(shape) if (shape := get_type_hints(function).get("body")) else None

    async def answer(self, request: Request, *name: str) -> Response:
        if not self._has_parameters and request.scope["query_string"] and request.query_params:
            raise InvalidArguments(f"This takes no parameter, got {next(iter(request.query_params))!r:.100}.")
        sent = None if request.method in ("GET", "HEAD") else await request.read_json()
        if self._body is None:
            if sent:
                raise InvalidArguments("This takes no body.")
            return await self._call(request, *name)
        try:
            body = self._body.validate_python(sent)
        except ValidationError as error:
            raise _explained(error) from None
        return await self._call(request, *name, body)


def _explained(error: ValidationError) -> InvalidArguments:
    first = error.errors()[0]
    if cause := first.get("ctx", {}).get("error"):  # one of our own checks
        return InvalidArguments(str(cause))
    if not first["loc"]:
        return InvalidArguments("The body should be a JSON object.")
    if first["type"] == "missing":
        return InvalidArguments(f"The body needs {first['loc'][-1]!r}.")
    return InvalidArguments(f"{first['loc'][0]}: {first['msg']}, got {checks.shown(first['input'])}.")
