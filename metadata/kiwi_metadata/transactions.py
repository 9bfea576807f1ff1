"""Commits changes to several values as one.

Each value is prepared, one write to the log decides, and each value is confirmed. The log keeps,
for each name, the last transaction that included it, and gives that to recovery as hints.
"""

import json
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from .errors import InDoubtError, StorageError, UsageError, storage_error
from .media import Medium
from .record import Address
from .recovery import Hints
from .value import Payload, VersionedValue


class TransactionLog:
    """Its values may be on any media, but need distinct names."""

    def __init__(self, medium: str | Path | Medium, name: str = "transactions") -> None:
        self._log = VersionedValue(medium, name, max_size=1 << 20)
        self._mutex = threading.RLock()  # A commit callback may commit again.

    def open(self) -> Self:
        self._log.open()
        return self

    def close(self) -> None:
        self._log.close()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def last_committed(self) -> int:
        return max((sequence for sequence, _, _ in self._decisions().values()), default=0)

    def hints(self, name: str) -> Hints:
        """Always open a value that takes part with these."""
        if decision := self._decisions().get(name):
            return Hints(head=Address(*decision[1:]), last_committed=decision[0])
        return Hints()

    def commit(self, changes: Mapping[VersionedValue, Payload]) -> int:
        """Returns the sequence. After an `InDoubtError`, reopen the log and its values."""
        _check(changes)
        with self._mutex:
            sequence = 1 + max(self.last_committed, *(value.last_committed for value in changes))
            self._log.reclaim()
            self._decide(sequence, changes)
            try:
                with ExitStack() as each:
                    for value in changes:
                        each.callback(value.confirm_committed, sequence)
            except Exception as error:  # Any other kind would say that nothing has changed.
                message = f"Transaction {sequence} is committed, but not yet confirmed everywhere"
                raise storage_error(error, message, InDoubtError) from error
            return sequence

    def _decide(self, sequence: int, changes: Mapping[VersionedValue, Payload]) -> None:
        decisions = self._decisions()
        with ExitStack() as on_error:
            for value, payload in changes.items():
                value.prepare(sequence, payload)
                on_error.callback(_abort, value, sequence)
                decisions[value.name] = [sequence, *(value.highest_address or ())]
            try:
                self._log.write(json.dumps(decisions).encode(), persist=True)
            except InDoubtError:
                on_error.pop_all()  # The log may say "committed", so the prepares must stay.
                raise
            on_error.pop_all()

    def _decisions(self) -> dict[str, list[int]]:
        return json.loads(self._log.read()) if self._log.version else {}


def _abort(value: VersionedValue, sequence: int) -> None:
    # What stays on the medium is dangling, because the log does not name it.
    with suppress(StorageError):
        value.abort(sequence)


def _check(changes: Mapping[VersionedValue, Payload]) -> None:
    if not changes or len({value.name for value in changes}) < len(changes):
        raise UsageError("A transaction needs one or more values, with distinct names.")
    for value in changes:
        if value.hints is None:
            raise UsageError(
                f"A crash could undo the commit of {value.name!r} alone. "
                f"Open it with hints=log.hints({value.name!r})."
            )
        if value.last_prepared > value.last_committed:
            raise UsageError(f"{value.name!r} has a prepare in progress. Commit or abort it first.")
