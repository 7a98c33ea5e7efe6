"""Adds the files that the repository keeps elsewhere: a script, the license and some docs."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SCRIPT = "src/idempotency_pg/install.sql"


class RepositoryFiles(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        root = Path(self.root)
        if (root / "PKG-INFO").exists():
            return  # This is a source distribution, which has the files already.

        repository = root.parent.parent
        sql = subprocess.check_output([repository / "run", "installer"])
        if version == "editable":
            (root / SCRIPT).write_bytes(sql)
            return

        script = Path(self._folder.name, "install.sql")
        script.write_bytes(sql)
        build_data["force_include"][str(script)] = SCRIPT
        for page in (repository / "docs").glob("*.md"):
            build_data["force_include"][str(page)] = f"src/idempotency_pg/docs/{page.name}"
        if self.target_name == "sdist":
            build_data["force_include"][str(repository / "LICENSE")] = "LICENSE"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
