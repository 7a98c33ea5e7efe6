"""A card provider on loopback. Like a real one, it acts once for each Idempotency-Key."""

import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


class FakeProvider(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.bodies: dict[str, bytes] = {}
        self.answers: dict[str, dict[str, Any]] = {}
        # The step of every call, and the amounts of those that took effect, by id.
        self.calls: list[str] = []
        self.authorized: dict[str, int] = {}
        self.captured: dict[str, int] = {}
        # Called once a step has taken effect. False drops the connection instead of answering.
        self.before_answer: Callable[[str], bool] = lambda step: True

    def act(self, step: str, key: str, body: dict[str, Any]) -> dict[str, Any]:
        with self.lock:
            self.calls.append(step)
            if key not in self.answers:
                new_id = f"{step}_{len(self.answers)}"
                approved = body.get("card") != "declined"
                if step == "capture":
                    self.captured[new_id] = self.authorized[body["authorization"]]
                elif approved:
                    self.authorized[new_id] = body["amount"]
                self.answers[key] = {"id": new_id, "approved": approved}
            return self.answers[key]


class Handler(BaseHTTPRequestHandler):
    server: FakeProvider

    def do_POST(self) -> None:
        step = self.path.removeprefix("/")
        key = self.headers["Idempotency-Key"]
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.bodies.setdefault(key, body) != body:
            return self.send_error(422, "this key was used with another body")
        answer = self.server.act(step, key, json.loads(body))
        if self.server.before_answer(step):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
