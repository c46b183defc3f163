"""examples/fastapi_shop."""

import importlib.util
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from tests.support.places import wait_for

EXAMPLE = Path(__file__).parents[2] / "examples/fastapi_shop/shop.py"
STAFF = {"authorization": "Bearer s3cret"}


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE", str(tmp_path / "shop.db"))
    monkeypatch.setenv("SHOP_TOKEN", "s3cret")
    spec = importlib.util.spec_from_file_location("fastapi_shop", EXAMPLE)
    monkeypatch.setitem(sys.modules, spec.name, shop := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(shop)
    with TestClient(shop.site) as client:
        yield client


def order(client, quantity):
    return client.post("/orders", json={"product": "coal", "quantity": quantity})


def test_the_embedded_worker_ships_an_order(client):
    placed = order(client, 2).json()
    wait_for(lambda: client.get(f"/orders/{placed['id']}").json()["status"] == "shipped")
    wait_for(lambda: client.get(f"/stoker/api/jobs/{placed['job']}", headers=STAFF).json()["status"] == "completed")


def test_a_refused_order_leaves_no_job(client):
    assert order(client, 101).status_code == 409
    assert client.get("/orders/1").status_code == 404
    assert sys.modules["fastapi_shop"].app.jobs.query() == []


def test_products_are_cached_until_an_order(client):
    assert [client.get("/products").headers["x-cache"] for _ in range(2)] == ["miss", "hit"]
    order(client, 2)
    assert client.get("/products").json() == {"coal": 98}


def test_the_dashboard_needs_the_token(client):
    assert client.get("/stoker/api/queues").status_code == 401
    assert client.get("/stoker/", headers=STAFF).status_code == 200


def test_requests_are_counted_by_route(client):
    client.get("/orders/7")
    assert 'route="/orders/{order_id}"' in client.get("/metrics").text
    assert client.get("/health").status_code == 200
