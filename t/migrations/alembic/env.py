"""Alembic's environment. The variables PGHOST, PGUSER and PGDATABASE name the database."""

from alembic import context
from sqlalchemy import create_engine

URL = "postgresql+psycopg://"

if context.is_offline_mode():
    # As in Flask-Migrate's template, which keeps the driver's placeholders and so doubles each %.
    context.configure(url=URL, literal_binds=True)
    with context.begin_transaction():
        context.run_migrations()
else:
    with create_engine(URL).connect() as connection:
        context.configure(connection=connection)
        with context.begin_transaction():
            context.run_migrations()
