"""Each folder of the package imports only from those below it."""

import re

from support import PACKAGE

LAYERS = ["_context", "_coroutines", "_log", "_sql", "_options", "_db", "_lease", "_http", "_jobs"]


def test_no_folder_imports_from_above():
    source, imports = PACKAGE / "src/idempotency_pg", set()
    for layer in LAYERS:
        for file in (source / layer).rglob("*.py"):
            dots = r"\." * len(file.relative_to(source).parts)
            imports |= {(layer, to) for to in re.findall(rf"from {dots}(\w+)", file.read_text())}
    assert ("_jobs", "_http") in imports
    assert [(at, to) for at, to in imports if to not in LAYERS[: LAYERS.index(at)]] == []
