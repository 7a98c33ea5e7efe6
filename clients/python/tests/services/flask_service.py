"""The shared suite's service in Flask: Flask-SQLAlchemy, and scoped_session for the odd engines."""

import re

from flask import Flask, Response, jsonify, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import scoped_session, sessionmaker

from idempotency_pg.flask import idempotent

from .common import stripe_error
from .sqlalchemy_routes import ENGINES, Call, add_routes, count


def as_stripe(problem):
    return stripe_error(problem), problem.status, problem.headers


def as_view(handler, session):
    def view(**path):
        call = Call(session(), request.headers["X-Mark"], path, request.args, request.get_data())
        result = handler(call)
        response = Response(result) if isinstance(result, bytes) else jsonify(result)
        response.headers.extend(call.headers)
        return response, call.status

    return view


def make_app(driver):
    url = f"postgresql+{driver}://"
    app = Flask(__name__)
    app.url_map.merge_slashes = False
    app.config.update(SQLALCHEMY_DATABASE_URI=url, SQLALCHEMY_ENGINE_OPTIONS=ENGINES["main"])
    db = SQLAlchemy(app)
    sessions = {
        name: scoped_session(sessionmaker(create_engine(url, **options)))
        for name, options in ENGINES.items()
        if name != "main"
    }

    def guarded(path, handler, engine="main", **options):
        session = sessions.get(engine)
        guard = idempotent(scope=lambda: request.headers["X-User"], session=session, **options)
        rule = re.sub(r"{(\w+)}", r"<\1>", path.replace("{rest:path}", "<path:rest>"))
        view = guard(as_view(handler, session or db.session))
        app.add_url_rule(rule, path, view, methods=["POST", "PATCH"])

    @app.after_request
    def mark_seen(response):
        response.headers.setdefault("Cache-Control", "public")
        response.headers["X-Seen"] = request.headers.get("X-Mark", "")
        return response

    @app.teardown_request
    def end_sessions(_error):
        if late := db.session.info.get("late"):
            context, function = late
            context.run(function)
        for session in sessions.values():
            session.remove()

    @app.post("/seed")
    def seed():
        db.session.execute(select(func.seed(request.get_data(as_text=True))))
        db.session.commit()
        return "", 204

    app.add_url_rule("/work", "work", as_view(count, db.session))
    add_routes(guarded, as_stripe, lambda name: lambda: request.json[name])
    return app
