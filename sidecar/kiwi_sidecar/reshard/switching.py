"""Stops the engine, commits the new generation and starts the engine. Clients wait meanwhile."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard import transitions
from kiwi_model.state import Phase
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.formats.files import hold_lock
from kiwi_sidecar.reshard.engine import Engine
from kiwi_sidecar.reshard.handle import ReshardHandle
from kiwi_sidecar.reshard.resources import require_floor
from kiwi_sidecar.reshard.worker import Job, Steps, Worker
from kiwi_sidecar.volume.records import describe_instance, last_sequence

SEAL_DEADLINE_SECONDS = 20


class Switch:
    def __init__(self, handle: ReshardHandle, engine: Engine | None) -> None:
        self._handle, self._engine = handle, engine
        self._volume = handle.store.volume

    def make(self, worker: Worker, job: Job) -> None:
        handle = self._handle
        paths = handle.workspace.next_instances(job.target, job.move)
        handle.enter(Phase.SWITCHING)
        require_floor(handle.workspace)  # an engine cannot start on a full disk
        stopped_at = time.monotonic()
        with self._engine_stopped(job.move.sources):
            with _locks_held(job.source_paths.values()):
                # An abort need not be watched for: the commit would find it.
                sealed = worker.take(Steps.seal, lambda: None, seconds=SEAL_DEADLINE_SECONDS)
                built = {
                    number: describe_instance(self._volume, str(path.relative_to(self._volume)))
                    for number, path in paths.items()
                }
                handle.commit(
                    lambda state: transitions.commit(
                        state, built, hidden=sealed.hidden, superseded=sealed.superseded
                    )
                )
            self._confirm(stopped_at)

    def conclude(self) -> None:
        """Takes a committed reshard to its end. Only this deletes the generation that was left."""
        handle = self._handle
        if handle.reshard.phase is Phase.SWITCHING:
            try:
                self._confirm(None)
            finally:
                self._release()
        handle.workspace.remove_retired(handle.store.state)
        handle.record(lambda state: transitions.finish(state, datetime.now(UTC)), moment="finished")

    def _confirm(self, stopped_at: float | None) -> None:
        pause = None
        if self._engine:
            commit, layout = self._handle.reshard.commit, self._handle.store.state.layout
            assert commit
            former = {one.path for one in commit.retired.instances}
            new = [number for number, one in enumerate(layout.instances) if one.path not in former]
            try:
                self._engine.start(new)
            except Refusal as refusal:
                self._handle.check()  # a shutdown says nothing about the new generation
                if self._undo(new, commit.sequences, refusal.finding):
                    return
                raise
            pause = round(time.monotonic() - stopped_at, 3) if stopped_at else None
            failpoint("engine-started")
        self._handle.enter(Phase.CLEANING, pause_seconds=pause)

    def _undo(self, new: list[int], sequences: tuple[int, ...], cause: Finding) -> bool:
        """Goes back to the former generation, unless a new instance has taken a write."""
        instances = self._handle.store.state.layout.instances
        paths = {number: self._volume / instances[number].path for number in new}
        self._handle.workspace.release_reserve()  # a full disk may be why the engine failed
        with _locks_held(paths.values()):
            for number, path in paths.items():
                if (
                    max(instances[number].durable_sequence, last_sequence(path))
                    != sequences[number]
                ):
                    return False
            self._handle.commit(lambda state: transitions.undo(state, cause))
        return True

    @contextmanager
    def _engine_stopped(self, instances: Collection[int]) -> Iterator[None]:
        try:
            if self._engine:
                self._engine.stop(instances)
                failpoint("engine-stopped")
            yield
        finally:
            self._release()

    def _release(self) -> None:
        if self._engine:
            self._engine.release()


@contextmanager
def _locks_held(directories: Iterable[Path]) -> Iterator[None]:
    with ExitStack() as locks:
        for directory in directories:
            locks.enter_context(hold_lock(directory))
        yield
