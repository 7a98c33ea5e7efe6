"""What the application does to a guard's transaction, and beside it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NoReturn

from .._context import context, within
from .._log import warn_once
from .._options import Options
from .._sql.errors import TransactionError, is_transient
from .._sql.statements import command, ends_transaction, releases_advisory_lock
from .database import Database
from .link import Link

_ELSEWHERE = "on another connection, session or bind"
_OUTSIDE = "outside a step and outside the finish"
_ENDED = (
    "The guarded code ended the key's transaction with a COMMIT or ROLLBACK of its own. Leave both"
    " to the guard, and use a savepoint to undo part of the work."
)


class Watch:
    """The application's code runs in `watching`, between `start` and `stop`."""

    db: Database

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.policy = name, options["other_connections"]
        self.outer: Watch | None = context().watch
        self.has_started = self.is_active = False
        self.first_error: BaseException | None = None
        self.transient_error: BaseException | None = None
        self._is_done: Callable[[], bool] = bool
        self.is_leased = self._has_begun = self._has_ended = False
        self._refusal: TransactionError | None = None
        self._others: dict[object, tuple[Link, bool]] = {}

    def watching(self, **more: object) -> AbstractContextManager[None]:
        return within(watch=self, is_apart=False, **more)

    def start(
        self, db: Database, has_key: bool = True, is_finished: Callable[[], bool] | None = None
    ) -> None:
        """Only a lease has `is_finished`. What comes after its finish is not repeated."""
        self.db, self.is_leased = db, is_finished is not None
        self.has_started = self.is_active = True
        self._is_done = (is_finished or bool) if has_key else lambda: True
        db.hold(is_finished, allows_other_binds=self.policy == "allow")
        self._check_status(db.link())

    def stop(self) -> None:
        if self.is_active:
            self.is_active = False
            self.db.unhold()
            self._check_status(self.db.link())

    def require_no_refusal(self) -> None:
        """Code that went on after a refusal has done only part of its work."""
        if self._refusal:
            raise self._refusal

    async def require_intact(self) -> None:
        """Call it before the key is finished."""
        self.require_no_refusal()
        # Such a transaction could commit once the guard has ended, as in a teardown.
        for link, counts in list(self._others.values()):
            if counts and link.is_held() and await self.db.run(link.has_written):
                self._on_stray_write(link)

    def before_statement(self, link: Link, sql: str) -> bool:
        """Return whether a commit on this link would matter."""
        if owner := self._owner_of(link):
            owner._check_status(link)
            owner._check_text(sql)
            owner.db.before_statement(link)
            if not owner.is_leased:
                return False
        if not self._minds_strays():
            return False
        is_new = not owner and link.source not in self._others
        if is_new and link.is_postgres and not link.is_autocommit():
            # Writes from before the guard, such as those of a test's set-up, are not the view's.
            held = {each: seen for each, seen in self._others.copy().items() if seen[0].is_held()}
            self._others = held | {link.source: (link, not link.has_written())}
        return True

    def before_commit(self, link: Link) -> None:
        owner = self._owner_of(link)
        if owner and not (owner.is_leased and owner.db.lets_commit):
            owner._refuse_end()
        is_covered = owner and owner.db.has_recorded
        if self._minds_strays() and not is_covered and link.has_written():
            self._on_stray_write(link)

    def before_unseen_commit(self, link: Link, sql: str) -> None:
        if link.is_postgres and not link.is_autocommit():
            self.before_commit(link)
        elif command(sql) != "SELECT":  # A cursor that only reads is too common to refuse.
            self._on_stray_write(link)

    def on_error(self, link: Link, error: BaseException) -> None:
        if owner := self._owner_of(link):
            owner.first_error = owner.first_error or error
            owner.transient_error = error if is_transient(error) else owner.transient_error

    def _owner_of(self, link: Link) -> "Watch | None":
        if self.is_active and self.db.owns(link):
            return self
        return self.outer and self.outer._owner_of(link)

    def _minds_strays(self) -> bool:
        is_meant = self.policy == "allow" or context().is_apart
        return self.is_active and not (is_meant or self._is_done())

    def _check_text(self, sql: str) -> None:
        if self._has_ended or ends_transaction(sql):
            self._refuse_end()
        if not self.is_leased and releases_advisory_lock(sql):
            self._refuse(
                f"{self.name} released a session's advisory lock, which would go before the work"
                " commits. Take the lock with pg_advisory_xact_lock, which lasts until the commit."
            )

    def _check_status(self, link: Link | None) -> None:
        """Catches an end on the driver's own connection, after which it would silently begin."""
        if link and not self.is_leased:
            if not link.is_idle():
                self._has_begun = True
            elif self._has_begun:
                self._has_ended = True
                self._refusal = self._refusal or TransactionError(_ENDED)

    def _on_stray_write(self, link: Link) -> None:
        where = _OUTSIDE if self._owner_of(link) else _ELSEWHERE
        message = (
            f"{self.name} wrote {where}. That write does not commit with the key, so a retry could"
            " repeat it. Make it in the key's transaction, or guard the request with the"
            " middleware, which covers every transaction. If it may be repeated, use apart()."
        )
        if self.policy == "refuse":
            self._refuse(message)
        warn_once(message)

    def _refuse_end(self) -> NoReturn:
        self._has_ended = True
        self._refuse(_ENDED)

    def _refuse(self, message: str) -> NoReturn:
        error = TransactionError(message)
        self._refusal = self._refusal or error
        raise error
