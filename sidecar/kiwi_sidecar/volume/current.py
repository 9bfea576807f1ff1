"""For commands that read a volume which a sidecar may be changing."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kiwi_model.refusal import Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.store import read_state

Result = TypeVar("Result")


def on_current_state(volume: Path, action: Callable[[StoreState], Result]) -> Result:
    """A refusal stands only if no reshard switched the layout meanwhile."""
    state = read_state(volume)
    while True:
        try:
            return action(state)
        except Refusal:
            earlier, state = state, read_state(volume)
            if state.epoch == earlier.epoch:
                raise


def on_sound_store(volume: Path, action: Callable[[StoreState], Result]) -> Result:
    """Passes the gate first, since the rows of a damaged store would give a wrong answer."""

    def checked(state: StoreState) -> Result:
        gate.check(volume, state, topologies=[state.topology], accept_former=False, serving=True)
        return action(state)

    return on_current_state(volume, checked)
