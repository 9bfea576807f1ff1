"""Data directories written by real Kiwi, and the comparison with what they should hold."""

import json
import tarfile
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"


def unpack(name, destination):
    """Returns the folder that holds `data/` and `expected.jsonl`."""
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        # Set this way because Python has the argument only from 3.11.4.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(destination)
    return Path(destination, name)


def by_key(lines):
    return {entry["key"]: entry for entry in map(json.loads, lines)}


def read_expected(path):
    return by_key(Path(path).read_text().splitlines())
