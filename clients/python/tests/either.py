"""What lets one test serve a synchronous session and an asynchronous one."""

from contextlib import asynccontextmanager
from inspect import isawaitable

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Work(Base):
    __tablename__ = "work"
    id: Mapped[int] = mapped_column(primary_key=True)
    mark: Mapped[str]


async def done(result):
    return await result if isawaitable(result) else result


@asynccontextmanager
async def entered(block):
    # A job's block has both forms, and takes only that of its connection.
    if getattr(block, "_is_async", hasattr(block, "__aenter__")):
        async with block as value:
            yield value
    else:
        with block as value:
            yield value
