"""`dump` and `quarantine`, which print keys."""

from __future__ import annotations

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kiwi_model.state import StoreState
from kiwi_sidecar import memory
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.volume.gate import on_sound_store
from kiwi_sidecar.volume.store import on_current_state

if TYPE_CHECKING:
    from kiwi_sidecar.native.kiwi.entries import Text


def _started(text: Text) -> Text:
    """Takes the snapshots now, while a refusal can still be tried again with nothing printed."""
    return itertools.chain(list(itertools.islice(text, 1)), text)


def _print_text(text: Text) -> None:
    """With PYTHONUNBUFFERED, `sys.stdout.buffer` would pass over a short write to a full disk."""
    with open(sys.stdout.fileno(), "wb", closefd=False) as stream, ThreadPoolExecutor(1) as beside:
        writing = beside.submit(stream.write, b"")
        for piece in text:  # each is made while the one before is written
            writing.result()
            writing = beside.submit(stream.write, piece)
        writing.result()


@click.command()
@options.volume_argument
def dump_command(volume: Path) -> None:
    """Print every live key that Kiwi can reach, as one JSON object a line, in no set order.

    Each character of a string stands for one byte (Latin-1). It is safe while the store is serving.
    """
    options.reserve_memory(memory.READING)
    from kiwi_sidecar.maintenance.dump import dump

    _print_text(on_sound_store(volume, lambda state: _started(dump(volume, state))))


STATUSES = ("hidden", "superseded")


@click.command()
@click.argument("action", type=click.Choice(["list", "export"]))
@options.volume_argument
@click.option("--only", type=click.Choice(STATUSES), help="Leave out the other kind.")
def quarantine_command(action: str, volume: Path, only: str | None) -> None:
    """List the keys in VOLUME's quarantine, or export them with their values as `dump` does.

    A hidden key was stored in the wrong instance and moved here by a reshard. `audit --repair`
    brings it back. A superseded key is a hidden copy that lost to a reachable one in a repair.
    """
    options.reserve_memory(memory.READING)
    from kiwi_sidecar.maintenance.dump import dump_quarantine
    from kiwi_sidecar.native.kiwi.entries import parse_entries

    def take(state: StoreState) -> dict[str, Text]:
        paths = dict(zip(STATUSES, (state.hidden, state.superseded), strict=True))
        wanted = [only] if only else STATUSES
        return {status: _started(dump_quarantine(volume, paths[status])) for status in wanted}

    quarantine = on_current_state(volume, take)
    if action == "export":
        for text in quarantine.values():
            _print_text(text)
        return
    keys = [
        {"status": status, "type": entry["type"], "key": entry["key"]}
        for status, text in quarantine.items()
        for entry in parse_entries(text)
    ]
    lines = [f"{one['status']:<11}{one['type']:<10}{json.dumps(one['key'])}" for one in keys]
    output.emit({"keys": keys}, "\n".join(lines) or "The quarantine holds no such key.")
