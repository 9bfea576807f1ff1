"""A running reshard's figures. They are measured, and never stored."""

from kiwi_model.refusal import Finding
from kiwi_model.topology.model import Frozen


class Progress(Frozen):
    step: str = ""  # a few words, such as "verifying"
    share: float = 0.0  # of the whole reshard, from 0 to 1
    rows_copied: int = 0
    bytes_per_second: float | None = None
    seconds_left: float | None = None
    lag_bytes: int | None = None  # WAL that is not yet replayed
    waiting_for: Finding | None = None  # approval, disk space or the switch window
