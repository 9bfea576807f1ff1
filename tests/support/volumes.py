"""Volumes made from the fixtures, and `kiwi-store` as a user runs it."""

import hashlib
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from kiwi_sandbox.readback import differences, parse_lines
from kiwi_sidecar.maintenance.adoption import adopt
from kiwi_sidecar.maintenance.dump import dump
from kiwi_sidecar.native.kiwi.entries import parse_entries
from kiwi_sidecar.volume.store import read_state
from tests.support.fixtures import read_expected, unpack

KIWI_STORE = (sys.executable, "-m", "kiwi_sidecar.cli")


@dataclass(frozen=True)
class Adopted:
    volume: Path
    fixture: Path  # holds `data/`, which is the source, and `expected.jsonl`

    @property
    def expected(self):
        return read_expected(self.fixture / "expected.jsonl")


def adopted(name, directory):
    """Adopts a fixture into `directory/volume`, in this process."""
    fixture = unpack(name, directory)
    volume = Path(directory, "volume")
    adopt(volume, fixture / "data")
    return Adopted(volume, fixture)


def kiwi_store(*arguments, status=0, **options):
    """Runs the command, and returns its `CompletedProcess`. `status=None` accepts any."""
    command = [*KIWI_STORE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert status in (None, done.returncode), (done.returncode, done.stdout[-2000:], done.stderr)
    return done


def kiwi_store_json(*arguments, status=0, **options):
    return json.loads(kiwi_store(*arguments, "--json", status=status, **options).stdout)


def dumped(volume, *, command=False):
    """The lines of `dump`, parsed. With `command`, from a `kiwi-store` process, which is slower."""
    if command:
        return parse_lines(kiwi_store("dump", volume).stdout)
    return list(parse_entries(dump(volume, read_state(volume))))


def assert_holds(volume, expected, *, command=False):
    """`expected` is a list of entries, or a dictionary of them by key."""
    assert differences(expected, dumped(volume, command=command)) == []


def data_dir(volume):
    (root,) = read_state(volume).layout.data_roots
    return volume / root


def fingerprint(directory):
    """Every name and byte under a directory, to show that nothing has changed."""
    return {
        str(path.relative_to(directory)): path.is_file() and hashlib.md5(path.read_bytes()).digest()
        for path in Path(directory).rglob("*")
    }
