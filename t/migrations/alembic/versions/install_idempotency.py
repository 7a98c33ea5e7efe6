"""Installs the portable edition."""

from pathlib import Path

from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.execute(Path("../idempotency.sql").read_text(encoding="utf-8"))
