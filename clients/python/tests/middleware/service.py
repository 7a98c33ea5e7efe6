"""python -m middleware.service FRAMEWORK DRIVER [DATABASE]

With a DATABASE, the middleware gets an alias or an engine for it, which the application never uses.
"""

import logging
import socket
import sys
from importlib import import_module


def main(framework, driver, keys=None):
    logging.basicConfig()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    name, _, kind = framework.partition("-")
    if driver == "psycopg2" and name != "fastapi":
        sys.modules["psycopg"] = None  # Django would prefer it, and Flask must not need it.
    module = import_module(f"middleware.{name}_app")
    app = module.make_app(driver, kind == "async", keys)

    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print("port", listener.getsockname()[1], flush=True)
    if name == "fastapi" or kind == "async":
        import uvicorn

        uvicorn.Server(uvicorn.Config(app, access_log=False, lifespan="off")).run([listener])
    else:
        from werkzeug.serving import make_server

        make_server("127.0.0.1", 0, app, threaded=True, fd=listener.fileno()).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
