"""Reads and changes the store's state on behalf of one reshard."""

import threading

from kiwi_model.reshard.transitions import amend
from kiwi_model.state import Phase, Reshard, StoreState
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.reshard.errors import Interrupted, Superseded
from kiwi_sidecar.reshard.workspace import Workspace
from kiwi_sidecar.volume.store import Change, Store


class ReshardHandle:
    """Each change is made under the store's lock, and only if this is still the store's reshard.

    That is what settles a race between an abort and the commit.
    """

    def __init__(self, store: Store, reshard: Reshard, leaving: threading.Event) -> None:
        self.store, self.leaving = store, leaving
        self.workspace = Workspace(store.volume, reshard.migration_epoch)
        self._identity = (reshard.started_at, reshard.plan.digest)

    @property
    def reshard(self) -> Reshard:
        return self._ours(self.store.state)

    def check(self) -> None:
        self._ours(self.store.state)
        if self.leaving.is_set():
            raise Interrupted

    def record(self, change: Change, *, moment: str) -> None:
        self.store.update(self._guard(change))
        failpoint(moment)

    def amend(self, *, moment: str, **changes: object) -> None:
        self.record(lambda state: amend(state, **changes), moment=moment)

    def enter(self, phase: Phase, **changes: object) -> None:
        self.amend(moment=f"entered-{phase}", phase=phase, **changes)

    def commit(self, change: Change) -> None:
        self.store.commit(self._guard(change))

    def _guard(self, change: Change) -> Change:
        def guarded(state: StoreState) -> StoreState:
            self._ours(state)
            return change(state)

        return guarded

    def _ours(self, state: StoreState) -> Reshard:
        reshard = state.reshard
        if reshard is None or (reshard.started_at, reshard.plan.digest) != self._identity:
            raise Superseded
        return reshard
