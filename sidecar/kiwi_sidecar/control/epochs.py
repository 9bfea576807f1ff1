"""Each command that changes a store names the epoch that it saw."""

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_model.state import StoreState


def require_epoch(state: StoreState, seen: int) -> None:
    if state.epoch != seen:
        raise Refusal(
            ServiceReason.EPOCH_MOVED,
            expected=f"epoch {seen}, at which the request was made",
            found=f"epoch {state.epoch}",
            next_step="Look at the store again, and repeat the request if it still holds.",
        )
