"""A shop on FastAPI. Run it in this folder with `uvicorn shop:site`."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy import URL, ForeignKey, select, update
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import stoker
from stoker.cache.asgi import CacheMiddleware
from stoker.observe.asgi import HealthApp, MetricsMiddleware

DATABASE = os.environ.get("SHOP_DATABASE", "shop.db")
TOKEN = os.environ.get("SHOP_TOKEN") or secrets.token_urlsafe()

# One file holds the orders and the jobs, so one transaction can write both.
app = stoker.App(stoker.url("sqlite", database=DATABASE))
engine = create_async_engine(URL.create("sqlite+aiosqlite", database=DATABASE))
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"

    name: Mapped[str] = mapped_column(primary_key=True)
    stock: Mapped[int]


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    product: Mapped[str] = mapped_column(ForeignKey("products.name"))
    quantity: Mapped[int]
    status: Mapped[str] = mapped_column(default="placed")


@app.task(attempts=5)
async def ship(order_id: int) -> None:
    async with sessions.begin() as session:
        await session.execute(update(Order).where(Order.id == order_id).values(status="shipped"))


@asynccontextmanager
async def lifespan(site: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with sessions.begin() as session:
        if await session.get(Product, "coal") is None:
            session.add(Product(name="coal", stock=100))
    if not os.environ.get("SHOP_TOKEN"):
        print(f"The token for /stoker/ is {TOKEN}", flush=True)
    async with app.worker():  # on this loop, so tasks can share the engine
        yield
    await engine.dispose()
    await app.aclose()


site = FastAPI(lifespan=lifespan)
site.mount("/stoker", app.asgi(token=TOKEN))
# The last one added is the outermost, so the metrics count cache hits too.
site.add_middleware(CacheMiddleware, cache=app.cache, routes={"/products": 60})
site.add_middleware(HealthApp, stoker=app)
site.add_middleware(MetricsMiddleware, metrics=app.metrics)


async def open_session() -> AsyncIterator[AsyncSession]:
    async with sessions() as session:
        yield session


Session = Annotated[AsyncSession, Depends(open_session)]


class NewOrder(BaseModel):
    product: str
    quantity: int = Field(gt=0, le=1_000_000)


@site.get("/products")
async def list_products(session: Session) -> dict[str, int]:
    return {product.name: product.stock for product in await session.scalars(select(Product))}


@site.post("/orders", status_code=201)
async def place_order(wanted: NewOrder, session: Session) -> dict[str, Any]:
    async with session.begin():
        session.add(order := Order(product=wanted.product, quantity=wanted.quantity))
        await session.flush()
        job = await ship.using(connection=session).aenqueue(order.id)
        take = update(Product).where(Product.name == wanted.product, Product.stock >= wanted.quantity)
        if await session.scalar(take.values(stock=Product.stock - wanted.quantity).returning(Product.name)) is None:
            raise HTTPException(409, "Not in stock.")  # which takes back the order and its job
    await app.cache.ainvalidate("http:/products?*")
    return {"id": order.id, "job": job.id}


@site.get("/orders/{order_id}")
async def show_order(order_id: int, session: Session) -> dict[str, Any]:
    if (order := await session.get(Order, order_id)) is None:
        raise HTTPException(404, "There is no such order.")
    return {"id": order.id, "status": order.status}
