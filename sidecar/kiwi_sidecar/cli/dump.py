import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from kiwi_sidecar.cli import options
from kiwi_sidecar.maintenance.dump import dump
from kiwi_sidecar.native.kiwi.entries import Text
from kiwi_sidecar.volume.gate import on_sound_store


def started(text: Text) -> Text:
    """Takes the snapshots now, while a refusal can still be tried again with nothing printed."""
    return itertools.chain(list(itertools.islice(text, 1)), text)


def print_text(text: Text) -> None:
    """With PYTHONUNBUFFERED, `sys.stdout.buffer` would pass over a short write to a full disk."""
    with open(sys.stdout.fileno(), "wb", closefd=False) as stream, ThreadPoolExecutor(1) as beside:
        writing = beside.submit(stream.write, b"")
        for piece in text:  # each is made while the one before is written
            writing.result()
            writing = beside.submit(stream.write, piece)
        writing.result()


@click.command()
@options.volume_argument
def command(volume: Path) -> None:
    """Print every live key that Kiwi can reach, as one JSON object a line, in no set order.

    Each character of a string stands for one byte (Latin-1). It is safe while the store is serving.
    """
    print_text(on_sound_store(volume, lambda state: started(dump(volume, state))))
