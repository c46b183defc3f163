"""What it costs to check and encode a task's argument, and to decode it, for values of many shapes.

    python -m benchmarks.codec

Checking decodes the value again and compares it. "Bare" is the encoding alone. Each figure is the best of its tries.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import partial, reduce
from time import perf_counter
from typing import Any

from pydantic import BaseModel

from stoker.codec import Signature
from stoker.codec.values import encode_json

NOW = datetime.now(UTC)
SIZES = (100, 10_000, 900_000)


@dataclass
class Line:
    id: int
    price: Decimal
    at: datetime
    tags: list[str]


@dataclass
class LooseLine:
    id: int
    at: datetime
    details: dict[str, Any]


class Model(BaseModel):
    id: int
    price: Decimal
    at: datetime
    tags: list[str]


class LooseModel(BaseModel):
    id: int
    at: datetime
    details: dict[str, Any]


def details(number: int) -> dict[str, Any]:
    return {"name": f"product {number}", "price": 9.99, "sizes": [1, 2, 3]}


def each(make: Callable[[int], object]) -> Callable[[int], object]:
    return lambda size: [make(number) for number in range(size // len(encode_json(make(1000)) + b",") or 1)]


SHAPES: dict[str, tuple[Any, Callable[[int], object]]] = {
    "text": (str, lambda size: "x" * size),
    "text under Any": (Any, lambda size: {"text": "x" * size}),
    "rows under Any": (Any, each(details)),
    "90 levels under Any": (Any, each(lambda number: reduce(lambda inner, _: {"k": inner}, range(90), number))),
    "ints": (list[int], each(int)),
    "datetimes": (list[datetime], each(lambda number: NOW)),
    "times": (list[time], each(lambda number: NOW.time())),
    "dataclasses": (list[Line], each(lambda number: Line(number, Decimal("9.99"), NOW, ["a", "b"]))),
    "dataclasses with Any": (list[LooseLine], each(lambda number: LooseLine(number, NOW, details(number)))),
    "models": (list[Model], each(lambda number: Model(id=number, price=Decimal("9.99"), at=NOW, tags=["a", "b"]))),
    "models with Any": (list[LooseModel], each(lambda number: LooseModel(id=number, at=NOW, details=details(number)))),
}


def microseconds(call: Callable[[], object]) -> float:
    times, until = [], perf_counter() + 0.02
    while len(times) < 2 or perf_counter() < until:
        began = perf_counter()
        call()
        times.append(perf_counter() - began)
    return min(times) * 1e6


def main() -> None:
    print(f"Microseconds\n{'shape':<22}{'bytes':>10}{'check':>12}{'bare':>12}{'decode':>12}")
    for shape, (annotation, make) in SHAPES.items():

        def task(value: Any) -> None: ...

        task.__annotations__ = {"value": annotation}
        signature = Signature(shape, task, {})
        for value in map(make, SIZES):
            raw = signature.encode((value,), {})
            encode, decode = partial(signature.encode, (value,), {}), partial(signature.call, task, raw)
            figures = [f"{microseconds(call):>12,.1f}" for call in (encode, partial(encode_json, value), decode)]
            print(f"{shape:<22}{len(raw):>10,}{''.join(figures)}")


if __name__ == "__main__":
    main()
