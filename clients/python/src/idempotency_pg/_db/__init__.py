"""The one interface to a database, in `database`, with psycopg, Django and SQLAlchemy behind it.

Django and SQLAlchemy report each statement and commit to `hook`, together with its connection as a
`link`. The hook passes them to the middleware's spender, or to a guard's `watch`, which refuses
what would separate the work from its key.
"""
