"""Turns a name on a medium into a journal, and lets go of it again."""

import time
from contextlib import ExitStack
from typing import NamedTuple

from .chain import Chain
from .errors import DamagedError, NoValueError, storage_errors
from .journal import Journal
from .media import Medium, Segments
from .meta import MetaPolicy
from .record import RecordCodec
from .recovery import Hints, Recovery

_READ_ATTEMPTS = 200
# A writer can cut and regrow a segment to the same length, so one quiet look proves nothing.
_QUIET_ATTEMPTS = 3


class Source(NamedTuple):
    medium: Medium
    name: str
    codec: RecordCodec
    meta: MetaPolicy
    recovery: Recovery
    hints: Hints | None
    keep: int
    read_only: bool
    create: bool

    def open(self) -> Journal:
        segments = self.medium.segments(self.name)
        with storage_errors(f"Cannot open {segments.label}"), ExitStack() as on_error:
            on_error.callback(segments.close)
            if not (self.create or self.read_only or segments.sizes()):
                # Raises "no value" or "damaged" before the lock leaves any trace.
                close(self._replace(read_only=True).open(), delete=False)
            if self.read_only:
                journal = self._recover_beside_writer(segments)
            else:
                segments.lock()
                # A killed writer's last record may be only in the cache. Nothing builds on that.
                segments.flush(max(segments.sizes(), default=None))
                journal = self._recover(segments)
            on_error.pop_all()
        return journal

    def _recover_beside_writer(self, segments: Segments) -> Journal:
        """What a writer removes meanwhile looks like damage, but real damage stays as it is."""
        quiet, sizes = 0, None
        for _ in range(_READ_ATTEMPTS):
            try:
                return self._recover(segments)
            except DamagedError:
                before, sizes = sizes, segments.sizes()
                quiet = quiet + 1 if sizes == before else 0
                if quiet == _QUIET_ATTEMPTS:
                    raise
                time.sleep(0)
        return self._recover(segments)

    def _recover(self, segments: Segments) -> Journal:
        chain = Chain(self.medium, segments, self.codec)
        meta = self.meta.open(chain, read_only=self.read_only)
        with ExitStack() as on_error:
            if meta:
                on_error.callback(meta.close, delete=False)
            recovered = self.recovery.recover(chain, meta, self.hints or Hints(), self.keep)
            if not (self.create or recovered.versions or recovered.decided):
                raise no_value(segments)
            journal = Journal(chain, meta, recovered, self.keep)
            if journal.prepared:
                confirm = journal.confirm_in_memory if self.read_only else journal.confirm
                confirm(journal.prepared)
            elif self.hints is not None and not self.read_only:
                # Left in place, a dangling prepare would pass for committed once the
                # coordinator's sequence had moved beyond it.
                journal.settle()
            on_error.pop_all()
        return journal


def close(journal: Journal, *, delete: bool) -> None:
    chain = journal.chain
    with storage_errors(f"Cannot close {chain.segments.label}"), ExitStack() as always:
        always.callback(chain.segments.close, remove_lock=delete)
        # The block goes first: a chain can do without it, but not it without the chain.
        if journal.meta:
            journal.meta.close(delete=delete)
        if delete:
            chain.delete_all()


def no_value(segments: Segments) -> NoValueError:
    return NoValueError(f"Nothing is stored as {segments.label}.")
