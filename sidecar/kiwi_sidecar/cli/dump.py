from kiwi_sidecar.volume.dump import Entries, dump  # isort: skip

import itertools
import json
import sys
from pathlib import Path

import click

from kiwi_sidecar.cli import options
from kiwi_sidecar.volume.current import on_sound_store


def started(entries: Entries) -> Entries:
    """Takes the snapshots now, while a refusal can still be tried again with nothing printed."""
    return itertools.chain(list(itertools.islice(entries, 1)), entries)


def print_lines(entries: Entries) -> None:
    sys.stdout.writelines(f"{json.dumps(entry)}\n" for entry in entries)


@click.command()
@options.volume_argument
def command(volume: Path) -> None:
    """Print every live key that Kiwi can reach, as one JSON object a line, in no set order.

    Each character of a string stands for one byte (Latin-1). It is safe while the store is serving.
    """
    print_lines(on_sound_store(volume, lambda state: started(dump(volume, state))))
