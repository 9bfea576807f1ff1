"""The record of each moving slot. It is derived from the store's state, so it cannot disagree."""

from collections.abc import Iterator

from kiwi_model.state import Phase, StoreState
from kiwi_model.topology.model import Frozen
from kiwi_model.topology.plans import moving_slots


class SlotRecord(Frozen):
    slot: int
    source_instance: int
    target_instance: int | None  # None if the hash changes, so that its keys scatter
    migration_epoch: int
    state: Phase
    copy_progress: float  # the finished share of the source instance
    switch_commit_marker: bool


def slot_records(state: StoreState) -> Iterator[SlotRecord]:
    reshard = state.reshard
    if reshard is None or (reshard.commit and reshard.commit.undone_by):
        return
    source = (reshard.commit.retired if reshard.commit else state.layout).placement
    for slot, old, new in moving_slots(source, reshard.target):
        yield SlotRecord(
            slot=slot,
            source_instance=old,
            target_instance=new,
            migration_epoch=reshard.migration_epoch,
            state=reshard.phase,
            copy_progress=reshard.copied_shares[old] if reshard.copied_shares else 0.0,
            switch_commit_marker=reshard.is_committed,
        )
