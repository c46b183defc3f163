"""A small shop. Each order fans out to the stock, courier, mail and analytics queues.

stoker demo                            # all of it, with live progress
stoker demo --serve                    # or open all day, behind the dashboard
stoker worker stoker.demo.shop:app     # or by hand: a worker in one terminal,
python -m stoker.demo.shop             # and some orders from another
"""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from stoker import App, Backoff, Fatal, Job, Prepared, current_job

app = App()  # $STOKER_URL, or the file stoker.db

orders = app.queue("orders")
stock = app.queue("stock")
courier = app.queue("courier", rate="20/s")  # all that our partner allows, however many workers we run
mail = app.queue("mail", attempts=5, backoff=Backoff.exponential(0.5))
analytics = app.queue("analytics")


# Arguments and results arrive as their annotated types.


@dataclass
class Item:
    product: str
    quantity: int
    price: Decimal


@dataclass
class Order:
    id: int
    email: str
    items: list[Item]
    placed_at: datetime

    @property
    def total(self) -> Decimal:
        return sum((item.price * item.quantity for item in self.items), Decimal(0))


@dataclass
class Sales:
    revenue: Decimal
    units: dict[str, int]


@dataclass
class Report:
    revenue: Decimal
    best_seller: str


# The tasks. Each sleep stands for a call to another system.


@orders.task
def place_order(order: Order) -> None:
    time.sleep(0.05)
    reserving = reserve_stock.using(priority=10).prepare(order.id, order.items)
    # One write, so the four are stored together or not at all.
    follow_ups: list[Prepared[object]] = [
        book_pickup.using(after=reserving).prepare(order.id),
        send_receipt.prepare(order),
        record_sale.prepare(order.id, order.total, order.placed_at),
    ]
    app.enqueue_many(follow_ups)


@stock.task
def reserve_stock(order_id: int, items: list[Item]) -> int:
    time.sleep(0.03 * len(items))
    return sum(item.quantity for item in items)


@courier.task(unique="{order_id}")
async def book_pickup(order_id: int) -> str:
    (units,) = await current_job().ainputs()
    await asyncio.sleep(0.04)
    return f"One parcel of {units} items for order {order_id}"


@mail.task
async def send_receipt(order: Order) -> None:
    server: MailServer = current_job().context["mail_server"]
    try:
        await server.send(order.email, f"Thank you for order {order.id}. You paid ${order.total}.")
    except NoSuchMailbox as error:
        # Any other error is retried with backoff, but no retry will mend this one.
        raise Fatal(f"there is no mailbox {order.email}") from error


@analytics.task
def record_sale(order_id: int, total: Decimal, at: datetime) -> None:
    time.sleep(0.02)


@analytics.task(concurrency=2)
def count_sales(sold: list[Order]) -> Sales:
    units: Counter[str] = Counter()
    for done, order in enumerate(sold, 1):
        time.sleep(0.08)
        for item in order.items:
            units[item.product] += item.quantity
        current_job().report_progress(100 * done / len(sold))
    return Sales(sum((order.total for order in sold), Decimal(0)), dict(units))


@analytics.task
def merge_sales() -> Report:
    parts: list[Sales] = current_job().inputs
    units = sum((Counter(part.units) for part in parts), Counter[str]())
    return Report(sum((part.revenue for part in parts), Decimal(0)), units.most_common(1)[0][0])


def sales_report(sold: list[Order]) -> Job[Report]:
    """Fans out over the orders, five to a job, and merges."""
    parts = [count_sales.prepare(sold[first : first + 5]) for first in range(0, len(sold), 5)]
    return merge_sales.using(after=parts).enqueue()


@analytics.task
def report_on_sales() -> str:
    return sales_report(todays_orders(20)).id


@stock.task
def pack_parcel(order_id: int) -> None:
    for done in range(1, 11):
        time.sleep(0.3)
        current_job().report_progress(10 * done)


@stock.task(attempts=3, backoff=Backoff.fixed(2))
def fetch_prices(supplier: str, api_token: str) -> int:
    time.sleep(1.5)
    if int(time.time() // 30) % 3 == 0:
        raise TimeoutError(f"{supplier} did not answer GET /prices?token={api_token}")
    return 5


@orders.task
def ask_support_to_call(order_id: int) -> str:
    return f"Support will phone the customer of order {order_id}."


@mail.on("failed")
def receipt_failed(job: Job[Any]) -> None:
    ask_support_to_call.enqueue(job.arguments["order"].id)


@app.lifespan
def connections() -> Iterator[dict[str, Any]]:
    """Runs once in each worker process, around all of its jobs."""
    yield {"mail_server": MailServer()}


# The world outside: a flaky mail server, and customers.


class NoSuchMailbox(Exception):
    pass


class MailServer:
    def __init__(self) -> None:
        self._tries: Counter[str] = Counter()

    async def send(self, to: str, text: str) -> None:
        await asyncio.sleep(0.06)
        self._tries[text] += 1
        if not to.endswith("@example.com"):
            raise NoSuchMailbox(to)
        if self._tries[text] <= {"grace@example.com": 1, "linus@example.com": 2}.get(to, 0):
            raise ConnectionError("the mail server is busy")


def todays_orders(count: int = 60) -> list[Order]:
    prices = {"coffee beans": "14.50", "teapot": "32.00", "mug": "8.95", "grinder": "59.90", "filters": "4.25"}
    names = ["ada", "linus", "alan", "edsger", "grace", "barbara", "donald", "margaret", "ken", "radia", "tim", "guido"]
    dice = random.Random(7)
    made = []
    for number in range(count):
        products = dice.sample(list(prices), dice.randint(1, 3))
        items = [Item(product, dice.randint(1, 3), Decimal(prices[product])) for product in products]
        email = "bob@example.invalid" if number == count // 3 else f"{names[number % len(names)]}@example.com"
        made.append(Order(1001 + number, email, items, datetime.now(UTC)))
    return made


if __name__ == "__main__":
    jobs = app.enqueue_many(place_order.prepare(order) for order in todays_orders())
    print(f"Enqueued {len(jobs)} orders in {app.url}")
