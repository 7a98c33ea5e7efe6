"""The payment as a FastAPI route, plain, under our middleware, or under our decorator."""

import os
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, FastAPI
from pydantic import BaseModel
from sqlalchemy import BigInteger
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from idempotency_pg.fastapi import IdempotencyMiddleware, IdempotentRoute, idempotent

engine = create_async_engine(
    "postgresql+psycopg://", pool_size=int(os.environ["BENCH_CONNECTIONS"])
)
new_session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"

    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    account: Mapped[int]
    amount: Mapped[int] = mapped_column(BigInteger)


class Order(BaseModel):
    account: int
    amount: int


class Receipt(BaseModel):
    payment_id: int
    status: str = "completed"


async def get_session() -> AsyncIterator[AsyncSession]:
    async with new_session() as session:
        yield session


async def pay(order: Order, session: Annotated[AsyncSession, Depends(get_session)]) -> Receipt:
    payment = Payment(account=order.account, amount=order.amount)
    session.add(payment)
    await session.commit()
    return Receipt(payment_id=payment.id)


app = FastAPI()
if os.environ["BENCH_CONTENDER"] == "middleware":
    app.add_middleware(IdempotencyMiddleware, engine=engine, scope=lambda _: "shop")
if os.environ["BENCH_CONTENDER"] == "guard":
    app.router.route_class = IdempotentRoute
    app.post("/payments", status_code=201)(idempotent(scope=lambda _: "shop")(pay))
else:
    app.post("/payments", status_code=201)(pay)
