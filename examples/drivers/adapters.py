"""The recipes as test_drivers.py drives them. Sending and receiving are apart, so they can race."""

import json
import socket
import subprocess
import time
from http.client import HTTPConnection


class LineAdapter(subprocess.Popen):
    """A program that reads a command from each line and answers in a line. Tabs separate words."""

    def __init__(self, *command):
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def send(self, *words):
        print(*words, sep="\t", file=self.stdin, flush=True)

    def receive(self):
        return self.stdout.readline().rstrip("\n").split("\t")

    def ask(self, *words):
        self.send(*words)
        return self.receive()

    def send_payment(self, user, key, amount):
        self.send("pay", user, key, amount)

    def receive_payment(self):
        outcome, response = self.receive()
        return outcome, response if outcome == "error" else json.loads(response)


class HttpAdapter(subprocess.Popen):
    """A server, whose command has {port} in it."""

    def __init__(self, *command):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        super().__init__([word.format(port=self.port) for word in command])

    def __enter__(self):
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            assert self.poll() is None, f"{self.args} has ended"
            time.sleep(0.1)

    def __exit__(self, *exception):
        self.terminate()
        super().__exit__(*exception)

    def send_payment(self, user, key, amount):
        headers = {"X-User": user, "Content-Type": "application/json"}
        if key is not None:
            headers["Idempotency-Key"] = key
        self.connection = HTTPConnection("127.0.0.1", self.port)
        self.connection.request("POST", "/payments", json.dumps({"amount": amount}), headers)

    def receive_payment(self):
        response = self.connection.getresponse()
        body = response.read()
        self.connection.close()
        if response.status == 201:
            is_replay = response.getheader("Idempotent-Replayed") == "true"
            return "replay" if is_replay else "new", json.loads(body)
        if response.status == 409 and response.getheader("Retry-After"):
            return "in_progress", None
        return ("mismatch", None) if response.status == 422 else ("error", response.status)
