"""Takes requests, and drives whatever reshard the store's state holds until it ends.

`open_stopped` is for a store that no sidecar serves, and works in the calling process.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self

from kiwi_model.backup.summary import TransferProgress
from kiwi_model.protocol import Progress
from kiwi_model.reasons import ReshardReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard import compactions, intents, transitions
from kiwi_model.reshard.request import ReshardRequest
from kiwi_model.state import Phase, Result, StoreState
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.files import StartOver
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.reshard import resources
from kiwi_sidecar.reshard.attempt import Attempt
from kiwi_sidecar.reshard.engine import Engine, EngineAway
from kiwi_sidecar.reshard.errors import (
    RETRY,
    UNCHANGED,
    Interrupted,
    Postponed,
    Superseded,
    require_arrival,
)
from kiwi_sidecar.reshard.handle import ReshardHandle
from kiwi_sidecar.reshard.switching import Switch
from kiwi_sidecar.reshard.tracking import Step, Tracker
from kiwi_sidecar.reshard.worker import WorkerLost
from kiwi_sidecar.reshard.workspace import Workspace
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.requirements import refuse_root_as_guest
from kiwi_sidecar.volume.store import Change, Store

MOST_ATTEMPTS = 5
_RETRY_SECONDS = 1.0
_FIRST_BACK_OFF_SECONDS = 0.1
_COMPACTION_SWITCH_SECONDS = 4
_POLL_SECONDS = 0.02
_FORESEEN = (StartOver, Postponed, OSError, RocksError)

logger = logging.getLogger(__name__)
_PROGRESS_SECONDS = 0.1


class Resharder:
    """Enter it once the gate has passed. Leaving it leaves a reshard resumable.

    Its methods may be called from any thread, and what they ask is durable when they return.
    """

    def __init__(self, store: Store, engine: Engine | None) -> None:
        self._store, self._engine = store, engine
        self._tracking: tuple[datetime | None, Tracker] = (None, Tracker())
        self._leaving, self._asked = threading.Event(), threading.Event()
        self._may_compact = False
        self._thread = threading.Thread(target=self._run, name="resharder", daemon=True)
        self._last_failure = "the sidecar ended abruptly"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._asked.set()
        self._thread.join()

    @property
    def progress(self) -> Progress:
        """Never that of an earlier reshard, whose attempt may still be winding down."""
        reshard, (tracked, tracker) = self._store.state.reshard, self._tracking
        return tracker.progress if reshard and reshard.started_at == tracked else Tracker().progress

    def submit(self, request: ReshardRequest) -> None:
        self._await_compaction_switch()
        plan = partial(resources.make_plan, self._store.volume)
        self._ask(lambda state: intents.submit(state, request, datetime.now(UTC), plan))

    def withdraw(self) -> None:
        self._ask(lambda state: intents.withdraw(state, datetime.now(UTC)))

    def abort(self) -> None:
        self._ask(lambda state: intents.abort(state, datetime.now(UTC)))

    def compact_if_due(self) -> None:
        """Call it only while the store serves. It returns at once, and records nothing."""
        if compactions.is_due(self._store.state, datetime.now(UTC)):
            self._may_compact = True
            self._asked.set()

    def _await_compaction_switch(self) -> None:
        """Once it has committed it cannot yield, but it ends in a moment."""
        deadline = time.monotonic() + _COMPACTION_SWITCH_SECONDS
        while (running := self._store.state.reshard) and time.monotonic() < deadline:
            if not running.is_automatic or running.phase not in (Phase.SWITCHING, Phase.CLEANING):
                return
            time.sleep(_POLL_SECONDS)

    def _begin_compaction(self) -> None:
        def begin(state: StoreState) -> StoreState:
            now = datetime.now(UTC)
            try:
                with as_refusals():
                    return intents.begin_compaction(
                        state, now, partial(resources.make_plan, volume)
                    )
            except Refusal as refusal:
                logger.error("The compaction cannot be planned. %s", refusal)
                return compactions.back_off(state, now, refusal.finding)

        volume, self._may_compact = self._store.volume, False
        self._ask(begin)
        if (begun := self._store.state.reshard) and begun.is_automatic:
            logger.info("Compacting instance %s, which gave slots away", begun.request.compact)

    def _ask(self, change: Change) -> None:
        try:
            self._store.update(change)
        except (OSError, Refusal) as error:
            if not resources.is_out_of_space(error):
                raise
            self._next_workspace().release_reserve()
            self._store.update(change)
        failpoint("request-recorded")
        self._asked.set()

    def _next_workspace(self) -> Workspace:
        return Workspace(self._store.volume, self._store.state.epoch + 1)

    def _run(self) -> None:
        while True:
            self._asked.clear()
            is_leaving = self._leaving.is_set()
            try:
                if (reshard := self._store.state.reshard) is None:
                    self._next_workspace().discard()
                    self._next_workspace().release_reserve()
                    if not is_leaving and self._may_compact:
                        self._begin_compaction()
                    elif not is_leaving:
                        self._asked.wait()
                elif not is_leaving:
                    with suppress(Superseded, Interrupted):
                        self._advance(ReshardHandle(self._store, reshard, self._leaving))
            except EngineAway:  # the former generation is kept until an engine has answered
                self._leaving.wait(_RETRY_SECONDS)
            except (OSError, Refusal, RocksError) as error:
                logger.error("The reshard cannot go on for now: %s", error)
                if resources.is_out_of_space(error):
                    self._next_workspace().release_reserve()
                self._leaving.wait(_RETRY_SECONDS)
            except Exception:
                logger.exception("The reshard met an unexpected error")
                self._leaving.wait(_RETRY_SECONDS)
            if is_leaving:
                return

    def _advance(self, handle: ReshardHandle) -> None:
        started_at = handle.reshard.started_at
        if handle.reshard.is_committed:
            tracked, tracker = self._tracking
            tracker = tracker if tracked == started_at else Tracker()
            tracker.begin(Step.CLEANING)
            self._tracking = (started_at, tracker)
            Switch(handle, self._engine).conclude()
            return
        if handle.reshard.is_automatic and self._engine is None:  # a command must not wait for it
            handle.record(
                lambda state: state.model_copy(update={"reshard": None}),
                moment="attempt-interrupted",
            )
            return
        attempts = handle.reshard.attempts
        if attempts >= MOST_ATTEMPTS:
            self._give_up(handle, self._too_many_attempts())
            return
        self._tracking = (started_at, tracker := Tracker())
        try:
            Attempt(handle, self._engine, tracker).run()
        except Superseded:
            raise
        except Interrupted:
            if not handle.reshard.is_committed:  # an orderly stop is no failure
                handle.amend(moment="attempt-interrupted", attempts=attempts)
        except Exception as error:
            if handle.reshard.is_committed:
                raise
            self._retry_or_give_up(handle, error, attempts + 1)

    def _retry_or_give_up(self, handle: ReshardHandle, error: Exception, attempts: int) -> None:
        if resources.is_out_of_space(error):
            self._give_up(handle, resources.out_of_space(handle.workspace).finding)
        elif isinstance(error, Refusal):
            self._give_up(handle, error.finding)
        else:
            is_copy_good = isinstance(error, WorkerLost | EngineAway)
            is_foreseen = is_copy_good or isinstance(error, _FORESEEN)
            logger.warning("The reshard will try again: %s", error, exc_info=not is_foreseen)
            self._last_failure = str(error)
            phase = handle.reshard.phase if is_copy_good else Phase.PREPARING
            handle.amend(moment="attempt-failed", phase=phase, attempts=attempts)
            if not is_copy_good:
                handle.workspace.discard()
            self._asked.wait(_FIRST_BACK_OFF_SECONDS * 3 ** (attempts - 1))

    def _give_up(self, handle: ReshardHandle, cause: Finding) -> None:
        work = "compaction" if handle.reshard.is_automatic else "reshard"
        logger.error("The %s has stopped. %s", work, cause)
        handle.workspace.release_reserve()
        # A commit that failed may have reached the disk. Once that is ruled out, nothing refers to
        # the work, and removing it first makes room for the record.
        self._store.raise_epoch_floor()
        handle.workspace.discard()
        handle.record(
            lambda state: transitions.end(state, Result.FAILED, datetime.now(UTC), cause),
            moment="failure-recorded",
        )

    def _too_many_attempts(self) -> Finding:
        return Finding(
            reason=ReshardReason.TOO_MANY_ATTEMPTS,
            expected=f"the reshard to finish within {MOST_ATTEMPTS} attempts",
            found=f"that all failed, the last because {self._last_failure}",
            next_step=f"{UNCHANGED} Remove that cause. {RETRY}",
        )


@contextmanager
def open_stopped(volume: Path) -> Iterator[tuple[Store, Resharder]]:
    """Locks the store, passes the gate, and resumes any reshard until the block ends."""
    refuse_root_as_guest(volume)
    with Store.open(volume) as store:
        gate.check(volume, store.state, topologies=[store.state.topology], accept_former=False)
        with Resharder(store, None) as resharder:
            yield store, resharder


def reshard_stopped(
    volume: Path, request: ReshardRequest, on_progress: Callable[[TransferProgress], None]
) -> None:
    """For a restore to another topology. Raises `Refusal` unless the target is reached."""
    with open_stopped(volume) as (store, resharder):
        resharder.submit(request)
        while running := store.state.reshard:
            total = running.plan.copied_bytes
            done = int(resharder.progress.share * total)
            on_progress(TransferProgress(step="resharding", done_bytes=done, total_bytes=total))
            time.sleep(_PROGRESS_SECONDS)
    require_arrival(store.state, request, store.state.last_reshard)
