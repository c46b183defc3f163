"""Django's test clients go through its WSGI and ASGI handlers."""

import html
import re
from urllib.parse import urlencode

from django.contrib.auth.models import User
from django.test import Client, TransactionTestCase
from django.urls import reverse

from shop import tasks
from stoker.contrib.django import get_app

JSON = {"content_type": "application/json"}


class Dashboard(TransactionTestCase):
    def setUp(self):
        self.staff = User.objects.create(username="ada", is_staff=True)
        self.superuser = User.objects.create(username="eve", is_staff=True, is_superuser=True)
        self.client = Client(enforce_csrf_checks=True)

    def test_only_staff_get_in(self):
        assert self.client.get("/ops/jobs/").url == "/accounts/login/?next=/ops/jobs/"
        assert self.client.get("/ops/jobs/api/queues").status_code == 403
        self.client.force_login(User.objects.create(username="bob"))
        for path in ("", "api/queues", "metrics"):
            assert self.client.get(f"/ops/jobs/{path}").status_code == 403
        assert self.client.post("/ops/jobs/api/queues/default/pause").status_code == 403
        self.client.force_login(self.staff)
        assert self.client.get("/ops/jobs/").status_code == 200
        for path in ("api", "api/jobs", "/api/jobs"):
            assert self.client.get(f"/ops/jobs/{path}").status_code == 403
        assert self.client.post("/ops/jobs/api/jobs", {"name": "shop.reports.tucked_away"}, **JSON).status_code == 403
        self.client.force_login(self.superuser)
        assert '"mail"' in self.client.get("/ops/jobs/api/queues").text
        User.objects.update(is_active=False)
        assert self.client.get("/ops/jobs/api/queues").status_code == 403

    def test_superusers_change_things(self):
        self.client.force_login(self.superuser)
        body = {"name": "shop.reports.tucked_away"}
        made = self.client.post("/ops/jobs/api/jobs", body, **JSON)
        assert made.status_code == 201, made.text
        assert self.client.post(f"{made['location']}/cancel", **JSON).status_code == 200
        assert get_app().jobs.get(made.json()["id"]).status == "cancelled"

    def test_what_even_superusers_may_not_do(self):
        self.client.force_login(self.superuser)
        cancel = f"api/jobs/{(result := tasks.echo.enqueue()).id}/cancel"
        assert (
            self.client.post(f"/ops/jobs/{cancel}", headers={"origin": "http://other.example"}, **JSON).status_code
            == 403
        )
        assert self.client.post(f"/look/{cancel}", **JSON).status_code == 403
        assert self.client.get("/look/api/queues").status_code == 200
        assert self.client.get("/ops/jobs/clearAll").status_code == 404
        assert tasks.echo.get_result(result.id).status == "READY"

    def test_the_first_page(self):
        self.client.force_login(self.staff)
        page = self.client.get(reverse("stoker:dashboard"))
        assert (page.status_code, page["content-type"]) == (200, "text/html; charset=utf-8")
        links = set(re.findall(r'(?:href|src)="(/[^"]*)"', page.text))
        assert len(links) > 4
        for link in links:
            assert link.startswith("/ops/jobs/")
            assert self.client.get(html.unescape(link)).status_code == 200, link

    def test_a_form(self):
        self.client.force_login(self.staff)
        page = self.client.get("/ops/jobs/queues").text
        forms = re.findall(r'(?s)<form[^>]* action="([^"]*)"(.*?)</form>', page)
        action, form = next(each for each in forms if 'value="pause"' in each[1])
        fields = urlencode(re.findall(r'name="([^"]*)" value="([^"]*)"', form))
        sent = self.client.post(html.unescape(action), fields, content_type="application/x-www-form-urlencoded")
        assert sent.status_code == 303
        assert [queue.is_paused() for queue in get_app().queues()] == [True, False]

    async def test_under_asgi(self):
        assert (await self.async_client.get("/ops/jobs/api/queues")).status_code == 403
        await self.async_client.aforce_login(self.superuser)
        assert "<html" in (await self.async_client.get("/ops/jobs/")).text
        result = await tasks.echo.aenqueue()
        assert result.id in (await self.async_client.get("/ops/jobs/api/jobs?filter[status]=waiting")).text
        assert (await self.async_client.post(f"/ops/jobs/api/jobs/{result.id}/cancel", **JSON)).status_code == 200
