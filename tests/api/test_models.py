"""Pydantic models as arguments and results."""

import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, NewType
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import BaseModel, Field, PrivateAttr, RootModel, SecretStr, computed_field, field_validator

from stoker import ConfigError, InvalidArguments

from .tools import typed_task


class Level(enum.IntEnum):
    HIGH = 1


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    total: Decimal = Decimal("0.10")
    at: datetime | None = None
    weight: float | None = None

    @computed_field
    def is_free(self) -> bool:
        return not self.total


class GiftOrder(Order):
    note: str


class Basket(BaseModel):
    orders: list[Order]


class Aliased(BaseModel, serialize_by_alias=True):
    order_id: int = Field(alias="orderId")
    day: date = Field(validation_alias="in", serialization_alias="out")


class Strict(BaseModel, strict=True, frozen=True):
    day: date
    pair: tuple[int, Level]


class Open(BaseModel, extra="allow"):
    pass


class Loose(BaseModel):
    anything: Any


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    kept_back: int = Field(0, exclude=True)
    _private: int = PrivateAttr(0)


class Growing(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def grow(cls, text):
        return text + "!"


class Entity(BaseModel):
    id: int

    def __eq__(self, other):
        return self.id == other.id


class Customer(Entity):
    email: str


def with_private():
    model = Hidden()
    model._private = 1
    return model


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, Order(at=datetime(2027, 1, 1, tzinfo=UTC))),
        (Order | None, None),
        (dict[str, list[Order]], {"a": [Order()]}),
        (Basket, Basket(orders=[Order()])),
        (Aliased, Aliased(**{"orderId": 1, "in": date.min})),
        (Strict, Strict(day=date.min, pair=(1, Level.HIGH))),
        (RootModel[list[date]], RootModel[list[date]]([date.min])),
        (Open, Open(more=[2**70])),
        (Loose, Loose(anything={"a": [1.0]})),
        (Hidden, Hidden()),
    ],
)
def test_a_model_arrives_equal(local, annotation, value):
    assert typed_task(local, annotation).apply(value).result() == value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, GiftOrder(note="lost")),
        (Basket, Basket(orders=[GiftOrder(note="lost")])),
        (Order, {"total": "1"}),
        (Order, Order(weight=float("nan"))),
        (Order, Order.model_construct(total="much")),
        (Entity, Customer(id=1, email="lost")),
        (list[Loose], [Loose(anything={"a": [Level.HIGH]})]),
        (Any, Order()),
        (Loose, Loose(anything=date.min)),
        (Loose, Loose(anything=Level.HIGH)),
        (Open, Open(more=Level.HIGH)),
        (Hidden, Hidden(kept_back=1)),
        (Hidden, with_private()),
        (Growing, Growing(text="a")),
    ],
)
def test_a_model_that_would_change_is_refused(local, annotation, value):
    with pytest.raises(InvalidArguments, match="carry: argument 'value'"):
        typed_task(local, annotation).enqueue(value)


def test_a_secret_is_refused_without_being_shown(local):
    with pytest.raises(InvalidArguments, match="holds a secret") as caught:
        typed_task(local, Login).enqueue(Login(password="hunter2"))
    assert "hunter2" not in str(caught.value)


def test_a_models_time_in_the_repeated_hour_keeps_its_offset(local):
    at = datetime(2027, 11, 7, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1)
    assert typed_task(local, Order).apply(Order(at=at)).result().at.isoformat() == "2027-11-07T01:30:00-05:00"


def test_by_name_a_model_may_come_with_its_aliases(local):
    typed_task(local, Aliased)
    job = local.enqueue("carry", {"value": {"orderId": 7, "in": "2027-01-31"}})
    assert job.arguments["value"].order_id == 7
    assert local.jobs.query(arguments={"value": {"order_id": 7}}) == [job]


def test_an_old_pydantic_is_refused_at_decoration(local, monkeypatch):
    monkeypatch.setattr(pydantic, "VERSION", "2.10.6")
    with pytest.raises(ConfigError, match=r"pydantic 2\.11"):
        typed_task(local, Order)


@pytest.mark.parametrize("annotation", [Order | Basket, list[Order | Basket], Order | int], ids=str)
def test_a_union_of_models_is_told_how_to_travel(local, annotation):
    with pytest.raises(ConfigError, match="make the union a field of one pydantic model"):
        typed_task(local, annotation)


@dataclass
class Stock:
    count: pydantic.PositiveInt


class Shelf(BaseModel):
    count: pydantic.PositiveInt


@pytest.mark.parametrize(
    "annotation",
    [
        pydantic.PositiveInt,
        pydantic.PositiveInt | None,
        dict[str, list[pydantic.conint(lt=5)]],
        Annotated[str, Field(max_length=3)],
        Annotated[str, pydantic.AfterValidator(str.strip)],
        NewType("Count", pydantic.PositiveInt),
        list[Stock],
    ],
)
def test_a_constraint_that_nothing_would_check_is_refused_at_decoration(local, annotation):
    with pytest.raises(ConfigError, match=r"argument 'value' has the constraint .* msgspec\.Meta"):
        typed_task(local, annotation)


def test_a_constraint_inside_a_model_is_checked_and_a_description_is_no_constraint(local):
    typed_task(local, Annotated[Shelf, Field(description="where it goes")])
    assert local.enqueue("carry", {"value": {"count": 1}}).arguments == {"value": Shelf(count=1)}
    with pytest.raises(InvalidArguments):
        local.enqueue("carry", {"value": {"count": 0}})
