"""Settles, in a child, the instances that Kiwi could harm by opening: see `kiwi.vector_risk`."""

import json
import logging
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from kiwi_sidecar.kiwi.vector_risk import CompactionRules, is_at_risk
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.service.reasons import ServiceReason

log = logging.getLogger(__name__)


def protect_vectors(
    directories: Iterable[Path], settings: Mapping[str, str], closing: threading.Event
) -> None:
    """After the gate has passed them, and just before their engine starts."""
    rules = CompactionRules.of(settings)
    paths = [str(directory) for directory in directories if is_at_risk(directory, rules)]
    if not paths:
        return
    log.info("Compacting the vector sets of %s", ", ".join(paths))
    program = [sys.executable, "-Pm", "kiwi_sidecar.kiwi.settling", json.dumps(asdict(rules))]
    pipe = subprocess.PIPE
    with subprocess.Popen([*program, *paths], stdin=pipe, stdout=pipe, process_group=0) as child:
        while child.returncode is None:
            if closing.is_set():
                child.kill()  # RocksDB survives that at any moment
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
        assert child.stdout
        printed = child.stdout.read().decode(errors="replace").strip()
    if child.returncode:
        raise Refusal(
            ServiceReason.VECTORS_UNSETTLED,
            expected="to compact the vector sets first, since Kiwi can lose members if it does",
            found=printed or f"that this ended with status {child.returncode}",
            next_step="Check the free space and the sidecar's memory limit. It is tried again.",
        )
