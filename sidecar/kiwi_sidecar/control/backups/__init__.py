"""Makes a store's backups: on schedule, on request and before a switch.

One thread makes them all, so no two run at once. It needs only the declaration and the mounted
credentials, and so goes on while the operator is away. A request is met only by a backup that
began after it.

`history` says when one is due, `credentials` finds the keys, and `control.jobs` makes it in a
child. `history` also keeps the outcome across restarts.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from uuid import UUID

from kiwi_model import protocol
from kiwi_model.backup.credentials import BACKUP_KEY
from kiwi_model.backup.summary import REMOVED_STEP, TransferProgress
from kiwi_model.reasons import BackupReason, ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.control import jobs
from kiwi_sidecar.control.backups.credentials import Keyring, Pending
from kiwi_sidecar.control.backups.history import History
from kiwi_sidecar.control.declarations import NOT_READY, Declared
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.jobs import Cancelled
from kiwi_sidecar.processes.plan import StoreOptions

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_AWAITING_BACKUP = Finding(
    reason=ServiceReason.AWAITING_BACKUP,
    expected="a fresh backup before the switch",
    found="one that is under way",
    next_step="Wait. The store serves meanwhile.",
)


@dataclass(frozen=True)
class StoreCondition:
    """How the supervisor finds the store."""

    store_id: UUID | None  # None until there is a store
    refusal: Finding | None  # a refused volume's backups would push the good ones out
    is_running: bool
    is_in_flux: bool  # an engine is recovering, or a switch has stopped it


class Backups:
    def __init__(
        self,
        options: StoreOptions,
        read_declaration: Callable[[], Declared],
        read_condition: Callable[[], StoreCondition],
        closing: threading.Event,
    ) -> None:
        self._keyring = Keyring(options.token_file, BACKUP_KEY)
        self._volume, self._closing = options.volume, closing
        self._read_declaration, self._read_condition = read_declaration, read_condition
        self._declared: protocol.BackupSettings | None = None
        self._history: History | None = None
        self._wanted_at: datetime | None = None  # of the latest request
        self._wanting = threading.Lock()
        self._switch_since: dict[datetime, datetime] = {}  # as given, and by the present clock
        self._made_warnings: tuple[Finding, ...] = ()

    # From any thread.

    @property
    def report(self) -> protocol.BackupReport | None:
        history = self._history
        return history.report if history and not history.is_from_the_future else None

    @property
    def warnings(self) -> tuple[Finding | None, ...]:
        if (history := self._history) is None:
            return ()
        is_current = history.warning and history.settings == self._settings()
        return (history.warning if is_current else None, *self._made_warnings)

    @property
    def is_declared(self) -> bool:
        return self._settings() is not None

    def destination(self) -> protocol.Destination:
        if settings := self._settings():
            return protocol.Destination(
                **settings.model_dump(), token_file=self._keyring.token_file
            )
        raise Refusal(
            ServiceReason.BACKUP_NOT_DECLARED,
            expected="a declared destination for this store's backups",
            found="none",
            next_step="Set `spec.backup`, give `kiwi-store run` the option --backup-to, or name "
            "a URL in this command.",
        )

    def request(self, repeated: protocol.BackupTicket | None) -> protocol.BackupTicket:
        """Asks for a backup that begins after now. One that is running does not count."""
        self.destination()
        condition = self._read_condition()
        if condition.refusal or condition.store_id is None:
            raise Refusal.of(condition.refusal or NOT_READY)
        now = datetime.now(UTC)
        ticket = protocol.BackupTicket(
            requested_at=min(repeated.requested_at, now) if repeated else now
        )
        self._want(ticket.requested_at)
        return ticket

    def wait_for_one(self, since: datetime) -> Finding | None:
        """None once a backup that began after `since` has succeeded, or if none is declared."""
        if (settings := self._settings()) is None:
            return None
        now, report = datetime.now(UTC), self.report
        self._switch_since = {since: min(self._switch_since.get(since, since), now)}
        since = self._switch_since[since]
        match report.outcome_since(since) if report and report.url == settings.url else None:
            case protocol.BackupSuccess():
                return None
            case None:
                self._want(since)
                return _AWAITING_BACKUP
            case failure:
                if report and report.next_at and report.next_at <= now:
                    self._want(report.next_at)  # a stopped store would not retry by itself
                return Finding(
                    reason=ServiceReason.BACKUP_FAILED,
                    expected="a fresh backup before the switch",
                    found=f"that it failed with {failure.cause.reason}: {failure.cause.found}",
                    next_step=f"{failure.cause.next_step} The store keeps serving, and switches "
                    "once a backup succeeds or none is declared.",
                )

    def _want(self, since: datetime) -> None:
        """Never in the future, or backup would follow backup until then, expiring all others."""
        with self._wanting:
            self._wanted_at = min(max(since, self._wanted_at or since), datetime.now(UTC))

    def _settings(self) -> protocol.BackupSettings | None:
        """A declaration that cannot be read changes nothing."""
        with suppress(Refusal, OSError):
            self._declared = self._read_declaration().declaration.backup
        return self._declared

    # From its own thread.

    def run(self) -> None:
        while not self._closing.wait(_LOOK_SECONDS):
            self.look()

    def look(self) -> None:
        """Makes a backup if one is due."""
        condition = self._read_condition()
        if history := self._follow(self._settings(), condition):
            if self._is_due(history.report, condition):
                self._attempt(history)
            else:
                history.show(None)

    def _follow(
        self, settings: protocol.BackupSettings | None, condition: StoreCondition
    ) -> History | None:
        history = self._history
        if settings is None or condition.store_id is None:
            history, self._made_warnings = None, ()
        elif (
            history is None
            or not history.is_about(condition.store_id, settings)
            or history.is_from_the_future
        ):
            history, self._made_warnings = History(self._volume, condition.store_id, settings), ()
        elif history.settings != settings:
            history.follow(settings)
            if history.report.is_failing:  # the change may be the cure
                self._want(datetime.now(UTC))
        self._history = history
        return history

    def _is_due(self, report: protocol.BackupReport, condition: StoreCondition) -> bool:
        if condition.refusal or condition.is_in_flux:
            return False
        if self._wanted_at:
            self._want(self._wanted_at)  # the clock may have been set back
            if report.outcome_since(self._wanted_at) is None:
                return True
        # A stopped store does not change, and copies of it would push older backups out.
        next_at = report.next_at if condition.is_running else None
        return next_at is not None and next_at <= datetime.now(UTC)

    def _attempt(self, history: History) -> None:
        started_at = datetime.now(UTC)
        try:
            with as_refusals():
                history.note_success(self._make(history, started_at))
        except Pending as pending:
            if history.report.running is None:
                history.show(protocol.Transfer(started_at=started_at, waiting_for=pending.finding))
        except Cancelled:
            history.note_running(None)
        except Refusal as refusal:
            history.note_failure(started_at, refusal.finding)

    def _make(self, history: History, started_at: datetime) -> protocol.BackupSuccess:
        settings = history.settings
        job = partial(jobs.back_up, self._volume, settings, self._keyring.file_for(settings))

        def is_cancelled() -> bool:
            now = self._settings()
            # Under the old retention it could prune backups that the new one keeps.
            return (
                self._closing.is_set() or now is None or _job_inputs(now) != _job_inputs(settings)
            )

        def show(progress: TransferProgress) -> None:
            if progress.step.startswith(REMOVED_STEP):
                history.note_removal(progress.step.removeprefix(REMOVED_STEP))
            else:
                history.show(protocol.Transfer.at(started_at, progress.share, progress.step))

        log.info("Starting a backup")
        history.note_running(protocol.Transfer(started_at=started_at))
        result = jobs.run(
            "backup",
            job,
            show,
            if_it_dies=BackupReason.INTERRUPTED,
            is_cancelled=is_cancelled,
            environment=self._keyring.environment,
        )
        log.info("Made the backup %s", result.backup.id)
        for warning in result.warnings:
            if warning not in self._made_warnings:
                log.warning("%s", warning)
        self._made_warnings = result.warnings
        return protocol.BackupSuccess(
            backup_id=result.backup.id,
            started_at=started_at,
            ended_at=datetime.now(UTC),
            size_bytes=result.backup.size_bytes,
            sent_bytes=result.backup.sent_bytes,
            removed=result.removed,
        )


def _job_inputs(settings: protocol.BackupSettings) -> object:
    return settings.url, settings.owner, settings.retention, settings.credentials_revision
