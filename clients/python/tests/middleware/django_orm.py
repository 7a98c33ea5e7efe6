"""The steps of a script on Django's ORM."""

import asyncio
from io import StringIO

from asgiref.sync import sync_to_async
from django.db import connection, models, transaction

from .script import Tasks, Threads, run_now

COPY = "COPY work (mark) FROM STDIN"


class Work(models.Model):
    mark = models.TextField()

    class Meta:
        app_label, db_table, managed = "middleware", "work", False


class Orm:
    waits = Threads()

    def __init__(self, is_held=False):
        self._is_held = is_held

    async def write(self, mark):
        Work.objects.create(mark=mark)

    async def sql(self, text):
        with connection.cursor() as cursor:
            cursor.execute(text)
            return cursor.description and cursor.fetchone()

    async def copy(self, mark):
        with connection.cursor() as cursor:
            if hasattr(cursor, "copy_expert"):
                cursor.copy_expert(COPY, StringIO(mark))
            else:
                with cursor.copy(COPY) as copy:
                    copy.write_row([mark])

    async def transaction(self, body, level=None):
        with transaction.atomic():
            if level:
                await self.sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
            await self.session(body)

    async def session(self, body):
        await body(Orm(is_held=True))

    async def rest(self):
        if not self._is_held:
            connection.close()

    async def beside(self, body):
        try:
            await body(self)
        finally:
            connection.close()


def _in_thread(name):
    async def step(self, *args):
        return await sync_to_async(run_now)(getattr(Orm(), name)(*args))

    return step


class AsyncOrm:
    """Django has no asynchronous cursors or transactions, so those go to the request's thread."""

    waits = Tasks()

    async def write(self, mark):
        await Work.objects.acreate(mark=mark)

    sql, copy, transaction, session, rest = map(
        _in_thread, ["sql", "copy", "transaction", "session", "rest"]
    )

    async def beside(self, body):
        await asyncio.wrap_future(Orm.waits.start(Orm().beside(body)))
