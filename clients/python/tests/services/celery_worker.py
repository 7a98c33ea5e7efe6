"""Tasks whose process dies by SIGKILL at each of their points, once at each."""

import asyncio
import os
import signal
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from celery import Celery
from either import Work
from sqlalchemy import NullPool, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from idempotency_pg import InProgress, current_lease
from idempotency_pg.sqlalchemy import leased, once

FOLDER = Path(os.environ["CELERY_FOLDER"])
LEASE = timedelta(seconds=1)

app = Celery(broker=f"sqla+sqlite:///{FOLDER}/broker")
app.conf.update(
    worker_enable_remote_control=False,
    worker_lost_wait=0.1,
    worker_prefetch_multiplier=0,
)
RETRY = {"autoretry_for": [InProgress], "default_retry_delay": 0.2, "max_retries": None}


def die_once(mark, point):
    with suppress(FileExistsError):
        (FOLDER / f"{mark} died {point}").touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)


def charge(mark, key):
    (FOLDER / f"{mark} charged {key}").touch()
    die_once(mark, "in the call")
    return key


def session_on(driver):
    return Session(create_engine(f"postgresql+{driver}://", poolclass=NullPool))


@app.task(name="record", **RETRY)
def record(mark):
    with session_on("psycopg2") as session, once(session, mark, scope="s"):
        session.add(Work(mark=mark))
        die_once(mark, "before the flush")
        session.commit()
        die_once(mark, "after its commit")
    die_once(mark, "before the acknowledgement")
    (FOLDER / f"{mark} done").touch()


@app.task(name="pay", **RETRY)
def pay(mark):
    with session_on("psycopg") as session, leased(session, mark, scope="s", lease=LEASE) as lease:
        if lease.is_new:
            lease.step("charge", lambda key: charge(mark, key))
            session.add(Work(mark=mark))
            session.commit()
            die_once(mark, "after its commit")
    die_once(mark, "before the acknowledgement")
    (FOLDER / f"{mark} done").touch()


@app.task(name="pay_async", **RETRY)
def pay_async(mark):
    session = AsyncSession(create_async_engine("postgresql+asyncpg://", poolclass=NullPool))

    @leased(session, mark, scope="s", lease=LEASE)
    async def work():
        await current_lease().step("charge", lambda key: charge(mark, key))
        session.add(Work(mark=mark))
        await session.commit()
        die_once(mark, "after its commit")

    asyncio.run(work())
    die_once(mark, "before the acknowledgement")
    (FOLDER / f"{mark} done").touch()
