"""An app with some trouble in it, and a visitor who reads pages and presses buttons without a browser."""

from html.parser import HTMLParser

from stoker import App, Backoff, Fatal
from tests.support.places import wait_for
from tests.web.shop import client_of

MARKUP = """<img src=x onerror=alert(1)>"'</textarea></title>{{7*7}}"""


def new_shop(url, **settings):
    app = App(url, **settings)

    @app.task(name="shop.ship", queue="orders", attempts=2, backoff=Backoff.fixed(0))
    def ship(order_id: int, broken: bool = False, password: str = "") -> str:
        if broken:
            raise ConnectionError(f"no courier for {order_id} {password}".strip())
        return f"shipped {password}".strip()

    @app.task(name="shop.refuse", queue="mail")
    def refuse(why: str) -> None:
        raise Fatal(why)

    @app.task(name="shop.echo", queue="mail")
    def echo(value: dict) -> dict:
        return value

    return app


class Page(HTMLParser):
    def __init__(self, reply):
        super().__init__()
        self.status, self.html, self.headers = reply.status_code, reply.text, reply.headers
        self.tags, self.links, self.forms, self._words = [], [], {}, []
        self._form = self._holder = None
        self.feed(reply.text)
        self.text = " ".join("".join(self._words).split())
        self.is_partial = 'data-refresh="400"' in self.html

    @property
    def job_ids(self):
        return [link.partition("id=")[2] for link in self.links if "/job?id=" in link]

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        self.tags.append((tag, values))
        if tag in ("dt", "dd", "td", "th", "strong"):
            self._words.append(" ")
        if tag == "a":
            self.links.append(values["href"])
        elif tag == "form":
            self._form = values["action"], {}
        elif self._form and tag == "input":
            self._form[1][values["name"]] = values.get("value", "")
        elif self._form and tag == "option" and "selected" in values:
            self._form[1][self._holder[1]] = values["value"]
        elif self._form and tag in ("button", "textarea", "select"):
            self._holder = tag, values.get("name")

    def handle_endtag(self, tag):
        if tag == "form":
            self._form = None
        if self._holder and tag == self._holder[0]:
            self._holder = None

    def handle_data(self, text):
        self._words.append(text)
        if self._holder and self._holder[0] == "button":
            self.forms.setdefault(text, self._form)
        elif self._holder and self._holder[0] == "textarea":
            self._form[1][self._holder[1]] = text


class Visitor:
    def __init__(self, asgi):
        self.http = client_of(asgi, headers={"accept": "text/html"}, follow_redirects=True)

    def open(self, path, **query):
        return self._whole(self.http.get(path, params=query or None))

    def press(self, page, label, **typed):
        action, fields = page.forms[label]
        return self._whole(self.http.post(action, data=fields | typed))

    def _whole(self, reply):
        page = Page(reply)
        if page.is_partial:
            return wait_for(lambda: not (again := Page(self.http.get(reply.url))).is_partial and again)
        return page

    def sees(self, words, path, **query):
        """Counts are remembered for a moment, so they may take a second look."""
        return wait_for(lambda: words in (page := self.open(path, **query)).text and page, message=words)


def let_in(request):
    return True
