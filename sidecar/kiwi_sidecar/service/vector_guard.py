"""Settles, in a child, the instances that Kiwi could harm by opening: see `kiwi.vector_risk`."""

import json
import logging
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from kiwi_sidecar.kiwi.vector_risk import CompactionRules, is_at_risk
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.service import child
from kiwi_sidecar.service.reasons import ServiceReason

log = logging.getLogger(__name__)


def protect_vectors(
    directories: Iterable[Path], settings: Mapping[str, str], closing: threading.Event
) -> None:
    """After the gate has passed them, and just before their engine starts.

    Raises `child.Cancelled` at `closing`.
    """
    rules = CompactionRules.of(settings)
    paths = [str(directory) for directory in directories if is_at_risk(directory, rules)]
    if not paths:
        return
    log.info("Compacting the vector sets of %s", ", ".join(paths))
    arguments = [json.dumps(asdict(rules)), *paths]
    status, output = child.run_module(
        "kiwi_sidecar.kiwi.settling", arguments, is_cancelled=closing.is_set
    )
    if status:
        printed = output.decode(errors="replace").strip()
        raise Refusal(
            ServiceReason.VECTORS_UNSETTLED,
            expected="to compact the vector sets first, since Kiwi can lose members if it does",
            found=printed or f"that this ended with status {status}",
            next_step="Check the free space and the sidecar's memory limit. It is tried again.",
        )
