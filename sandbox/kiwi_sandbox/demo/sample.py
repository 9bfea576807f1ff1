"""A data directory that real Kiwi wrote with three instances, and the keys that it holds."""

import tarfile
from pathlib import Path

from kiwi_sandbox.readback import Entry, parse_lines

ARCHIVE = Path(__file__).with_name("kiwi-3.tar.xz")
INSTANCES = 3
DATA_PATH = "kiwi-3/data"


def unpack_sample(claim: Path) -> list[Entry]:
    """Puts the directory at `DATA_PATH` in the claim."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(claim, filter="data")
    listing = claim / "kiwi-3" / "expected.jsonl"
    expected = parse_lines(listing.read_text())
    listing.unlink()
    return expected
