"""The switch, and what follows it. From the stop to the start, clients are waiting."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.reshard.engine import Engine
from kiwi_sidecar.reshard.journal import Journal
from kiwi_sidecar.reshard.messages import Sealed
from kiwi_sidecar.reshard.worker import Worker
from kiwi_sidecar.rocks.files import hold_lock
from kiwi_sidecar.topology import transitions
from kiwi_sidecar.topology.state import Layout, Phase
from kiwi_sidecar.volume.records import describe_instance, last_sequence

SEAL_DEADLINE_SECONDS = 20


class Switch:
    def __init__(self, journal: Journal, engine: Engine | None) -> None:
        self._journal, self._engine = journal, engine
        self._volume = journal.store.volume

    def make(self, worker: Worker) -> None:
        journal = self._journal
        journal.enter(Phase.SWITCHING)
        stopped_at = time.monotonic()
        with self._engine_stopped():
            with self._locks_held():
                # An abort need not be watched for: the commit would find it.
                sealed: Sealed = worker.call("seal", lambda: None, seconds=SEAL_DEADLINE_SECONDS)
                layout = self._next_layout()
                self._journal.commit(
                    lambda state: transitions.commit(
                        state, layout, hidden=sealed.hidden, superseded=sealed.superseded
                    )
                )
            self._confirm(stopped_at)

    def conclude(self) -> None:
        """Takes a committed reshard to its end. Only this deletes the generation that was left."""
        journal = self._journal
        if journal.reshard.phase is Phase.SWITCHING:
            try:
                self._confirm(None)
            finally:
                self._release()
        journal.workspace.remove_retired(journal.store.state)
        journal.record(
            lambda state: transitions.finish(state, datetime.now(UTC)), moment="finished"
        )

    def _confirm(self, stopped_at: float | None) -> None:
        pause = None
        if self._engine:
            try:
                self._engine.start()
            except Refusal as refusal:
                self._journal.check()  # a shutdown says nothing about the new generation
                if self._undo(refusal.finding):
                    return
                raise
            pause = round(time.monotonic() - stopped_at, 3) if stopped_at else None
            failpoint("engine-started")
        self._journal.enter(Phase.CLEANING, pause_seconds=pause)

    def _undo(self, cause: Finding) -> bool:
        """Goes back to the former generation, unless the new one has taken a write."""
        commit, instances = self._journal.reshard.commit, self._journal.store.state.layout.instances
        assert commit
        with self._locks_held():
            sequences = tuple(
                max(one.durable_sequence, last_sequence(self._volume / one.path))
                for one in instances
            )
            if sequences != commit.sequences:
                return False
            self._journal.commit(lambda state: transitions.undo(state, cause))
        return True

    def _next_layout(self) -> Layout:
        placement = self._journal.reshard.target
        root = self._journal.workspace.next_root.relative_to(self._volume)
        paths = (f"{root}/{number}" for number in range(placement.manifest.db_instance_num))
        instances = tuple(describe_instance(self._volume, path) for path in paths)
        return Layout(placement=placement, instances=instances)

    @contextmanager
    def _engine_stopped(self) -> Iterator[None]:
        try:
            if self._engine:
                self._engine.stop()
                failpoint("engine-stopped")
            yield
        finally:
            self._release()

    def _release(self) -> None:
        if self._engine:
            self._engine.release()

    @contextmanager
    def _locks_held(self) -> Iterator[None]:
        with ExitStack() as locks:
            for instance in self._journal.store.state.layout.instances:
                locks.enter_context(hold_lock(self._volume / instance.path))
            yield
