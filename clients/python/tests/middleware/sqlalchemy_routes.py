"""What only SQLAlchemy has. Each function is listed with the rows that it writes.

It takes a mark, the request's session, and a second engine for the same database.
"""

from contextlib import suppress

from sqlalchemy import event, insert, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from .sqlalchemy_orm import Work

INSERT = text("INSERT INTO work (mark) VALUES (:mark)")


def find(session, mark):
    return session.scalar(select(Work).filter_by(mark=mark))


def is_committed(mark, second):
    with Session(second) as session:
        return find(session, mark) is not None


def unit_of_work(mark, session, second):
    session.add(Work(mark=mark))
    session.commit()
    session.add(Work(mark=f"{mark}-undone"))
    session.flush()
    session.rollback()
    session.close()
    return is_committed(mark, second)


def never_committed(mark, session, second):
    session.add(Work(mark=mark))
    session.flush()


def get_or_create(mark, session, second):
    """The row appears after the look for it, so the insert fails and the second look finds it."""
    try:
        session.execute(text("INSERT INTO taken VALUES (1)"))
        session.commit()
    except IntegrityError:
        session.rollback()
    found = session.scalar(text("SELECT id FROM taken"))
    if not find(session, mark):
        session.add(Work(mark=mark))
    session.commit()
    return found, find(session, mark).mark


def on_commit(mark, session, second):
    seen = []
    event.listen(session, "before_commit", lambda _: session.add(Work(mark=mark)))
    event.listen(session, "after_commit", lambda _: seen.append(is_committed(mark, second)))
    session.commit()
    return seen


def caught_foreign_key(mark, session, second):
    session.add(Work(mark=f"{mark}-undone"))
    session.execute(text("INSERT INTO suite.child VALUES (2)"))
    try:
        session.commit()
    except IntegrityError as error:
        session.rollback()
        session.add(Work(mark=mark))
        session.commit()
        return str(error)


def second_engine_beside_a_rollback(mark, session, second):
    session.execute(INSERT, {"mark": f"{mark}-undone"})
    with second.begin() as connection:
        connection.execute(INSERT, {"mark": mark})
    session.rollback()


def session_on_two_engines(mark, session, second):
    session.execute(INSERT, {"mark": mark})
    session.execute(INSERT, {"mark": f"{mark}-second"}, bind_arguments={"bind": second})
    session.commit()


def executemany_in_autocommit(mark, session, second):
    with second.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(INSERT, [{"mark": mark}, {"mark": mark}])


def returning_in_autocommit(mark, session, second):
    with second.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        with suppress(IntegrityError):
            connection.execute(text("INSERT INTO taken VALUES (1)"))
        rows = [{"mark": mark}, {"mark": mark}]
        return connection.scalars(insert(Work).returning(Work.mark), rows).all()


ROUTES = {
    unit_of_work: [""],
    never_committed: [],
    get_or_create: [""],
    on_commit: [""],
    caught_foreign_key: [""],
    second_engine_beside_a_rollback: [""],
    session_on_two_engines: ["", "-second"],
    executemany_in_autocommit: ["", ""],
    returning_in_autocommit: ["", ""],
}
FUNCTIONS = {function.__name__: function for function in ROUTES}
ROWS = {function.__name__: rows for function, rows in ROUTES.items()}
