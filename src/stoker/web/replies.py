"""JSON replies, and the status of each error."""

from collections.abc import Mapping
from http.client import responses
from typing import Any

import msgspec
from starlette.responses import JSONResponse, Response

from stoker import errors
from stoker.logs import Logger, log_error

NO_STORE = (b"cache-control", b"no-store")

# The first that fits counts.
_STATUSES: dict[type[Exception], int] = {
    errors.TooLarge: 413,
    errors.InvalidArguments: 400,
    errors.ConfigError: 400,
    errors.NotFound: 404,
    errors.KeyTaken: 409,
    errors.DependencyFailed: 409,
    errors.LeaseLost: 409,
    errors.Unsupported: 501,
    errors.StoreUnavailable: 503,
}


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


class Refusal(Exception):
    """A reply that says no. Its code is the name of our error, or else that of its status."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None, code: str = "") -> None:
        super().__init__(message)
        self.status, self.headers = status, headers
        self.message = message.encode(errors="backslashreplace").decode()
        self.code = code or responses.get(status, "Error").replace(" ", "")

    @classmethod
    def of(cls, error: Exception, logger: Logger) -> Refusal:
        if isinstance(error, Refusal):
            return error
        for kind, status in _STATUSES.items():
            if isinstance(error, kind):
                return cls(status, str(error), {"retry-after": "1"} if status == 503 else None, kind.__name__)
        # Only our own errors are known to hold no secret.
        log_error(logger, "A request failed", error)
        return cls(500, "The server failed. Its log says why.")

    def as_object(self) -> Response:
        return Json({"code": self.code, "message": self.message}, self.status, self.headers)

    def as_string(self) -> Response:
        """As the clients of the message routes expect it."""
        return Json(self.message, self.status, self.headers)
