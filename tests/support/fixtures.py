"""Data directories written by real Kiwi, and the comparison with what they should hold."""

import json
import tarfile
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"


def unpack(name, destination):
    """Returns the folder that holds `data/` and `expected.jsonl`."""
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(destination, filter="data")
    return Path(destination, name)


def by_key(lines):
    return {entry["key"]: entry for entry in map(json.loads, lines)}


def read_expected(path):
    return by_key(Path(path).read_text().splitlines())
