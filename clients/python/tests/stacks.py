"""FastAPI and SQLAlchemy on any driver, for a view that is written once and without `await`."""

from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from services.sqlalchemy_routes import Taken
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from sqlalchemy.util import greenlet_spawn

from idempotency_pg.fastapi import IdempotentRoute, idempotent


class Stack:
    """Serves a function of a plain Session, behind a dependency that has already queried."""

    def __init__(self, driver, key, cleanup):
        self.driver, self.is_async, self.cleanup = driver, "async" in driver, cleanup
        self.app = FastAPI()
        self.app.router.route_class = IdempotentRoute
        self.client = cleanup.enter_context(TestClient(self.app, headers={"Idempotency-Key": key}))

    def run(self, function):
        return self.client.portal.call(greenlet_spawn, function)

    def engine(self, **options):
        create = create_async_engine if self.is_async else create_engine
        engine = create(f"postgresql+{self.driver}://", **options)
        engine = engine.sync_engine if self.is_async else engine

        @self.cleanup.callback
        def dispose():
            in_use = engine.pool.checkedout()
            self.run(engine.dispose)
            assert in_use == 0

        return engine

    def serve(self, handler, session=None, authenticate=None, **options):
        engine = self.engine()
        make = session or (lambda: Session(engine))
        authenticate = authenticate or (lambda session: session.get(Taken, 1))

        def get_session():
            with make() as session:
                authenticate(session)
                yield session

        async def get_async_session():
            async with AsyncSession(sync_session_class=lambda **_: make()) as session:
                await session.run_sync(authenticate)
                yield session

        def view(session=Depends(get_session)):  # noqa: B008
            return handler(session)

        async def async_view(session=Depends(get_async_session)):  # noqa: B008
            return await session.run_sync(handler)

        guard = idempotent(scope=lambda request: "s", **options)
        self.app.post("/")(guard(async_view if self.is_async else view))
        return lambda **kwargs: self.client.post("/", **kwargs)
