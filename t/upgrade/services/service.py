"""A program written against release 0.3.0 of the Python package. Later ones run it unchanged."""

import sys
from datetime import timedelta
from typing import Annotated

import psycopg
import uvicorn
from fastapi import Depends, FastAPI
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from idempotency_pg import install, leased, once
from idempotency_pg.fastapi import IdempotentRoute, idempotent

URL = "postgresql+psycopg://"
PAY = "INSERT INTO payments (key) VALUES (%s)"
engine = create_engine(URL)
app = FastAPI()
app.router.route_class = IdempotentRoute


def get_session():
    with Session(engine) as session:
        yield session


def alice() -> str:
    return "alice"


@app.post("/orders", status_code=201)
@idempotent(scope=alice)
def order(body: dict, session: Annotated[Session, Depends(get_session)]):
    insert = text("INSERT INTO payments (key) VALUES (:key) RETURNING id")
    return {"id": session.scalar(insert, body)}


@app.post("/once/{key}")
def run_once(key: str):
    with psycopg.connect(autocommit=True) as db, once(db, key, scope="python") as attempt:
        if attempt.is_new:
            db.execute(PAY, [key])


@app.post("/leased/{key}")
def run_leased(key: str, fail: str | None = None):
    """With ?fail it stops after its checkpoint."""
    with (
        psycopg.connect(autocommit=True) as db,
        leased(db, key, scope="python", lease=timedelta(hours=1)) as lease,
    ):
        if lease.is_new:
            if lease.checkpoint is None:
                lease.save({"failed": fail is not None})
            if fail is not None:
                raise RuntimeError("told to fail")
            with db.transaction():
                db.execute(PAY, [key])
                lease.finish(lease.checkpoint)
    return lease.result


@app.post("/install")
def run_install():
    install(URL)


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
