"""`stoker demo --serve`: the shop stays open, with the dashboard in front of it."""

import itertools
import math
import random
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from stoker import StoreUnavailable
from stoker.demo import shop, show
from stoker.observe import history
from stoker.stores.clock import SECOND
from stoker.stores.rows import Step, Write
from stoker.threads import start_thread
from stoker.web.access import Access
from stoker.web.addresses import LOOPBACK
from stoker.web.dispatch import Server
from stoker.web.serving import Place, serve

_ORDERS_PER_SECOND = 2.0
_RUSH_EVERY, _RUSH = 45, 30  # orders


def run(folder: Path, port: int) -> None:
    app, place = shop.app, Place.of("127.0.0.1", port)
    with place.listen() as listener:
        show.clear_the_shop()
        _open_the_shop()
        url, closing = place._replace(port=listener.getsockname()[1]).url, threading.Event()
        banner = (
            "Stoker demo: the shop is open, and orders keep arriving. The charts begin with a made-up day.\n"
            f"Order 1021 has a bad address. Find it, read why it failed, and retry it.\nReady: {url} (Ctrl-C stops it)"
        )
        with show.running_worker(folder / "worker.log"):
            customers = start_thread("customers", _keep_ordering, closing)
            try:
                serve(Server(app, Access(allow=LOOPBACK)), listener, lambda: print(banner, flush=True), (), False)
            finally:
                closing.set()
                customers.join()


def _open_the_shop() -> None:
    app, report, prices = shop.app, "hourly-sales-report", "supplier-prices"
    _make_up_a_past()
    app.schedules.create(report, shop.report_on_sales, cron="0 * * * *", run_on_start=True)
    supplier = {"supplier": "Bean Brothers", "api_token": "not-a-real-token"}
    app.schedules.create(prices, shop.fetch_prices, every=20, arguments=supplier, run_on_start=True)
    app.queue("courier").set_limits(rate="3/s")  # so that a rush leaves a backlog to look at
    _place(shop.todays_orders()[:30])


def _place(orders: list[shop.Order]) -> None:
    placing = [shop.place_order.prepare(order) for order in orders]
    packing = [shop.pack_parcel.using(after=job).prepare(order.id) for job, order in zip(placing, orders, strict=True)]
    shop.app.enqueue_many(packing)


def _keep_ordering(closing: threading.Event) -> None:
    dice, usual = random.Random(), shop.todays_orders()
    numbers = itertools.count(usual[-1].id + 1)
    for turn in itertools.count(1):
        if closing.wait(dice.expovariate(_ORDERS_PER_SECOND) + 0.25):
            return
        orders = dice.choices(usual, k=_RUSH if turn % _RUSH_EVERY == 0 else 1)
        fresh = [replace(order, id=next(numbers), placed_at=datetime.now(UTC)) for order in orders]
        with suppress(StoreUnavailable):  # the dashboard tells of that
            _place(fresh)


def _make_up_a_past() -> None:
    store, dice = shop.app.store, random.Random(7)
    now, counts = store.clock.now() // SECOND, Counter[tuple[int, str, str]]()
    for ago in range(1, 24 * 60):
        tide = 1 + 0.12 * math.sin(ago / 7) - 0.5 * math.sin(ago / 24 / 60 * math.pi) ** 2
        orders, second = round(130 * tide * dice.uniform(0.9, 1.1)), now - 60 * ago
        is_mail_down = 19 <= ago <= 23
        for queue in shop.app.declared_queues:
            jobs = orders * (2 if queue == "stock" else 1)
            counts[second, queue, "completed"] = jobs // (4 if is_mail_down and queue == "mail" else 1)
        counts[second, "mail", "retrying"] = round(orders * dice.uniform(0.15, 0.3) * (3 if is_mail_down else 1))
        counts[second, "mail", "failed"] = dice.randint(0, 4) * (6 if is_mail_down else 1)
    store.change([Step(writes=[Write(key, None) for key in store.scan(history.HISTORY)])])
    history.add(store, counts)
