"""Sessions, and the token against forged forms. Neither needs any state, so any process can check them."""

import hashlib
import hmac
import re
import secrets
import time

from starlette.requests import Request
from starlette.responses import Response

from stoker.web.access import Access

_SESSION_SECONDS = 7 * 86_400
_SESSION = re.compile(r"([0-9]{1,12})\.([0-9a-f]{64})")
_FORM_TOKEN = re.compile(r"[0-9a-f]{32}")


class Cookies:
    def __init__(self, request: Request, root: str, access: Access) -> None:
        self._request, self._root, self._access = request, root, access
        # Browsers share cookies between ports, and send those of "/" to every prefix.
        self._suffix = hashlib.sha256(f"{request.headers.get('host')}{root}".encode()).hexdigest()[:8]
        sent = self._read("form")
        self._is_new = not _FORM_TOKEN.fullmatch(sent)
        self.form_token = secrets.token_hex(16) if self._is_new else sent

    def _read(self, name: str) -> str:
        return self._request.cookies.get(f"stoker_{name}_{self._suffix}", "")

    def _write(self, response: Response, name: str, value: str, seconds: int | None = None) -> None:
        is_secure = self._request.scope.get("scheme") == "https"
        key = f"stoker_{name}_{self._suffix}"
        response.set_cookie(key, value, seconds, path=self._root or "/", secure=is_secure, httponly=True)

    def vouch_for(self, form_token: str) -> bool:
        return hmac.compare_digest(form_token.encode(), self.form_token.encode())

    def keep_form_token(self, response: Response) -> None:
        if self._is_new:
            self._write(response, "form", self.form_token)

    @property
    def has_session(self) -> bool:
        session = _SESSION.fullmatch(self._read("session"))
        if session is None or not self._access.has_token or int(session[1]) < time.time():
            return False
        return hmac.compare_digest(session[2], self._access.sign(f"session until {session[1]}"))

    def begin_session(self, response: Response) -> None:
        until = int(time.time()) + _SESSION_SECONDS
        self._write(response, "session", f"{until}.{self._access.sign(f'session until {until}')}", _SESSION_SECONDS)

    def end_session(self, response: Response) -> None:
        self._write(response, "session", "", 0)
