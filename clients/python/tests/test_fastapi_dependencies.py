"""A session that is behind other dependencies, in a module whose annotations are strings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel
from services.sqlalchemy_routes import URL, Work
from sqlalchemy import NullPool, create_engine
from sqlalchemy.orm import Session
from support import is_replay

from idempotency_pg.fastapi import IdempotentRoute, idempotent

if TYPE_CHECKING:
    from typing import Any as Payments

engine = create_engine(URL, poolclass=NullPool)
guard = idempotent(scope=lambda request: "s")
app = FastAPI()
app.router.route_class = IdempotentRoute


def get_session():
    with Session(engine) as session:
        yield session


class Order(BaseModel):
    mark: str
    fail: bool = False


@dataclass
class Repository:
    session: Annotated[Session, Depends(get_session)]


class Service:
    def __init__(self, repository: Annotated[Repository, Depends()]):
        self._session = repository.session

    def pay(self, order):
        self._session.add(Work(mark=order.mark))
        self._session.commit()
        if order.fail:
            raise RuntimeError
        return order


def untyped_service(session=Depends(get_session)) -> Payments:  # noqa: B008
    return Service(Repository(session))


@app.post("/direct")
@guard
def direct(order: Order, session: Annotated[Session, Depends(get_session)]) -> Order:
    return Service(Repository(session)).pay(order)


@app.post("/classes")
@guard
def classes(order: Order, service: Annotated[Service, Depends()]) -> Order:
    return service.pay(order)


@app.post("/untyped")
@guard
def untyped(order: Order, service=Depends(untyped_service)) -> Order:  # noqa: B008
    return service.pay(order)


# The oldest FastAPI cannot read such annotations in a class, with or without the guard.
@pytest.mark.parametrize(
    "path", [pytest.param("/direct", marks=pytest.mark.oldest), "/classes", "/untyped"]
)
def test_the_work_commits_with_the_key(key, rows, path):
    client = TestClient(app, headers={"Idempotency-Key": key}, raise_server_exceptions=False)
    assert (client.post(path, json={"mark": key, "fail": True}).status_code, rows()) == (500, 0)
    first, retry = (client.post(path, json={"mark": key}) for _ in range(2))
    assert (first.json(), is_replay(retry), rows()) == ({"mark": key, "fail": False}, True, 1)
