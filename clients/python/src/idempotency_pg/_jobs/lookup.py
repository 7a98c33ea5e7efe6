"""What became of a key."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._db.database import Database
from .._http.answer import Answer
from .._lease.progress import Progress, from_json
from .._options import require_text
from .._sql import calls


@dataclass(frozen=True)
class KeyState:
    status: str
    """One of "absent", "in_progress", "abandoned", "interrupted" and "completed"."""
    attempt: int | None
    steps: dict[str, Any]
    """The saved results by name, which the finish erases."""
    checkpoint: Any
    result: Any
    """A completed job's."""
    response: Answer | None
    """A completed route's, with `status`, `headers` and `body`."""
    expires_at: datetime | None


async def lookup(db: Database, key: str, scope: str) -> KeyState:
    require_text(key=key, scope=scope)
    *row, expires_at = await db.read(calls.lookup(key, scope, f"{calls.CLAIM_COLUMNS}, expires_at"))
    claim = calls.Claim(key, scope, *row)
    progress, is_route = Progress.read(claim.checkpoint), claim.response_status is not None
    return KeyState(
        claim.outcome,
        claim.attempt,
        {name: json.loads(text) for name, text in progress.steps.items()},
        from_json(progress.checkpoint),
        None if is_route else from_json(claim.response),
        Answer.replay(claim) if is_route else None,
        expires_at,
    )
