"""A real Celery worker, whose processes are killed and whose tasks are delivered again."""

import subprocess
import sys
from importlib import import_module

from support import PACKAGE, wait_until

TASKS = "record", "pay", "pay_async"


def test_a_task_that_is_killed_at_every_point_pays_once(other, key, rows, tmp_path, monkeypatch):
    monkeypatch.setenv("CELERY_FOLDER", str(tmp_path))
    app = import_module("services.celery_worker").app
    sent = dict.fromkeys(TASKS, 0)

    def count(task, event):
        return len(list(tmp_path.glob(f"{key}{task} {event}*")))

    def deliver():
        """Delivers again after each death, as a real broker would."""
        assert worker.poll() is None
        for task in TASKS:
            if sent[task] <= count(task, "died"):
                sent[task] += 1
                app.send_task(task, [key + task])
        return all(count(task, "done") for task in TASKS)

    command = "-m celery --app services.celery_worker worker --concurrency 3 --loglevel error"
    worker = subprocess.Popen([sys.executable, *command.split()], cwd=PACKAGE / "tests")
    try:
        wait_until(deliver)
    finally:
        worker.terminate()
        worker.wait()
    found = [(count(task, "died"), count(task, "charged"), rows(task)) for task in TASKS]
    assert found == [(3, 0, 1), (3, 1, 1), (3, 1, 1)]
