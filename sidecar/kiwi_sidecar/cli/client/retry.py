"""Lets a command's call to a sidecar outlast that sidecar's restart."""

import tenacity

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.cli.client import SidecarAway

RESTART_SECONDS = 15  # a pod's control process is back within this after a crash


def _is_temporary(error: BaseException) -> bool:
    reason = error.reason if isinstance(error, Refusal) else None
    return isinstance(error, SidecarAway) or reason == ServiceReason.NOT_READY


retrying = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_temporary),
    wait=tenacity.wait_fixed(0.1),
    stop=tenacity.stop_after_delay(RESTART_SECONDS),
    reraise=True,
)
