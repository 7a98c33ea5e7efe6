"""The one interface to a database, with psycopg, Django and SQLAlchemy behind it."""
