import pytest

from stoker.testing import drain


def test_counts(shell, app):
    app.enqueue_many(app.prepare("shop.welcome", {"to": to}) for to in ("ada", "alan"))
    app.enqueue("elsewhere", queue="stock", delay=60)

    stats = shell.json("stats")

    assert stats["queues"] == shell.json("queues")
    assert {queue["name"]: queue["counts"] for queue in stats["queues"]} == {
        name: app.queue(name).counts() for name in ("mail", "stock")
    }
    assert (stats["counts"]["waiting"], stats["counts"]["delayed"], stats["workers"]) == (2, 1, 0)
    assert [task["name"] for task in stats["tasks"]] == ["elsewhere", "shop.welcome"]
    assert [queue["name"] for queue in shell.json("queues", "shop:app")] == ["default", "mail", "stock"]
    rows = [line.split() for line in shell.run("stats").stdout.splitlines()]
    assert ["mail", "2", "0", "0", "0", "0", "0", "0"] in rows


@pytest.mark.parametrize("form", ["{} mail", "shop:app {} mail", "{} shop:app mail", "shop {} mail"])
def test_pause_and_resume(shell, app, form):
    app.enqueue("shop.welcome", {"to": "ada"})
    shell.run("queues", *form.format("pause").split())
    assert app.queue("mail").is_paused()
    assert "mail (paused)" in shell.run("queues").stdout
    shell.run("queues", *form.format("resume").split())
    assert not app.queue("mail").is_paused()


def test_a_likely_typo_is_pointed_out(shell, app):
    app.enqueue("shop.welcome", {"to": "ada"})
    assert "Queues here: mail" in shell.run("queues", "pause", "mial").stderr
    assert "Did you mean 'pause'?" in shell.error("queues", "puase", "mail")
    assert "Name the queue" in shell.error("queues", "pause", status=2)


def test_clean(shell, app):
    app.enqueue("shop.welcome", {"to": "ada"})
    drain(app)
    waiting = app.enqueue("shop.welcome", {"to": "alan"})
    assert shell.json("queues", "clean", "mail", "--older-than", "1h") == [{"name": "mail", "deleted": 0}]
    assert shell.json("queues", "clean", "mail") == [{"name": "mail", "deleted": 1}]
    assert app.jobs.query() == [waiting]


def test_limits(shell, app):
    app.enqueue("shop.welcome", {"to": "ada"})
    shell.run("queues", "limit", "mail", "--rate", "5 per second", "--concurrency", "2")
    assert "mail: concurrency 2 (set by an operator), rate 5/s (set by" in shell.run("queues").stdout
    assert '"5/s"' in shell.error("queues", "limit", "mail", "--rate", "fast")
    assert "limit goes with" in shell.error("queues", "limit", "mail", status=2)
    assert shell.json("queues", "unlimit", "mail")[0]["limits"] == {"concurrency": None, "rate": None, "overridden": []}


def test_listing_asks_the_store_as_often_for_many_queues_as_for_one(shell, app, monkeypatch):
    app.enqueue_many(app.prepare("elsewhere", queue=f"queue{number}") for number in range(30))
    app.any_queue("queue7").set_limits(concurrency=2)
    kind, asked = type(app.store), []
    reading = kind.reading
    monkeypatch.setattr(kind, "reading", lambda store, work: asked.append(work) or reading(store, work))

    queues = shell.json("queues")

    assert {queue["name"]: queue["limits"]["concurrency"] for queue in queues if any(queue["limits"].values())} == {
        "queue7": 2
    }
    assert len(queues) == 30
    assert 0 < len(asked) < 10
