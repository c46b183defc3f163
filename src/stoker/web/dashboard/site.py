"""A request's way through access, forms and errors."""

import functools
from importlib.resources import files
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stoker.errors import ConfigError, DependencyFailed, InvalidArguments, KeyTaken, TooLarge
from stoker.masking import scrubbed
from stoker.twins import in_thread
from stoker.web.access import Access, refuse_browser
from stoker.web.dashboard.cookies import Cookies
from stoker.web.dashboard.finding import Hunts
from stoker.web.dashboard.foreground import draw
from stoker.web.dashboard.memo import Memo
from stoker.web.dashboard.routes import ACTIONS, PAGES, SIGN_IN, SIGN_OUT, STATIC
from stoker.web.dashboard.visit import Visit, pairs_in, templates
from stoker.web.replies import Refusal
lazy from stoker.app import App

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}
_SMALL_FORM = 1 << 16
_MOST_FIELDS = 50


class Dashboard:
    def __init__(self, app: App, access: Access) -> None:
        self._app, self._access = app, access
        self._memo, self._hunts = Memo(), Hunts()
        for name in ("base", "parts", "queue_parts", "overview"):  # compiled now, so that the first visit is quick
            templates().get_template(f"{name}.html")

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        request, root = Request(scope, receive), quote(scope.get("root_path", "").rstrip("/"))
        if path in STATIC:  # open to all, as the sign-in page needs them
            response = Response(_static(path), media_type=STATIC[path], headers=_HEADERS)
            return await response(scope, receive, send)
        cookies, query = Cookies(request, root, self._access), pairs_in(scope["query_string"].decode(errors="replace"))
        visit = Visit(
            *(self._app, self._memo, self._hunts, root, path if path in PAGES else "/", query, cookies.form_token),
            read_only=self._access.read_only,
            has_session=cookies.has_session,
        )
        try:
            verdict = None if path == SIGN_IN or visit.has_session else await self._admit(scope)
            if isinstance(verdict, Response):  # the check's own, which must not be held to our policy
                return await verdict(scope, receive, send)
            if verdict is not None:
                raise verdict
            visit.is_admitted = path != SIGN_IN
            response = await self._answer(path, request, visit, cookies)
        except Exception as error:
            refusal = Refusal.of(error, self._app.logger)
            if not visit.is_admitted and "text/html" not in request.headers.get("accept", ""):
                return await refusal.as_object()(scope, receive, send)
            response = await in_thread(self._explain, refusal, visit)
        response.headers.update(_HEADERS)
        cookies.keep_form_token(response)
        return await response(scope, receive, send)

    async def _admit(self, scope: Scope) -> Refusal | Response | None:
        headers = dict(scope["headers"])
        if self._access.admits_address("management", scope, headers):
            return None
        return await self._access.identify("management", scope, headers)

    async def _answer(self, path: str, request: Request, visit: Visit, cookies: Cookies) -> Response:
        is_page = path not in (SIGN_IN, SIGN_OUT, *ACTIONS)
        if request.method in ("GET", "HEAD"):
            return await in_thread(draw, PAGES[visit.path], visit) if is_page else visit.redirect("/")
        headers = dict(request.scope["headers"])
        if refusal := refuse_browser(headers):
            raise refusal
        if path not in (SIGN_IN, SIGN_OUT) and (refusal := self._access.refuse_use("management", {}, changes=True)):
            raise refusal
        if is_page or request.method != "POST":
            allowed = "GET, HEAD" if is_page else "POST"
            raise Refusal(405, f"This path takes only {allowed}.", {"allow": allowed})

        visit.form = await _form_in(request, _SMALL_FORM + 4 * self._app.max_payload * visit.is_admitted)
        back, _, query = visit.form.get("back", "").removeprefix(visit.root).partition("?")
        visit.path, visit.query = (back, pairs_in(query)) if back in PAGES else ("/", {})
        if not cookies.vouch_for(visit.form.get("form_token", "")):
            raise Refusal(403, "This form has expired, or cookies are blocked. Go back, reload the page and try again.")
        if path in ACTIONS:
            return await in_thread(draw, self._act, path, visit)
        response = visit.back()
        if path == SIGN_OUT:
            cookies.end_session(response)
        elif self._access.is_token(visit.form.get("token", "").strip().encode()):
            cookies.begin_session(response)
        elif self._access.has_token:
            visit.problem = "That is not the token."
            raise Refusal(401, visit.problem, {"www-authenticate": "Bearer"})
        return response

    def _act(self, path: str, visit: Visit) -> Response:
        try:
            return ACTIONS[path](visit)
        except (ConfigError, InvalidArguments, KeyTaken, DependencyFailed) as error:
            # The page comes again with what was typed.
            refusal = Refusal.of(error, self._app.logger)
            visit.problem = scrubbed(refusal.message)
            response = PAGES[visit.path](visit)
            response.status_code = refusal.status
            return response
        finally:
            self._memo.expire()

    def _explain(self, refusal: Refusal, visit: Visit) -> Response:
        if refusal.status == 401 and self._access.has_token:
            response = visit.page("sign_in", 401)
        else:
            # What a store cannot do is a fact about it, and no fault.
            status = 200 if refusal.code == "Unsupported" else refusal.status
            response = visit.page("refusal", status, code=refusal.code, message=scrubbed(refusal.message))
        response.headers.update(refusal.headers or {})
        return response


@functools.cache
def _static(path: str) -> bytes:
    return files("stoker.web.dashboard").joinpath(path.removeprefix("/")).read_bytes()


async def _form_in(request: Request, most_bytes: int) -> dict[str, str]:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                raise TooLarge(f"The form is larger than {most_bytes:,} bytes.")
    except ClientDisconnect:
        raise Refusal(400, "The form was cut short.") from None
    if body.count(b"&") > _MOST_FIELDS:
        raise TooLarge(f"The form has more than {_MOST_FIELDS} fields.")
    return pairs_in(body.decode(errors="replace"))
