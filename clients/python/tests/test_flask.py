"""What is particular to Flask. The shared suite and the tests of sessions cover the rest."""

import gzip
import subprocess
import sys
from io import BytesIO

import pytest
from flask import Flask, abort, g, redirect, request, send_file, stream_with_context
from flask.views import MethodView
from flask_sqlalchemy import SQLAlchemy
from services.sqlalchemy_routes import Taken, Work
from sqlalchemy import text
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from support import is_replay

from idempotency_pg.flask import idempotent

guard = idempotent(scope=lambda: "s")
URL = "postgresql+psycopg2://"


def refusal(response):
    return response.status_code, response.json["type"].removeprefix("urn:idempotency:")


@pytest.fixture
def app():
    app = Flask(__name__)
    app.config.update(TESTING=True, SQLALCHEMY_DATABASE_URI=URL, SQLALCHEMY_BINDS={"more": URL})
    return app


@pytest.fixture
def db(app, django_db_setup):
    db = SQLAlchemy(app)
    yield db
    with app.app_context():
        for engine in db.engines.values():
            assert engine.pool.checkedout() == 0
            engine.dispose()


@pytest.fixture
def post(app, key):
    return lambda headers=None, **kwargs: app.test_client().post(
        "/", headers={"Idempotency-Key": key, **(headers or {})}, **kwargs
    )


@pytest.fixture
def pay(db, key):
    def pay(session=db.session):
        session.add(work := Work(mark=key))
        session.commit()
        return {"id": work.id}, 201

    return pay


@pytest.mark.oldest
@pytest.mark.parametrize("kind", ["Flask-SQLAlchemy", "scoped_session", "function"])
def test_the_work_commits_with_the_key(app, db, post, pay, rows, kind):
    with app.app_context():
        scoped = scoped_session(sessionmaker(db.engine))
    session = {"scoped_session": scoped, "function": lambda: g.db}.get(kind)
    app.before_request(lambda: setattr(g, "db", Session(db.engine)))
    app.teardown_request(lambda _: (g.db.close(), scoped.remove()))

    @app.post("/")
    @idempotent(scope=lambda request: request.headers.get("X-User", "s"), session=session)
    def view():
        response = pay((session or db.session)())
        return abort(503) if "fail" in request.args else response

    assert (post(query_string="fail").status_code, rows()) == (503, 0)
    first, retry = post(), post()
    assert (first.status_code, is_replay(first), rows()) == (201, False, 1)
    assert (retry.status_code, is_replay(retry), retry.json) == (201, True, first.json)
    assert (is_replay(post({"X-User": "another"})), rows()) == (False, 2)


@pytest.mark.oldest
@pytest.mark.parametrize("hook", [lambda: None, lambda: request.form, lambda: request.get_data()])
@pytest.mark.parametrize("upload", [False, True])
def test_a_form_is_compared_whatever_read_it_first(app, db, post, hook, upload):
    hooks = [hook]

    @app.before_request
    def read_first():
        if hooks:
            hooks.pop()()

    @app.post("/")
    @guard
    def view():
        return [request.form["a"], *(file.read().decode() for file in request.files.values())]

    def send(text):
        return post(data={"a": text} | ({"file": (BytesIO(b"bytes"), "a.txt")} if upload else {}))

    assert send("é 1").json == ["é 1", *["bytes"] * upload]
    assert is_replay(send("é 1"))
    hooks.append(hook)
    assert refusal(send("é 2")) == (422, "key-reused")


def test_a_body_that_is_gone_is_refused(app, post, pay, rows, caplog):
    app.before_request(lambda: request.stream.read(1) and None)
    app.post("/")(guard(lambda: pay()))
    assert (refusal(post(json={"a": 1})), rows()) == ((500, "failed"), 0)
    assert "consumed" in caplog.text


@pytest.mark.oldest
def test_the_view_gets_plain_json(app, db, post):
    app.post("/")(guard(lambda: request.json))
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json; charset=latin1"}
    assert post(headers, data=gzip.compress(b'["\xe9"]')).json == ["é"]


@pytest.mark.parametrize("kind", ["stream", "file"])
def test_a_stream_with_its_context_and_a_file_are_stored(app, post, pay, rows, kind):
    def lines():
        pay()
        yield from ("a\n", "b")

    @app.post("/")
    @guard
    def view():
        if kind == "stream":
            return stream_with_context(lines())
        pay()
        return send_file(BytesIO(b"a\nb"), "text/plain")

    first, retry = post(), post()
    assert (first.text, retry.text, is_replay(retry), rows()) == ("a\nb", "a\nb", True, 1)


@pytest.mark.parametrize("as_class", [False, True])
def test_the_isolation_level_holds_although_a_hook_queries_first(app, db, post, as_class):
    app.before_request(lambda: db.session.get(Taken, 1) and None)

    @idempotent(scope=lambda: "s", isolation="serializable")
    def view(*_self):
        return db.session.scalar(text("SHOW transaction_isolation"))

    if as_class:
        view = type("Orders", (MethodView,), {"get": view, "post": view}).as_view("orders")
    app.add_url_rule("/", view_func=view, methods=["GET", "POST"])
    assert (post().text, app.test_client().get("/").text) == ("serializable", "read committed")


def test_a_write_through_another_bind_is_refused(app, db, post, key, rows, caplog):
    class More(db.Model):
        __bind_key__, __tablename__ = "more", "work"
        id = db.Column(db.Integer, primary_key=True)
        mark = db.Column(db.Text)

    @app.post("/")
    @guard
    def view():
        db.session.add(More(mark=key))
        return "paid"

    assert (refusal(post()), rows()) == ((500, "failed"), 0)
    assert "another connection, session or bind" in caplog.text


def test_a_guard_above_the_route_is_refused(app, post, pay, rows):
    guard(app.post("/")(lambda: pay()))
    with pytest.raises(TypeError, match="below the decorator of the route"):
        post()
    assert rows() == 0


def test_a_session_that_the_view_cannot_be_using_is_refused(app, post):
    with pytest.raises(TypeError, match="the session that the view uses"):
        idempotent(scope=lambda: "s", session=sessionmaker())
    app.post("/")(guard(lambda: ""))
    with pytest.raises(TypeError, match="does not use Flask-SQLAlchemy"):
        post()


def test_an_address_replays_as_it_was_sent(app, db, post):
    app.post("/")(guard(lambda: redirect("/payé", 303)))
    assert [post().location for _ in range(2)] == ["/pay%C3%A9"] * 2


GEVENT = """
import gevent.monkey; gevent.monkey.patch_all()
import datetime, sys, flask, psycopg, sqlalchemy.orm
from idempotency_pg.flask import idempotent
app, engine = flask.Flask("shop"), sqlalchemy.create_engine("postgresql+psycopg://")
session, wait = sqlalchemy.orm.Session(engine), datetime.timedelta(minutes=2)
view = idempotent(scope=lambda: "s", session=lambda: session, wait=wait)(print)
driver = session.connection().connection.driver_connection
def interrupt(main=gevent.getcurrent()):
    query = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event_type = 'Lock'"
    with psycopg.connect(autocommit=True) as other:
        while not other.execute(query, [driver.info.backend_pid]).rowcount:
            gevent.sleep(0.01)
    gevent.kill(main, gevent.Timeout())
gevent.spawn(interrupt)
try:
    with app.test_request_context(method="POST", headers={"Idempotency-Key": sys.argv[1]}):
        print(view())
except gevent.Timeout:
    print(driver.closed, session.scalar(sqlalchemy.text("SELECT 1")))
"""


def test_a_timeout_inside_the_pipeline_closes_the_connection_and_passes(other, key):
    with other.transaction(force_rollback=True):
        other.execute("SELECT idem_begin(%s, scope => 's')", [key])
        output = subprocess.check_output([sys.executable, "-c", GEVENT, key], timeout=180)
    assert output == b"True 1\n"


def test_the_scope_is_asked_before_the_session(app, db, post):
    @app.post("/")
    @idempotent(scope=lambda: g.setdefault("tenant", "s"), session=lambda: g.tenant and db.session)
    def view():
        return "", 201

    assert post().status_code == 201
