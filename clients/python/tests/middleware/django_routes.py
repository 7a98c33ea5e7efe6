"""What only Django has. Each function takes a mark, and is listed with the rows that it writes."""

from contextlib import suppress

from django.db import IntegrityError, connection, models, transaction

from .django_orm import Work


class Child(models.Model):
    """Any parent but 1 fails at the commit."""

    parent = models.IntegerField(primary_key=True)

    class Meta:
        app_label, db_table, managed = "middleware", '"suite"."child"', False


def write(mark, using="default"):
    Work.objects.using(using).create(mark=mark)


def is_committed(mark):
    return Work.objects.using("second").filter(mark=mark).exists()


def get_or_create(mark):
    return [Work.objects.get_or_create(mark=mark)[1] for _ in range(2)]


def update_or_create(mark):
    return Work.objects.update_or_create(mark=f"{mark}-absent", defaults={"mark": mark})[1]


def counts_of_rows(mark):
    """A lone statement's result must be whole, although the spend comes in the same round trip."""
    missed = Work.objects.filter(mark=mark).update(mark="")
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO work (mark) VALUES (%s), (%s) RETURNING mark", [mark, mark])
        return missed, cursor.rowcount, cursor.description[0][0], cursor.fetchall()


def bulk_create(mark):
    created = Work.objects.bulk_create([Work(mark=mark), Work(mark=mark)], batch_size=1)
    return [work.id is not None for work in created]


def executemany(mark):
    with connection.cursor() as cursor:
        cursor.executemany("INSERT INTO work (mark) VALUES (%s)", [[mark], [mark]])


def callproc(mark):
    with connection.cursor() as cursor:
        cursor.callproc("write_mark", [mark])
        return cursor.fetchone()


def iterator(mark):
    for _ in Work.objects.filter(mark=mark).iterator():
        raise AssertionError("The request has run before.")
    write(mark)


def durable(mark):
    with transaction.atomic(durable=True):
        write(mark)
    return is_committed(mark)


def on_commit(mark):
    seen = []
    with suppress(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: write(f"{mark}-undone"))
        raise ZeroDivisionError
    with transaction.atomic():
        write(mark)
        transaction.on_commit(lambda: seen.append(is_committed(mark)))
        transaction.on_commit(lambda: write(f"{mark}-hook"))
    return seen


def only_on_commit(mark):
    with transaction.atomic():
        transaction.on_commit(lambda: write(f"{mark}-hook"))


def caught_foreign_key(mark):
    try:
        with transaction.atomic():
            write(f"{mark}-undone")
            transaction.on_commit(lambda: write(f"{mark}-hook"))
            Child.objects.create(parent=2)
    except IntegrityError as error:
        write(mark)
        return str(error)


def manual_commit(mark):
    transaction.set_autocommit(False)
    write(mark)
    transaction.commit()
    write(f"{mark}-undone")
    transaction.rollback()
    transaction.set_autocommit(True)


def second_alias(mark):
    write(mark, "second")


def second_alias_beside_a_rollback(mark):
    with transaction.atomic():
        write(f"{mark}-undone")
        with transaction.atomic("second"):
            write(mark, "second")
        transaction.set_rollback(True)


def atomic_request(mark):
    write(mark)
    transaction.on_commit(lambda: write(f"{mark}-hook"))
    with suppress(ZeroDivisionError), transaction.atomic():
        write(f"{mark}-undone")
        raise ZeroDivisionError
    return is_committed(mark)


def atomic_request_that_rolls_back(mark):
    """As REST framework does for an error's response."""
    write(mark)
    transaction.set_rollback(True)


def atomic_request_with_a_second_alias(mark):
    write(mark)
    write(f"{mark}-second", "second")
    return is_committed(mark), is_committed(f"{mark}-second")


AUTOCOMMIT = {
    get_or_create: [""],
    update_or_create: [""],
    counts_of_rows: ["", ""],
    bulk_create: ["", ""],
    executemany: ["", ""],
    callproc: [""],
    iterator: [""],
    durable: [""],
    on_commit: ["", "-hook"],
    only_on_commit: ["-hook"],
    caught_foreign_key: [""],
    manual_commit: [""],
    second_alias: [""],
    second_alias_beside_a_rollback: [""],
}
ATOMIC_REQUESTS = {
    atomic_request: ["", "-hook"],
    atomic_request_that_rolls_back: [],
    atomic_request_with_a_second_alias: ["", "-second"],
}
