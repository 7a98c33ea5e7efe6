"""Flask with Flask-SQLAlchemy, whose bind "second" names the same database."""

from flask import Flask, Response, abort, g, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine

from idempotency_pg.flask import Idempotency

from .options import IS_ON, middleware_options
from .script import TRY_AGAIN, Refused, Script, description, run_now
from .sqlalchemy_orm import Orm, Work, engine_options, lacks
from .sqlalchemy_routes import FUNCTIONS, ROWS

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
HOOKS = ["after_request", "teardown_request", "teardown_appcontext"]


def make_app(driver, is_async, keys):
    app = Flask(__name__)
    app.url_map.merge_slashes = False
    engine = {"url": f"postgresql+{driver}://", **engine_options(driver)}
    app.config.update(SQLALCHEMY_ENGINE_OPTIONS=engine, SQLALCHEMY_BINDS={"second": engine})
    db = SQLAlchemy(app)

    @app.get("/suite")
    def suite():
        return description(lacks(driver), {**ROWS, **{f"hook/{name}": [""] for name in HOOKS}})

    @app.post("/echo")
    def echo():
        fields = request.json if request.is_json else request.form
        return Response(fields["text"], 201, mimetype="text/plain")

    @app.post("/own/<name>")
    def own(name):
        mark = request.headers["X-Mark"]
        return [FUNCTIONS[name](mark, db.session(), db.engines["second"])], TRY_AGAIN

    @app.post("/own/hook/<name>")
    def leave_the_commit_to_a_hook(name):
        db.session.add(Work(mark=request.headers["X-Mark"]))
        g.hook = name
        return [], TRY_AGAIN

    def add_hook(name):
        @getattr(app, name)
        def commit(response):
            if g.get("hook") == name:
                db.session.commit()
            return response

    for name in HOOKS:
        add_hook(name)

    @app.route("/", methods=METHODS)
    @app.route("/<path:_>", methods=METHODS)
    def run_script(_=None):
        try:
            script = run_now(Script(Orm(db.engine), request.headers["X-Script"]).start())
        except Refused as refused:
            abort(refused.status)
        if script.streamed is None:
            return Response(script.body, script.status, script.headers, "application/json")
        return Response(script.stream(), script.status, script.headers, "text/plain")

    def member(name):
        return lambda request: request.json[name]

    if IS_ON:
        own_engine = keys and create_engine(f"postgresql+{driver}:///{keys}")
        Idempotency(
            app, engine=own_engine, **middleware_options(lambda request: request.path, member)
        )
    return app
