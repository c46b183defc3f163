"""Schedules over REST."""

from stoker.testing import drain
from tests.web.shop import refusal

WEEKLY = {"name": "eu/news", "task": "welcome", "cron": "0 10 * * 1", "arguments": {"to": "a"}, "max_runs": 9}


def test_a_schedule_from_creation_to_deletion(shop, api):
    reply = api.post("/api/schedules", json=WEEKLY)
    path = reply.headers["location"]
    assert (reply.status_code, path) == (201, "/api/schedules/eu%2Fnews")
    assert api.get(path).json().items() >= WEEKLY.items()
    assert api.post("/api/schedules", json=WEEKLY).status_code == 200
    assert "already" in refusal(api.post("/api/schedules", json=WEEKLY | {"cron": "0 11 * * 1"}), 409)

    changed = api.patch(path, json={"every": 3600, "max_runs": None, "enabled": False}).json()
    assert [changed[field] for field in ("cron", "every", "max_runs", "status")] == [None, 3600, None, "disabled"]
    assert changed["arguments"] == {"to": "a"}

    job = api.post(f"{path}/trigger").json()
    drain(shop)
    (run,) = api.get(f"{path}/runs?page[size]=5").json()["data"]
    assert (run["id"], run["result"], run["scheduled_for"]) == (job["id"], "Hello a", job["scheduled_for"])
    replaced = api.put(path, json={"task": "explode", "every": 60})
    assert (replaced.status_code, replaced.json()["task"], replaced.json()["stats"]["executed"]) == (200, "explode", 1)

    assert api.delete(path).status_code == 204
    for gone in (api.get(path), api.delete(path), api.post(f"{path}/trigger"), api.get(f"{path}/runs")):
        assert "no schedule 'eu/news'" in refusal(gone, 404)


def test_a_bad_schedule_names_its_fault(api):
    for change, words in [
        ({"cron": "61 * * * *"}, "61"),
        ({"cron": None}, "needs a cron"),
        ({"every": 5}, "not both"),
        ({"timezone": "../Nowhere"}, "timezone"),
        ({"arguments": {"to": 1}}, "argument 'to'"),
        ({"enable": True}, "Did you mean 'enabled'?"),
    ]:
        assert words in refusal(api.post("/api/schedules", json=WEEKLY | change))
    assert api.get("/api/schedules").json()["data"] == []


def test_a_declared_schedule_can_only_be_switched(shop, api):
    shop.cron("0 9 * * *", name="daily")(shop.tasks["explode"])
    path = "/api/schedules/daily"
    whole = {"task": "explode", "every": 5}
    for reply in (api.patch(path, json={"every": 5}), api.put(path, json=whole), api.delete(path)):
        assert "declared in code" in refusal(reply, 409)
    assert api.patch(path, json={"enabled": False}).json()["status"] == "disabled"


def test_listing_and_pausing(api):
    for name, every, team in (("a", 600, "ops"), ("pause", 60, "ops"), ("z", 6000, "shop")):
        schedule = {"task": "t", "every": every, "metadata": {"team": team}, "enabled": name != "z"}
        assert api.put(f"/api/schedules/{name}", json=schedule).status_code == 201

    def names(query):
        return [schedule["name"] for schedule in api.get(f"/api/schedules?{query}").json()["data"]]

    assert names("filter[enabled]=true&sort=next_run") == ["pause", "a"]
    assert names("filter[metadata][team]=shop") == ["z"]
    assert names(f"filter[next_run][gte]={api.get('/api/schedules/a').json()['next_run']}") == ["a"]
    assert names(f"page[cursor]={api.get('/api/schedules?page[size]=2').json()['next_cursor']}") == ["z"]
    assert "filter[enabled]" in refusal(api.get("/api/schedules?filter[enabled]=maybe"))
    api.post("/api/schedules/pause")
    assert (api.get("/api/schedules").json()["paused"], names("filter[status]=paused")) == (True, ["a", "pause"])
    api.post("/api/schedules/resume")
    assert names("filter[status]=paused") == []
